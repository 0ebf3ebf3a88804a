package poll

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// off is the value of a setting that turns its check off.
const off = "-"

// A sign is a field or a header with its value. Its name is as a setting would give it.
type sign struct {
	name  string
	value gjson.Result
}

func (s sign) exists() bool { return s.value.Exists() }

// flag reads true and false, also where they are spelled as text, as yes and no, or as 1 and 0.
func (s sign) flag() (value, isFlag bool) {
	word := strings.ToLower(text(s.value))
	value, err := strconv.ParseBool(word)
	return value || word == "yes", err == nil || word == "yes" || word == "no"
}

func (s sign) count() (n int, isCount bool) {
	n, err := strconv.Atoi(withoutZeroFraction(text(s.value)))
	return n, err == nil && n >= 0
}

// mayCountRows reports whether a count of pages has a name that is also used for the rows of one page.
func (s sign) mayCountRows() bool { return strings.HasSuffix(plain(s.name), "pagecount") }

// An envelope is what a response says beside its rows.
type envelope struct {
	stated     map[role]sign // the fields that settings name
	usual      map[role]sign // for each role, the field with a usual name that claims the most
	complaints []sign
	hints      []sign // these are complaints if there are no rows, and otherwise taken for data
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
	if r == saysTotal && s.value.Get("relation").Exists() { // this is how Elasticsearch gives a total
		s.value = s.value.Get("value")
	}
	flag, isFlag := s.flag()
	n, isCount := s.count()
	if r == saysPages && s.value.IsBool() && lastName(s.name) == "lastpage" {
		r = saysLast
	}
	before, known := e.usual[r]
	var keep bool
	switch r {
	case saysMore:
		keep = isFlag && (flag || !known)
	case saysLast, saysFirst:
		keep = isFlag && !isCount && (!flag || !known)
	case saysNext:
		keep = set(target(s.value)) && !noCursor(s.value)
	case saysCursor:
		isOffset := isCount && strings.HasSuffix(plain(s.name), "offset")
		keep = (s.value.Type == gjson.String || isCount) && set(s.value) && !noCursor(s.value) && !isOffset
	case saysTotal, saysPages:
		most, _ := before.count()
		keep = isCount && n >= most
		if known && before.mayCountRows() != s.mayCountRows() {
			keep = isCount && before.mayCountRows()
		}
	case saysFailure, saysSuccess, saysTrouble, saysStatus:
		e.noteFailure(r, s)
	case saysNothing, saysLinks:
	}
	if keep {
		e.usual[r] = s
	}
}

// noteFailure keeps s if it reports a failure, or hints at one.
func (e *envelope) noteFailure(r role, s sign) {
	flag, isFlag := s.flag()
	failed := r == saysFailure && set(s.value) || r == saysSuccess && isFlag && !flag
	if failed && len(e.complaints) < namesInError {
		e.complaints = append(e.complaints, s)
	}
	if r != saysTrouble && r != saysStatus {
		return
	}
	word := plain(text(s.value))
	hinted := r == saysTrouble && set(s.value) && !noTrouble.MatchString(word) || r == saysStatus && badStatus.MatchString(word)
	if hinted && len(e.hints) < namesInError {
		e.hints = append(e.hints, s)
	}
}

// noCursor reports whether a value is one that APIs put in place of a cursor on their last page.
func noCursor(value gjson.Result) bool { return text(value) == "0" || text(value) == "-1" }

// noteHeader notes the headers with usual names, such as X-Total-Count and X-WP-TotalPages.
func (e *envelope) noteHeader(header http.Header) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		short := name
		for _, prefix := range []string{"X-", "Wp-", "Ms-", "Pagination-"} {
			short = strings.TrimPrefix(short, prefix)
		}
		if r := usualRole(short); !r.failing() {
			e.noteUsual(r, headerSign(header, name))
		}
	}
	e.noteUsual(saysTotal, rangeTotal(header))
	if link := nextLink(header); link != "" {
		e.noteUsual(saysNext, sign{inHeader + "Link", stringValue(link)})
	}
}

// rangeTotal returns the total in a Content-Range header that counts rows, if there is one.
func rangeTotal(header http.Header) sign {
	unit, total, found := strings.Cut(header.Get("Content-Range"), "/")
	if !found || strings.HasPrefix(unit, "bytes") {
		return sign{}
	}
	return sign{inHeader + "Content-Range", stringValue(total)}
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
	field field  // by this one, which is empty unless the request failed
	good  string // or has this value, if that is set
	// usual is by the fields with usual names, in a response that lacks that one. Its name may be
	// misspelt, and nothing shows that until a request fails.
	usual bool
}

func parseFailureRule(setting string) failureRule {
	if setting == "" || setting == off {
		return failureRule{usual: setting == ""}
	}
	name, good, _ := strings.Cut(setting, "!=")
	return failureRule{field: parseField(name), good: good, usual: good == ""}
}

// mayMean reports whether the rule's field may be a misspelling of the one at a path.
func (f failureRule) mayMean(path query.Path) bool {
	return f.usual && f.field.name != "" && alike(f.field.name, strings.Join(path, "."))
}

// judge returns an error if e reports a failure. lacking says that it has no rows where some may be due.
func (f failureRule) judge(e *envelope, lacking bool, quote func(string) string) error {
	complaints := e.complaints
	if lacking {
		complaints = slices.Concat(complaints, e.hints)
	}
	switch s := e.stated[saysFailure]; {
	case f.good != "" && !s.exists():
		return jsonstream.Malformed("it lacks the field %q, which must be %q", f.field.name, f.good)
	case f.good != "" && text(s.value) != f.good, f.good == "" && set(s.value):
		complaints, f.usual = []sign{s}, false
	case s.exists():
		return nil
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
	if f.usual && f.field.name != "" {
		advice = fmt.Sprintf(", and it lacks the field %q%s", f.field.name, advice)
	}
	return jsonstream.Malformed("it reports a failure: %s%s", quote(strings.Join(said, ", ")), advice)
}
