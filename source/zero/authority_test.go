package zero_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"strings"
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

// authorityRig is a rig whose items are an authority's.
func authorityRig(t *testing.T) *rig {
	server, url := serveAuthority(t)
	return newRig(t, site{url: url, write: func(table string, row any, _ bool) error {
		return server.Write(t.Context(), func(tx *authority.Tx) error { return tx.Put(t.Context(), table, query.Key(row.(item).Num), row) })
	}})
}

func TestTheRightKeysGetPastWrongOnesAtTheAuthority(t *testing.T) {
	r := authorityRig(t)
	r.put(item{Num: 1, Group: 5}, item{Num: 2, Group: 5})
	whole := zero.Query{Name: "claimcache.subset", Args: query.All().From("items")}
	wrong := items(r.url, whole)
	wrong.Keys["items"] = []string{"grp"}
	run := r.sync(wrong)
	r.Is(run.WaitReady(r.Ctx), zero.ErrKeys)
	r.OK(run.Close())
	r.Same("the rows", r.revs(r.fresh(items(r.url, whole))), "1:0 2:0")
}

func TestAWrongKeyIsFoundOutInATableThatTheGroupWasBegunWithout(t *testing.T) {
	r := authorityRig(t)
	r.put(item{Num: 1, Group: 5})
	src := items(r.url, zero.Query{Name: "claimcache.subset", Args: query.All().From("others")})
	src.Keys = map[string][]string{"others": {"num"}}
	r.OK(r.fresh(src).Close())

	src = items(r.url, zero.Query{Name: "claimcache.subset", Args: query.All().From("items")})
	src.Keys["items"] = []string{"grp"}
	r.Is(r.sync(src).WaitReady(r.Ctx), zero.ErrKeys)
}

// In such a table, the authority deletes a row by every column that has its key's value.
func TestAColumnThatEqualsTheKeyByChanceCostsNoGroup(t *testing.T) {
	r := authorityRig(t)
	r.put(item{Num: 1, Group: 1}, item{Num: 2, Group: 1}, item{Num: 3, Group: 3})
	src := items(r.url, zero.Query{Name: "claimcache.subset", Args: query.All().From("others")})
	src.Keys = map[string][]string{"others": {"num"}}
	r.OK(r.fresh(src).Close())

	run := r.fresh(items(r.url, zero.Query{Name: "claimcache.subset", Args: query.All().From("items")}))
	r.Same("the rows", r.revs(run), "1:0 2:0 3:0")
	_, dials := r.net.seen()
	r.Same("the group", dials[len(dials)-1].URL.Query().Get("clientGroupID"), r.group())
}

func TestIdleSubsetsMakeRoomAtTheAuthority(t *testing.T) {
	r := authorityRig(t)
	src := items(r.url)
	src.OnDemand = func(q query.Query) (zero.Query, error) { // of which a group has room for two
		padded := query.Query{Table: q.Table, Filter: q.Filter}.Where(query.Not(query.ByKey(strings.Repeat("x", 3<<19))))
		return zero.Query{Name: "claimcache.subset", Args: padded}, nil
	}
	run := r.sync(src)
	for n := range 3 {
		r.put(item{Num: n, Group: n})
		r.Same("the rows", r.revs(run, query.Eq("grp", n)), fmt.Sprint(n, ":0"))
	}
}

func serveAuthority(t testing.TB) (server *authority.Server, url string) {
	server, err := authority.Open(context.Background(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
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
	return server, front.URL
}

func startAuthority(t testing.TB, src zero.Server, table string) sourcetest.Backend {
	ctx := context.Background()
	server, url := serveAuthority(t)
	write := func(fn func(*authority.Tx) error) (source.Receipt, error) {
		return source.Receipt{}, server.Write(ctx, fn)
	}
	put := func(r sourcetest.Row) (source.Receipt, error) {
		return write(func(tx *authority.Tx) error { return tx.Put(ctx, table, query.Key(r.Num), r) })
	}
	src.URL = url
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
