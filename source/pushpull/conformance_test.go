package pushpull_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// The server here is the real authority.
func TestConformance(t *testing.T) {
	t.Parallel()
	const numbered = "a pull confirms mutations by number"
	harnesses := []sourcetest.Harness{{
		Name: "pushpull", Mode: source.Eager, Table: "rows",
		Start: func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend { return startAuthority(t, pushpull.Server{}) },
		Lacks: map[sourcetest.Capability]string{sourcetest.Transactions: numbered},
	}, {
		Name: "pushpull", Mode: source.OnDemand, Table: "rows",
		Start: func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
			return startAuthority(t, pushpull.Server{OnDemand: pushpull.AnySubset})
		},
		Lacks: map[sourcetest.Capability]string{sourcetest.Transactions: numbered, sourcetest.OrderedLoading: "a named query has no limit"},
	}}
	sourcetest.CheckTable(t, "../../docs/adapters.md", harnesses...)
	sourcetest.Run(t, harnesses...)
}

func startAuthority(t testing.TB, src pushpull.Server) sourcetest.Backend {
	ctx := context.Background()
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Mutators: mutate.Builtins(),
		Queries: []authority.Query{authority.Subsets()}, Default: authority.Tables("rows"),
	})
	if err != nil {
		t.Fatal(err)
	}
	var queries atomic.Int64 // that the last pull listed
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var pull struct{ Queries []json.RawMessage }
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); path.Base(r.URL.Path) == "pull" && json.Unmarshal(body, &pull) == nil {
			queries.Store(int64(len(pull.Queries)))
		}
		server.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
		web.Close()
	})
	put := func(table string, r sourcetest.Row) error {
		return server.Write(ctx, func(tx *authority.Tx) error { return tx.Put(ctx, table, query.Key(r.Num), r) })
	}
	upsert := func(r sourcetest.Row) (source.Receipt, error) { return source.Receipt{}, put("rows", r) }
	src.URL = web.URL
	resets := 0
	return sourcetest.Backend{
		Source: src, Insert: upsert, Update: upsert,
		Delete: func(r sourcetest.Row) (source.Receipt, error) {
			return source.Receipt{}, server.Write(ctx, func(tx *authority.Tx) error { return tx.Delete(ctx, "rows", query.Key(r.Num)) })
		},
		Reset: func() error { // a commit that no cookie has, and then no history to find it in
			resets++
			return cmp.Or(put("resets", sourcetest.Row{Num: resets}), server.Prune(ctx, 0))
		},
		Acquired: func() int { return int(queries.Load()) },
	}
}
