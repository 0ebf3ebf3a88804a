package poll

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// Pages says how an API splits its rows. The zero value follows Link headers with
// rel="next".
//
// Next, More and Total each name a field beside the URL's Array or, as "header:NAME", a
// header. A parameter goes in the query or, as "body:FIELD", in the URL's Body.
type Pages struct {
	// Next holds the next page's URL, or its cursor if CursorParam is set. It is null,
	// empty or missing on the last page. "last:FIELD" is a field of the page's last row.
	Next string
	// CursorParam is the parameter that takes the cursor.
	CursorParam string
	// NumberParam is the parameter that takes a page number. It counts from 1, or from
	// its value in the URL.
	NumberParam string
	// OffsetParam is the parameter that takes the number of rows to skip. It counts
	// from 0, or from its value in the URL.
	OffsetParam string
	// More is false on the last page. By default it is a field with a usual name, such as
	// has_more. "-" believes nothing with a usual name that says there are more rows.
	More string
	// Total is the number of rows on all pages. By default it is a field or a header with
	// a usual name, such as total_count. "-" believes none.
	Total string
}

func (p Pages) check(array string) error {
	inEnvelope := func(setting string) bool {
		return setting != "" && setting != off && !strings.HasPrefix(setting, inHeader) && !strings.HasPrefix(setting, inLastRow)
	}
	switch {
	case p.CursorParam != "" && p.Next == "":
		return errors.New("poll: a cursor parameter needs Pages.Next (--next), the field that holds the next cursor")
	case p.counter() != "" && p.Next != "", p.NumberParam != "" && p.OffsetParam != "":
		return errors.New("poll: pages go by number, by offset or by a next field, not by two of them")
	case strings.HasPrefix(p.Next, inLastRow) && p.CursorParam == "":
		return errors.New("poll: a field of the last row is a cursor, so set Pages.CursorParam (--cursor-param) to the parameter that takes it")
	case strings.HasPrefix(p.More, inLastRow) || strings.HasPrefix(p.Total, inLastRow):
		return errors.New("poll: only Pages.Next (--next) can be a field of the last row")
	case (array == "" || array == "*") && (inEnvelope(p.Next) || inEnvelope(p.More) || inEnvelope(p.Total)):
		return errors.New("poll: a response with paging fields is an object, so name its array field with Array (--array)")
	}
	return nil
}

// counter returns the parameter that counts pages or rows, if there is one.
func (p Pages) counter() string { return cmp.Or(p.NumberParam, p.OffsetParam) }

// A position names a page: by its URL without secrets, or by the JSON of its cursor, number or
// offset. The first page's is empty.
type position string

// A pager finds the pages of one list.
type pager struct {
	Pages
	client  *fetch.Client
	first   address
	start   int             // the first page's number or offset
	size    int             // the rows asked for on each page, or 0 if that is not known
	headers map[role]string // the headers that settings name
	fields  map[role]field  // the fields of the envelope that settings name
	inRow   field           // the field of the last row that is the cursor

	startGuessed bool // pages go by number, and the URL does not say that of the first
}

func newPager(p Pages, first address) (pager, error) {
	g := pager{Pages: p, first: first, size: first.pageSize(), headers: map[role]string{}, fields: map[role]field{}}
	total := saysTotal
	if name := lastName(p.Total); strings.Contains(name, "page") && !strings.Contains(name, "item") {
		total = saysPages
	}
	next := p.Next
	if next == "" && p.counter() == "" {
		next = inHeader + "Link"
	}
	for r, setting := range map[role]string{saysNext: next, saysMore: p.More, total: p.Total} {
		if name, found := strings.CutPrefix(setting, inHeader); found {
			g.headers[r] = name
		} else if name, found := strings.CutPrefix(setting, inLastRow); found {
			g.inRow = parseField(name)
		} else if setting != "" && setting != off {
			g.fields[r] = parseField(setting)
		}
	}
	if p.counter() == "" {
		return g, nil
	}
	if given := first.get(p.counter()); given.Type != gjson.Null {
		var isCount bool
		g.start, isCount = sign{value: given}.count()
		if !isCount {
			return g, fmt.Errorf("poll: the parameter %q counts pages or rows, so it must start as a whole number", p.counter())
		}
		return g, nil
	}
	if p.NumberParam != "" {
		g.start, g.startGuessed = 1, true
	}
	g.first = first.with(p.counter(), gjson.Parse(strconv.Itoa(g.start)))
	return g, nil
}

