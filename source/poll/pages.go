package poll

import (
	"errors"
	"hash/maphash"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// Pages says how an API splits its rows. The zero value follows Link headers with
// rel="next". Next and More are fields beside the URL's Array.
type Pages struct {
	// Next is the field that holds the next page's URL, or its cursor if
	// CursorParam is set. It is null, empty or missing on the last page.
	Next string
	// CursorParam is the query parameter that takes the cursor.
	CursorParam string
	// NumberParam is the query parameter that takes a page number. It counts from 1,
	// or from its value in the URL, until a page has no rows.
	NumberParam string
	// More is a field that is false on the last page, for an API that has one.
	More string
}

func (p Pages) check(array string) error {
	switch {
	case p.CursorParam != "" && p.Next == "":
		return errors.New("poll: a cursor parameter needs the field that holds the next cursor")
	case p.NumberParam != "" && p.Next != "":
		return errors.New("poll: pages go by number or by a next field, not both")
	case array == "" && (p.Next != "" || p.More != ""):
		return errors.New("poll: a response with paging fields is an object, so set Array to the field that holds its rows")
	}
	return nil
}

func (p Pages) first(u *url.URL) *url.URL {
	if p.NumberParam == "" || u.Query().Has(p.NumberParam) {
		return u
	}
	return withParam(u, p.NumberParam, "1")
}

// next returns the URL of the page after the one asked for at at, or nil.
func (p Pages) next(at *url.URL, resp *http.Response, doc *document) (*url.URL, error) {
	if doc.moreValue.Exists() && !set(doc.moreValue) {
		return nil, nil
	}
	if p.NumberParam != "" {
		n, err := strconv.Atoi(at.Query().Get(p.NumberParam))
		if err != nil || doc.rows == 0 && !set(doc.moreValue) {
			return nil, err
		}
		return withParam(at, p.NumberParam, strconv.Itoa(n+1)), nil
	}
	link := nextLink(resp.Header)
	if p.Next != "" {
		link = text(doc.nextValue)
		if kind := doc.nextValue.Type; kind == gjson.Null || kind == gjson.False {
			link = ""
		} else if kind == gjson.JSON || kind == gjson.True {
			return nil, jsonstream.Malformed("%q holds neither a URL nor a cursor: %s", p.Next, doc.quote(link))
		}
	}
	switch {
	case link == "" && set(doc.moreValue):
		return nil, jsonstream.Malformed("%q says that there are more rows, but no next page is named", p.More)
	case link == "":
		return nil, nil
	case p.CursorParam != "":
		return withParam(at, p.CursorParam, link), nil
	}
	next, err := resp.Request.URL.Parse(link)
	if err != nil || !isHTTP(next) || !strings.ContainsAny(link, "/?") && p.Next != "" {
		return nil, jsonstream.Malformed("the next page is not named by an HTTP URL; if that is a cursor, name the parameter that takes it")
	}
	return next, nil
}

// withParam sets one parameter, and leaves the others byte for byte.
func withParam(u *url.URL, name, value string) *url.URL {
	pairs := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return pair == "" || key == name
	})
	changed := *u
	changed.RawQuery = strings.Join(append(pairs, url.Values{name: {value}}.Encode()), "&")
	return &changed
}

// The grammar of RFC 8288, in which both a URL and a quoted value may hold a comma.
var (
	linkValue = regexp.MustCompile(`<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^",])*)`)
	linkParam = regexp.MustCompile(`;\s*([^\s;=]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)`)
)

func nextLink(header http.Header) string {
	for _, link := range linkValue.FindAllStringSubmatch(strings.Join(header.Values("Link"), ","), -1) {
		for _, param := range linkParam.FindAllStringSubmatch(strings.ToLower(link[2]), -1) {
			if param[1] == "rel" && slices.Contains(strings.Fields(strings.Trim(param[2], `"'`)), "next") {
				return link[1]
			}
		}
	}
	return ""
}

// The limits that end a pass through pages without end.
const (
	maxPages      = 1_000_000
	maxEmptyPages = 1000 // in a row
)

// A trail remembers the pages of a pass, to notice a loop.
type trail struct {
	seed  maphash.Seed
	seen  map[uint64]bool // hashes of URLs and of pages' rows
	pages int
	empty int
}

// hash returns a hash for one page's rows.
func (t *trail) hash() *maphash.Hash {
	if t.seen == nil {
		t.seed, t.seen = maphash.MakeSeed(), map[uint64]bool{}
	}
	h := new(maphash.Hash)
	h.SetSeed(t.seed)
	return h
}

// follow returns next, or nil if the page at at was the last after all.
func (t *trail) follow(at, next *url.URL, rows int, content *maphash.Hash) (*url.URL, error) {
	t.pages++
	if t.empty++; rows > 0 {
		t.empty = 0
	}
	t.seen[maphash.String(t.seed, at.String())] = true
	switch {
	case rows == 0 && next.String() == at.String():
		return nil, nil // how Solr and its kind say that a cursor is at the end
	case t.seen[maphash.String(t.seed, next.String())]:
		return nil, jsonstream.Malformed("the pages form a loop: the next one has been read already")
	case rows > 0 && t.seen[content.Sum64()]:
		return nil, jsonstream.Malformed("this page repeats an earlier one; check the name of the paging parameter")
	case t.pages >= maxPages || t.empty >= maxEmptyPages:
		return nil, jsonstream.Malformed("the pages do not end: %d so far, the last %d of them empty", t.pages, t.empty)
	}
	t.seen[content.Sum64()] = true
	return next, nil
}
