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
	"sync"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// The server here is the real authority, with a new SQLite file for each history.
func TestConformance(t *testing.T) {
	harnesses := []sourcetest.Harness{sqliteHarness(source.Eager), sqliteHarness(source.OnDemand)}
	adaptertest.Conform(t, harnesses...)
}

const defaultTable = "rows"

// harness declares the adapter, and leaves Start to the caller.
func harness(mode source.Mode, table string) sourcetest.Harness {
	lacks := map[sourcetest.Capability]string{sourcetest.Transactions: "a pull confirms mutations by number"}
	return sourcetest.Harness{Name: "pushpull", Mode: mode, Table: table, Restricts: true, Lacks: lacks}
}

func sqliteHarness(mode source.Mode) sourcetest.Harness {
	h, ctx := harness(mode, defaultTable), context.Background()
	h.Start = func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
		server := openAuthority(t, authority.SQLite(filepath.Join(t.TempDir(), "server.db")))
		put := func(r sourcetest.Row) (source.Receipt, error) {
			return source.Receipt{}, server.Write(ctx, func(tx *authority.Tx) error { return tx.Put(ctx, h.Table, query.Key(r.Num), r) })
		}
		b := front(t, server, mode, h.Table)
		b.Insert, b.Update, b.Reset = put, put, resetter(server)
		b.Delete = func(r sourcetest.Row) (source.Receipt, error) {
			return source.Receipt{}, server.Write(ctx, func(tx *authority.Tx) error { return tx.Delete(ctx, h.Table, query.Key(r.Num)) })
		}
		return b
	}
	return h
}

func openAuthority(t testing.TB, store authority.Store) *authority.Server {
	server, err := authority.Open(context.Background(), store, authority.Config{
		Authenticate: authority.Anonymous, Mutators: mutate.Builtins(),
		Queries: []authority.Query{authority.AnySubset()}, Default: authority.Tables(defaultTable),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}

// resetter makes a commit that no cookie has, and then leaves no history to find it in.
func resetter(server *authority.Server) func() error {
	ctx, resets := context.Background(), 0
	return func() error {
		resets++
		put := func(tx *authority.Tx) error { return tx.Put(ctx, "resets", query.Key(resets), sourcetest.Row{}) }
		return cmp.Or(server.Write(ctx, put), server.Prune(ctx, 0))
	}
}

func serve(t testing.TB, handler http.Handler) (url string) {
	web := httptest.NewServer(handler)
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return web.URL
}

// front returns a backend that copies a table of server, and counts the queries that it asks for.
func front(t testing.TB, server http.Handler, mode source.Mode, table string) sourcetest.Backend {
	var queries atomic.Int64 // that the last pull listed
	var most atomic.Int64
	var refused sync.Map // the JSON of a query's arguments
	src := pushpull.Server{URL: serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var pull struct{ Queries []wire.Query }
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); path.Base(r.URL.Path) == "pull" && json.Unmarshal(body, &pull) == nil {
			queries.Store(int64(len(pull.Queries)))
		}
		if n := most.Load(); n > 0 && len(pull.Queries) > int(n) {
			http.Error(w, "too many queries", http.StatusRequestEntityTooLarge)
			return
		}
		for _, q := range pull.Queries {
			if is, _ := refused.Load(string(q.Args)); is == true {
				http.Error(w, "not a member", http.StatusBadRequest)
				return
			}
		}
		server.ServeHTTP(w, r)
	}))}
	switch {
	case mode == source.OnDemand:
		src.OnDemand = pushpull.AnySubset
	case table != defaultTable:
		whole, _ := pushpull.AnySubset(query.All().From(table)) // it takes any query
		src.Queries = []pushpull.Query{whole}
	}
	return sourcetest.Backend{
		Source: src, Acquired: func() int { return int(queries.Load()) },
		Limit: func(n int) error { most.Store(int64(n)); return nil },
		Refuse: func(group int, is bool) error {
			args, err := json.Marshal(query.Eq("grp", group).From(table))
			refused.Store(string(args), is)
			return err
		},
	}
}