// fromZero is the advice for a list by numbers whose first page seems to have been left out.
func (g *pager) fromZero() string {
	return fmt.Sprintf("if the pages count from 0, give %q that value in the request", g.NumberParam)
}

// address returns the request for the page at a position. first is that for the first page.
func (g *pager) address(first address, at position) (address, error) {
	if at == "" {
		return first, nil
	}
	if param := cmp.Or(g.CursorParam, g.counter()); param != "" {
		return first.with(param, gjson.Parse(string(at))), nil
	}
	link, err := fetch.ParseURL(string(at))
	if err != nil {
		return address{}, err
	}
	return address{g.withOwnKeys(g.client.Reveal(link), at), first.body}, nil
}

// withOwnKeys adds the first URL's credentials to a link from which the server has left them out.
// A link to another origin, or one that the server has signed itself, stays as it is.
func (g *pager) withOwnKeys(link *url.URL, at position) *url.URL {
	own := g.first.url
	if link.Scheme != own.Scheme || link.Host != own.Host || !g.client.Storable(string(at)) {
		return link
	}
	keys, _ := url.ParseQuery(fetch.Secret(&url.URL{RawQuery: own.RawQuery})) // it is escaped well
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		probe := url.URL{Scheme: own.Scheme, Host: own.Host, RawQuery: url.QueryEscape(name) + "=x"}
		namesAPage := g.client.Storable(probe.String()) // as page_token does
		if !namesAPage && !link.Query().Has(name) {
			link = withParam(link, name, own.Query().Get(name))
		}
	}
	return link
}

// short reports whether a page of so many rows is known to have room for more. A server may
// cap the size that it is asked for, so a page of a usual size may be full all the same.
func (g *pager) short(rows int, l *look) bool {
	usualCap := rows == 20 || rows == 25 || rows == 30 || rows%50 == 0
	return rows == 0 || rows < l.Largest || rows < g.size && !usualCap
}

// A turn is what a page says about the rest of its list.
type turn struct {
	Next position `json:"next,omitempty"` // empty after the last page
	// Final says that the server itself called this page the last.
	Final bool `json:"final,omitempty"`
	// MayEnd says that the list seems to end here, so the server may refuse the next page.
	MayEnd bool `json:"may_end,omitempty"`
	// Open says that the page may be full, and nothing tells whether another follows.
	Open bool `json:"open,omitempty"`
}

// A reading is a page that has been read, with what its response said beside the rows.
type reading struct {
	envelope
	resp    *http.Response
	rows    int
	lastKey uint64   // the hash of the last row's key
	keys    []uint64 // the hashes of its keys, or of the first ones in a download
	repeats bool     // an earlier page had just the same keys
}

// noteHeaders adds what the response's headers say to r.
func (g *pager) noteHeaders(r *reading) {
	r.noteHeader(r.resp.Header)
	for role, name := range g.headers {
		if s := headerSign(r.resp.Header, name); s.exists() {
			r.noteNamed(role, s)
		}
	}
	// A field such as "count" may only repeat the page size that the request asked for.
	if total := r.usual[saysTotal]; g.first.url.Query().Has(total.name[strings.LastIndex(total.name, ".")+1:]) {
		if n, _ := total.count(); n == g.size {
			delete(r.usual, saysTotal)
		}
	}
	if pages := r.usual[saysPages]; pages.mayCountRows() {
		if n, _ := pages.count(); n == r.rows || n == g.size {
			delete(r.usual, saysPages)
		}
	}
	if g.Total == off || g.start > 1 || g.start > 0 && g.OffsetParam != "" { // a total includes the rows that are skipped
		for _, role := range []role{saysTotal, saysPages} {
			delete(r.usual, role)
			delete(r.stated, role)
		}
	}
	if g.More == off {
		clear(r.usual)
	}
}

