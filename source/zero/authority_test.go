package zero_test

import (
	"cmp"
	"context"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/authority"
	served "github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
	"github.com/claimcache/claimcache/source/zero"
)

func TestConformanceWithTheAuthority(t *testing.T) {
	const table = "rows"
	whole := zero.Query{Name: "claimcache.subset", Args: query.All().From(table)}
	subset := func(q query.Query) (zero.Query, error) {
		return zero.Query{Name: whole.Name, Args: query.Query{Table: q.Table, Filter: q.Filter}}, nil
	}
	for mode, src := range map[source.Mode]zero.Server{source.Eager: {Queries: []zero.Query{whole}}, source.OnDemand: {OnDemand: subset}} {
		src.Keys = map[string][]string{table: {"num"}}
		lacks := map[sourcetest.Capability]string{sourcetest.Transactions: "a poke confirms mutations by number"}
		if mode == source.OnDemand {
			lacks[sourcetest.OrderedLoading] = "a subset's query has no limit"
			lacks[sourcetest.Subscriptions] = "the authority does not show a group's queries"
		}
		t.Run(string(mode), func(t *testing.T) {
			sourcetest.Run(t, sourcetest.Harness{
				Name: "zero", Mode: mode, Table: table, Lacks: lacks,
				Start: func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend { return startAuthority(t, src, table) },
			})
		})
	}
}

func startAuthority(t testing.TB, src zero.Server, table string) sourcetest.Backend {
	ctx := context.Background()
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Mutators: mutate.Builtins(), Queries: []authority.Query{authority.AnySubset()},
	})
	if err != nil {
		t.Fatal(err)
	}
	front := httptest.NewServer(served.Handler(server, served.Config{}))
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
		front.Close()
	})
	write := func(fn func(*authority.Tx) error) (source.Receipt, error) {
		return source.Receipt{}, server.Write(ctx, fn)
	}
	put := func(r sourcetest.Row) (source.Receipt, error) {
		return write(func(tx *authority.Tx) error { return tx.Put(ctx, table, query.Key(r.Num), r) })
	}
	src.URL = front.URL
	return sourcetest.Backend{
		Source: tampered{Server: src, env: func(env *source.Env) { env.Clock = realClock{} }}, Insert: put, Update: put,
		Delete: func(r sourcetest.Row) (source.Receipt, error) {
			return write(func(tx *authority.Tx) error { return tx.Delete(ctx, table, query.Key(r.Num)) })
		},
		// It makes a commit that no cookie has, and then leaves no history to find that in.
		Reset: func() error {
			_, err := write(func(tx *authority.Tx) error { return tx.Put(ctx, "resets", "last", sourcetest.Row{}) })
			return cmp.Or(err, server.Prune(ctx, 0))
		},
	}
}
