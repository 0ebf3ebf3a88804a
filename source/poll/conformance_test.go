package poll_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/sourcetest"
)

func TestConformance(t *testing.T) {
	type lacks = map[sourcetest.Capability]string
	listing := func(more lacks) lacks {
		all := lacks{sourcetest.Resets: "there is no position to lose", sourcetest.Resume: "each pass lists every row", sourcetest.Transactions: "a listing names none"}
		maps.Copy(all, more)
		return all
	}
	harnesses := []sourcetest.Harness{
		{Name: "poll.URL", Mode: source.Eager, Start: startPaged, Lacks: listing(nil)},
		{Name: "poll.URL, incremental", Mode: source.Eager, Start: startIncremental, Lacks: lacks{sourcetest.Transactions: "a listing names none"}},
		{Name: "poll.File", Mode: source.Eager, Start: startFile, Lacks: listing(lacks{sourcetest.Holds: "reading a file is no request"})},
		{Name: "poll.Func", Mode: source.Eager, Start: startFunc, Lacks: listing(nil)},
		{Name: "poll.Subsets", Mode: source.OnDemand, Start: startSubsets, Lacks: listing(lacks{
			sourcetest.Resume:         "each load lists its subset",
			sourcetest.OrderedLoading: "that is up to the app's function",
			sourcetest.Subscriptions:  "a load acquires nothing",
		})},
	}
	adaptertest.Conform(t, harnesses...)
}

// A ledger is a server's rows, each with the number of its last change.
type ledger struct {
	mu      sync.Mutex
	entries []ledgerEntry // by Num
	changes int
	pruned  int // it cannot list the changes since before this
	saved   func([]sourcetest.Row) error
}

type ledgerEntry struct {
	sourcetest.Row
	Changed int  `json:"changed"`
	Gone    bool `json:"gone"`
}

func (l *ledger) backend(src source.Source) sourcetest.Backend {
	put := func(r sourcetest.Row) (source.Receipt, error) { return l.write(r, false) }
	return sourcetest.Backend{Source: src, Insert: put, Update: put, Delete: func(r sourcetest.Row) (source.Receipt, error) { return l.write(r, true) }}
}

func (l *ledger) write(r sourcetest.Row, gone bool) (source.Receipt, error) {
	l.mu.Lock()
	l.changes++
	l.entries = append(slices.DeleteFunc(l.entries, func(e ledgerEntry) bool { return e.Num == r.Num }), ledgerEntry{r, l.changes, gone})
	slices.SortFunc(l.entries, func(a, b ledgerEntry) int { return a.Num - b.Num })
	l.mu.Unlock()
	if l.saved == nil {
		return source.Receipt{}, nil
	}
	return source.Receipt{}, l.saved(l.rows())
}

func (l *ledger) rows() []sourcetest.Row {
	l.mu.Lock()
	defer l.mu.Unlock()
	rows := []sourcetest.Row{}
	for _, e := range l.entries {
		if !e.Gone {
			rows = append(rows, e.Row)
		}
	}
	return rows
}

func (l *ledger) fetch(ctx context.Context, gate *sourcetest.Gate) (rows []sourcetest.Row, err error) {
	err = gate.Do(ctx, func() error { rows = l.rows(); return nil })
	return rows, err
}

func serveLedger(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func startPaged(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
	const pageRows = 5
	l := &ledger{}
	url := serveLedger(t, func(w http.ResponseWriter, r *http.Request) {
		after, _ := strconv.Atoi(r.FormValue("after"))
		rows := slices.DeleteFunc(l.rows(), func(row sourcetest.Row) bool { return row.Num <= after })
		if len(rows) > pageRows {
			rows = rows[:pageRows]
			w.Header().Set("Link", fmt.Sprintf(`</?after=%d>; rel="next"`, rows[pageRows-1].Num))
		}
		// A page's tag says nothing about the pages after it.
		tag := strconv.Quote(fmt.Sprint(rows, w.Header().Get("Link") != ""))
		if w.Header().Set("ETag", tag); r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		_ = json.NewEncoder(w).Encode(rows)
	})
	return l.backend(poll.URL{URL: url, Key: []string{"num"}})
}

func startIncremental(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
	l := &ledger{}
	url := serveLedger(t, func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		defer l.mu.Unlock()
		since, err := strconv.Atoi(r.FormValue("since"))
		if err == nil && since < l.pruned {
			w.WriteHeader(http.StatusGone)
			return
		}
		_ = json.NewEncoder(w).Encode(slices.DeleteFunc(slices.Clone(l.entries), func(e ledgerEntry) bool { return e.Changed <= since }))
	})
	b := l.backend(poll.URL{URL: url, Key: []string{"num"}, Incremental: poll.Incremental{Param: "since", Field: "changed", Deleted: "gone"}})
	b.Reset = func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.changes++
		l.entries[0].Changed, l.pruned = l.changes, l.changes
		return nil
	}
	return b
}

func startFile(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
	path := filepath.Join(t.TempDir(), "rows.json")
	l := &ledger{saved: func(rows []sourcetest.Row) error {
		text, _ := json.Marshal(rows) // numbers always marshal
		if err := os.WriteFile(path+".new", text, 0o600); err != nil {
			return err
		}
		return os.Rename(path+".new", path)
	}}
	return l.backend(poll.File{Path: path, Key: []string{"num"}})
}

func startFunc(_ testing.TB, gate *sourcetest.Gate) sourcetest.Backend {
	l := &ledger{}
	return l.backend(poll.Func[sourcetest.Row]{Name: "rows", Key: []string{"num"}, Rows: func(ctx context.Context) ([]sourcetest.Row, error) {
		return l.fetch(ctx, gate)
	}})
}

// startSubsets has a server that can filter by group and by nothing else.
func startSubsets(_ testing.TB, gate *sourcetest.Gate) sourcetest.Backend {
	l := &ledger{}
	return l.backend(poll.Subsets[sourcetest.Row]{Name: "rows", Key: []string{"num"}, Rows: func(ctx context.Context, q query.Query) ([]sourcetest.Row, error) {
		rows, err := l.fetch(ctx, gate)
		if f := q.Filter; f.Op == query.OpEq && f.Field.String() == "grp" {
			rows = slices.DeleteFunc(rows, func(r sourcetest.Row) bool { return strconv.Itoa(r.Group) != f.Values[0].String() })
		}
		return rows, err
	}})
}