// said returns the sign that a setting names for a role, or else the usual one.
func (r *reading) said(role role) sign {
	if s := r.stated[role]; s.exists() {
		return s
	}
	return r.usual[role]
}

// more returns the flag that says whether there is another page, if the response has one.
func (r *reading) more() (s sign, more bool) {
	if s = r.said(saysMore); s.exists() {
		more, isFlag := s.flag()
		if !isFlag {
			return s, set(s.value)
		}
		return s, more != (usualRole(lastName(s.name)) == saysLast) // a setting may name a flag such as is_last
	}
	s = r.usual[saysLast]
	last, _ := s.flag()
	return s, s.exists() && !last
}

// turn says what follows r, which is the page at l.At.
func (g *pager) turn(r *reading, l *look) (turn, error) {
	if first := r.usual[saysFirst]; first.exists() && g.startGuessed && l.Pages == 0 {
		if isFirst, _ := first.flag(); !isFirst {
			return turn{}, jsonstream.Malformed("%q says that page 1 is not the first; %s", first.name, g.fromZero())
		}
	}
	flag, more := r.more()
	// A name such as "truncated" or "last" may mean something else, so it does not outweigh a next page.
	name := lastName(flag.name)
	goesOn := set(target(r.stated[saysNext].value)) || g.counter() != "" && name == "truncated"
	certain := r.stated[saysMore].exists() || strings.Contains(name, "has") || !goesOn
	if flag.exists() && !more && certain {
		return turn{Final: true}, nil
	}
	next, err := g.follow(r)
	if err != nil {
		return turn{}, err
	}
	// A cursor of 0 mostly stands for none, but only asking for it can tell.
	t := turn{Next: next, MayEnd: !more && g.inRow.name == "" && noCursor(r.stated[saysNext].value)}
	if g.counter() != "" {
		t = g.count(r, l, more)
	}
	switch {
	case t.Next != "" && t.Next == l.At && g.counter() == "" && !more && (r.rows == 0 || l.onlyRepeatsLastRow(r)):
		return turn{Final: true}, nil // this is how Solr and its kind say that a cursor is at the end
	case g.counter() == "" && l.MayEnd && r.repeats:
		return turn{}, nil // the cursor of 0 has led back to the start
	case t.Next == "" && more:
		return turn{}, g.unfollowed(flag, r)
	case t.Next != "" || t.Final || g.counter() != "" && l.Pages > 0:
		return t, nil
	}
	if link := r.usual[saysNext]; link.exists() && (r.rows > 0 || l.Pages == 0) {
		return turn{}, g.unfollowed(link, r)
	}
	if cursor := r.usual[saysCursor]; cursor.exists() && r.rows > 0 && l.Pages == 0 && !g.explains(cursor, r) {
		return turn{}, g.unfollowed(cursor, r)
	}
	return t, nil
}

// explains reports whether a cursor under a name that does not say "next" has another reason
// to be on the only page than that more follow.
func (g *pager) explains(cursor sign, r *reading) bool {
	if g.Next != "" && r.stated[saysNext].exists() {
		return true
	}
	// The settings name a usual link beside it, as paging.next is beside paging.cursors.after.
	holder, _, nested := strings.Cut(cursor.name, ".")
	if nested && g.CursorParam == "" && g.Next == holder+".next" {
		return true
	}
	return g.first.sends(text(cursor.value))
}

