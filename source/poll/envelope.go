package poll

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// off is the value of a setting that turns its check off.
const off = "-"

// A role is what a field or a header says about a response.
type role int

const (
	saysNothing role = iota
	saysMore         // true if there is another page
	saysLast         // true if there is none
	saysNext         // the next page's URL or cursor
	saysCursor       // a cursor, which some APIs also repeat from the request or send on the last page
	saysLinks        // a list of links, of which one may lead to the next page
	saysTotal        // the number of rows on all pages
	saysPages        // the number of pages
	saysFailure      // empty unless the request failed
	saysSuccess      // false if the request failed
)

// plain reduces a name to its letters, so that has_more, hasMore and Has-More are one.
func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// usualRole returns what APIs commonly mean by a name.
func usualRole(name string) role {
	switch plain(name) {
	case "hasmore", "hasmorepages", "hasmoreitems", "hasmoreresults", "hasnext", "hasnextpage", "more", "moreresults",
		"morerecords", "moreavailable", "truncated", "istruncated":
		return saysMore
	case "islast", "islastpage", "last", "endofstream":
		return saysLast
	case "next", "nextcursor", "nextpage", "nextpagetoken", "nextpagecursor", "nexttoken", "nextlink", "nextpagelink", "nexturl",
		"nexturi", "nexthref", "nextpageurl", "nextpageuri", "nextrecordsurl", "nextoffset", "nextmarker", "nextkey",
		"nextcursormark", "odatanextlink", "continuationtoken", "nextcontinuationtoken", "lastevaluatedkey":
		return saysNext
	case "cursor", "endcursor", "after", "aftercursor", "offset", "pagetoken", "continuation", "continue", "scrollid":
		return saysCursor
	case "links", "link":
		return saysLinks
	case "total", "totalcount", "totalitems", "totalresults", "totalrecords", "totalelements", "totalentries", "totalrows",
		"totalsize", "totalhits", "count", "odatacount", "numfound":
		return saysTotal
	case "totalpages", "pages", "numpages", "nbpages", "lastpage":
		return saysPages
	case "error", "errors", "errormessage", "errormessages", "incompleteresults", "incompletesearch":
		return saysFailure
	case "success", "ok":
		return saysSuccess
	}
	return saysNothing
}

// holdsPaging reports whether APIs commonly keep the fields of paging in an object of this name.
func holdsPaging(name string) bool {
	switch plain(name) {
	case "meta", "metadata", "responsemetadata", "links", "paging", "pagination", "page", "pages", "pageinfo", "pagedetails",
		"cursor", "cursors", "info", "resultinfo":
		return true
	}
	return false
}

// A sign is a field or a header with its value. Its name is as a setting would give it.
type sign struct {
	name  string
	value gjson.Result
}

func (s sign) exists() bool { return s.value.Exists() }

// flag reads true and false, also where they are spelled as text or as 1 and 0.
func (s sign) flag() (value, isFlag bool) {
	value, err := strconv.ParseBool(text(s.value))
	return value, err == nil
}

func (s sign) count() (n int, isCount bool) {
	n, err := strconv.Atoi(text(s.value))
	return n, err == nil && n >= 0
}

// An envelope is what a response says beside its rows.
type envelope struct {
	stated     map[role]sign // the fields that settings name
	usual      map[role]sign // for each role, the field with a usual name that claims the most
	complaints []sign
}

func (e *envelope) noteNamed(r role, s sign) {
	if e.stated == nil {
		e.stated = map[role]sign{}
	}
	e.stated[r] = s
}

// noteUsual keeps s if its value fits its role. Data may have a field of the same name.
func (e *envelope) noteUsual(r role, s sign) {
	if e.usual == nil {
		e.usual = map[role]sign{}
	}
	flag, isFlag := s.flag()
	n, isCount := s.count()
	before, known := e.usual[r]
	var keep bool
	switch r {
	case saysMore:
		keep = isFlag && (flag || !known)
	case saysLast:
		keep = s.value.IsBool() && (!flag || !known)
	case saysNext:
		keep = set(target(s.value)) && text(s.value) != "-1"
	case saysCursor:
		keep = s.value.Type == gjson.String && set(s.value) && !(isCount && strings.HasSuffix(s.name, "offset"))
	case saysTotal, saysPages:
		most, _ := before.count()
		keep = isCount && n >= most
	case saysFailure, saysSuccess:
		failed := r == saysFailure && set(s.value) || r == saysSuccess && isFlag && !flag
		if failed && len(e.complaints) < namesInError {
			e.complaints = append(e.complaints, s)
		}
	case saysNothing, saysLinks:
	}
	if keep {
		e.usual[r] = s
	}
}

// noteHeader notes the headers with usual names, such as X-Total-Count and X-WP-TotalPages.
func (e *envelope) noteHeader(header http.Header) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		short := name
		for _, prefix := range []string{"X-", "Wp-", "Ms-", "Pagination-"} {
			short = strings.TrimPrefix(short, prefix)
		}
		if r := usualRole(short); r != saysFailure && r != saysSuccess {
			e.noteUsual(r, headerSign(header, name))
		}
	}
	if unit, total, found := strings.Cut(header.Get("Content-Range"), "/"); found && !strings.HasPrefix(unit, "bytes") {
		e.noteUsual(saysTotal, sign{inHeader + "Content-Range", stringValue(total)})
	}
	if link := nextLink(header); link != "" {
		e.noteUsual(saysNext, sign{inHeader + "Link", stringValue(link)})
	}
}

func headerSign(header http.Header, name string) sign {
	if len(header.Values(name)) == 0 {
		return sign{}
	}
	if strings.EqualFold(name, "Link") {
		return sign{inHeader + name, stringValue(nextLink(header))}
	}
	return sign{inHeader + name, stringValue(header.Get(name))}
}

// A failureRule says how an envelope reports that its request failed.
type failureRule struct {
	usual bool   // by the fields with usual names
	field field  // or by this one, which is empty unless the request failed
	good  string // or has this value, if that is set
}

func parseFailureRule(setting string) failureRule {
	if setting == "" || setting == off {
		return failureRule{usual: setting == ""}
	}
	name, good, _ := strings.Cut(setting, "!=")
	return failureRule{field: parseField(name), good: good}
}

// judge returns an error if e reports a failure.
func (f failureRule) judge(e *envelope, quote func(string) string) error {
	complaints := e.complaints
	switch s := e.stated[saysFailure]; {
	case f.good != "" && !s.exists():
		return jsonstream.Malformed("it lacks the field %q, which must be %q", f.field.name, f.good)
	case f.good != "" && text(s.value) != f.good, f.good == "" && set(s.value):
		complaints = []sign{s}
	}
	if len(complaints) == 0 {
		return nil
	}
	said := make([]string, len(complaints))
	for i, s := range complaints {
		said[i] = fmt.Sprintf("%q is %s", s.name, s.value.Raw)
	}
	var advice string
	if f.usual {
		advice = `; if that is data, set ErrorField (--error-field) to "-"`
	}
	return jsonstream.Malformed("it reports a failure: %s%s", quote(strings.Join(said, ", ")), advice)
}
