package poll_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/claimcache/claimcache/source/poll"
)

// An entry is a row of a list. At rises with each change, and no two entries share it.
type entry struct {
	ID   int    `json:"id"`
	At   int    `json:"at"`
	Gone bool   `json:"gone,omitempty"`
	Text string `json:"text,omitempty"`
}

type style int

const (
	byLink style = iota
	byNumber
	byNumberThen404
	byOffset
	byCursor       // which hides an offset
	byHeaderCursor // which also hides an offset
	byLastRow
	byGraphQL
	styles
)

// A list is an API that serves its entries in pages, and keeps no snapshot for a client.
type list struct {
	style      style
	size       int
	byTime     bool // its order is that of At, not of ID
	descending bool
	totals     bool
	etags      bool
	tombstones bool
	// before runs ahead of each request, with the list locked. It returns true if it has answered.
	before func(w http.ResponseWriter, offset int) bool

	mu      sync.Mutex
	entries []entry
	clock   int
	log     []string // the offset and the status of each request
}

func (l *list) insert() {
	l.clock++
	l.entries = append(l.entries, entry{ID: l.clock, At: l.clock})
}

func (l *list) change(id int, gone bool) {
	l.clock++
	i := slices.IndexFunc(l.entries, func(e entry) bool { return e.ID == id })
	l.entries[i].At, l.entries[i].Gone = l.clock, gone
}

func (l *list) rank(e entry) int {
	rank := e.ID
	if l.byTime {
		rank = e.At
	}
	if l.descending {
		return -rank
	}
	return rank
}

func (l *list) alive() []entry {
	return slices.DeleteFunc(slices.Clone(l.entries), func(e entry) bool { return e.Gone })
}

// asked returns the requests since the last call.
func (l *list) asked() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.Join(l.log, " ")
	l.log = nil
	return text
}

// serve fills the list with n entries, and returns the source that reads it.
func (r *rig) serve(l *list, n int) poll.URL {
	for range n {
		l.insert()
	}
	server := httptest.NewServer(l)
	r.Cleanup(server.Close)
	src := poll.URL{URL: fmt.Sprint(server.URL, "/?limit=", l.size), Key: id(), Array: "rows", Every: time.Second}
	src.Pages = map[style]poll.Pages{
		byNumber:        {NumberParam: "page"},
		byNumberThen404: {NumberParam: "page"},
		byOffset:        {OffsetParam: "skip"},
		byCursor:        {Next: "next_cursor", CursorParam: "skip"},
		byHeaderCursor:  {Next: "header:X-Cursor", CursorParam: "skip"},
		byLastRow:       {Next: map[bool]string{false: "last:id", true: "last:at"}[l.byTime], CursorParam: "after"},
		byGraphQL:       {Next: "pageInfo.endCursor", CursorParam: "body:variables.skip"},
	}[l.style]
	if l.style == byGraphQL {
		src.Body = `{"query":"…"}`
	}
	return src
}

func (l *list) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number := func(name string) int { n, _ := strconv.Atoi(req.FormValue(name)); return n }
	var posted struct{ Variables struct{ Skip int } }
	_ = json.NewDecoder(req.Body).Decode(&posted)
	offset := number("skip") + posted.Variables.Skip + max(number("page")-1, 0)*l.size
	l.log = append(l.log, strconv.Itoa(offset))
	if l.before != nil && l.before(w, offset) {
		l.log[len(l.log)-1] += "!"
		return
	}

	rows := l.alive()
	if req.URL.Query().Has("since") {
		rows = slices.DeleteFunc(slices.Clone(l.entries), func(e entry) bool { return e.At <= number("since") || e.Gone && !l.tombstones })
	}
	slices.SortFunc(rows, func(a, b entry) int { return cmp.Compare(l.rank(a), l.rank(b)) })
	total := len(rows)
	if after := number("after"); after != 0 {
		rows = slices.DeleteFunc(rows, func(e entry) bool { return l.rank(e) <= l.rank(entry{ID: after, At: after}) })
	}
	if l.style == byNumberThen404 && offset > 0 && offset >= total {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	more := offset+l.size < len(rows)
	body := map[string]any{"rows": append([]entry{}, rows[min(offset, len(rows)):min(offset+l.size, len(rows))]...)}
	header := http.Header{}
	if l.totals || l.style == byNumberThen404 {
		header.Set("X-Total-Count", strconv.Itoa(total))
	}
	switch next := strconv.Itoa(offset + l.size); {
	case l.style == byGraphQL:
		body["pageInfo"] = map[string]any{"endCursor": offset + l.size, "hasNextPage": more}
	case l.style == byLastRow:
		body["has_more"] = more
	case !more:
	case l.style == byLink:
		params := req.URL.Query()
		params.Set("skip", next)
		header.Set("Link", "<?"+params.Encode()+`>; rel="next"`)
	case l.style == byCursor:
		body["next_cursor"] = next
	case l.style == byHeaderCursor:
		header.Set("X-Cursor", next)
	}

	text, _ := json.Marshal(body)
	if tag := fmt.Sprintf(`"%x"`, sha256.Sum256(text)); l.etags {
		w.Header().Set("ETag", tag)
		if req.Header.Get("If-None-Match") == tag {
			l.log[len(l.log)-1] += "="
			w.WriteHeader(http.StatusNotModified) // with none of the other headers
			return
		}
	}
	for name, values := range header {
		w.Header()[name] = values
	}
	_, _ = w.Write(text)
}

// copied returns the stored entries in order of ID.
func (r *rig) copied() (entries []entry) {
	r.Helper()
	for decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(r.rows(), "not ready"))); decoder.More(); {
		var e entry
		r.must(decoder.Decode(&e))
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.ID, b.ID) })
	return entries
}

func (r *rig) expectCopy(l *list) {
	r.Helper()
	if got, want := r.copied(), l.alive(); !slices.Equal(got, want) {
		r.Fatalf("HonestPass: the copy has %.300v, and the server %.300v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) expectLog(l *list, want string) {
	r.Helper()
	if got := l.asked(); got != want {
		r.Errorf("the server was asked for %s, want %s", got, want)
	}
}