// count turns a page of a list that goes by number or by offset.
func (g *pager) count(r *reading, l *look, more bool) turn {
	next := position(strconv.Itoa(g.start + l.Pages + 1))
	if g.OffsetParam != "" {
		next = position(strconv.Itoa(g.start + l.Read + r.rows))
	}
	total, totalled := r.said(saysTotal).count()
	if r.repeats {
		// The server may be ignoring the parameter, so this page counts towards no total.
		if totalled && l.Read >= total && !more && strings.Contains(lastName(r.said(saysTotal).name), "total") {
			return turn{}
		}
		return turn{Next: next}
	}
	pages, counted := r.said(saysPages).count()
	if counted && g.NumberParam != "" && !more {
		if g.start == 0 && strings.HasSuffix(plain(r.said(saysPages).name), "lastpage") {
			pages++ // it is the last page's number
		}
		if l.Pages+1 >= pages {
			return turn{Final: r.rows > 0 || total <= 0} // an empty last page suggests that they count from 0
		}
		more = true
	}
	reached, short := totalled && l.Read+r.rows >= total, g.short(r.rows, l)
	// A total with a usual name may be stale, or count only this page, so alone it ends nothing.
	if r.rows == 0 && (!more || g.OffsetParam != "") || reached && !more && (short || r.stated[saysTotal].exists()) {
		return turn{}
	}
	return turn{Next: next, MayEnd: !more && (short || reached), Open: !more && !short && !totalled}
}

// follow returns the position that a page names as the next, if it names one.
func (g *pager) follow(r *reading) (position, error) {
	value := r.stated[saysNext].value
	if g.CursorParam == "" {
		value = target(value)
	}
	switch {
	case value.Type == gjson.Null && g.inRow.name != "" && r.rows > 0:
		return "", jsonstream.Malformed("the last row has no cursor in its field %q", g.inRow.name)
	case value.Type == gjson.Null, value.Type == gjson.False, text(value) == "", g.CursorParam == "" && noCursor(value):
		return "", nil
	case value.Type == gjson.JSON && strings.HasPrefix(g.CursorParam, inBody):
		if !set(value) {
			return "", nil
		}
	case value.Type == gjson.JSON, value.Type == gjson.True:
		return "", jsonstream.Malformed("%q holds neither a URL nor a cursor: %s", g.Next, g.client.Summary(value.Raw))
	}
	if g.CursorParam != "" {
		return position(value.Raw), nil
	}
	link := strings.TrimSpace(text(value))
	next, err := r.resp.Request.URL.Parse(link)
	if err != nil || !fetch.IsHTTP(next) || !strings.ContainsAny(link, "/?") && g.Next != "" {
		return "", jsonstream.Malformed("the next page is not named by an HTTP URL; if that is a cursor, " +
			"set Pages.CursorParam (--cursor-param) to the parameter that takes it")
	}
	return position(g.client.Conceal(next)), nil
}

// unfollowed returns the error for a list that would end although s says that it goes on.
func (g *pager) unfollowed(s sign, r *reading) error {
	advice := `set Pages.Next (--next) and Pages.CursorParam (--cursor-param), as in "last:id" and "starting_after", ` +
		"or Pages.NumberParam (--page-param) or Pages.OffsetParam (--offset-param)"
	next := r.usual[saysNext]
	if !next.exists() {
		next = r.usual[saysCursor]
	}
	if next.exists() {
		advice = fmt.Sprintf("set Pages.Next (--next) to %q", next.name)
		if g.CursorParam == "" && !strings.ContainsAny(text(target(next.value)), "/?") {
			advice += ", and Pages.CursorParam (--cursor-param) to the parameter that takes it"
		}
	}
	var where string
	if g.Next != "" {
		where = fmt.Sprintf(" in %q", g.Next)
	}
	return jsonstream.Malformed(`%q says that there are more rows, but no next page is named%s; %s (or Pages.More (--more) to "-", to ignore it)`,
		s.name, where, advice)
}
