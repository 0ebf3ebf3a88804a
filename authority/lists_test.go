package authority_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

func kept(from, to int) wire.Query { return wire.Query{Kept: &wire.Range{From: from, To: to}} }

func TestAPullMayReferToTheLastList(t *testing.T) {
	t.Parallel()
	shift := 0
	s := newPlace(t, "sqlite").open(t, authority.Config{Queries: []authority.Query{
		authority.DefineQuery("one", func(_ authority.Identity, args struct{ N int }) (query.Query, error) {
			return query.ByKey(fmt.Sprint(args.N + shift)).From("t"), nil
		}),
	}})
	write(t, s, rows{"t/0": `{}`, "t/1": `{}`, "t/2": `{}`, "t/3": `{}`, "t/4": `{}`})
	one := func(n int) wire.Query {
		return wire.Query{Name: "one", Args: marshal(map[string]any{"N": n, "pad": strings.Repeat("x", 600)}), Again: true}
	}
	c := newClient(t, s, "ann", "g")
	c.queries = []wire.Query{one(0), one(1), one(2)}
	equal(t, "the list of a client that did not ask for it", c.pull().List, "")
	c.onDemand = true
	first := c.pull().List

	c.base, c.queries = first, []wire.Query{kept(2, 3), one(3), kept(0, 1)}
	c.base = c.sees(0, rows{"t/0": `{}`, "t/2": `{}`, "t/3": `{}`}).List
	c.queries = []wire.Query{kept(0, 3)}
	r := c.pull()
	equal(t, "operations for the same list", len(r.Patch), 0)
	equal(t, "its name", r.List, c.base)
	shift = 1
	c.base = c.sees(0, rows{"t/1": `{}`, "t/3": `{}`, "t/4": `{}`}).List

	for _, bad := range []wire.Query{kept(-1, 1), kept(2, 1), kept(0, 4)} {
		c.queries = []wire.Query{bad}
		equal(t, "the status for a range past the list", c.ask().status, http.StatusBadRequest)
	}
	c.queries = nil
	for range wire.Queries/3 + 1 {
		c.queries = append(c.queries, kept(0, 3))
	}
	equal(t, "the status for too many", c.ask().status, http.StatusRequestEntityTooLarge)

	c.queries = []wire.Query{kept(0, 1)}
	bob := c.fork()
	bob.user, bob.group = "bob", "h"
	bob.ask().is(t, http.StatusOK, wire.ListNotFound)
	c.base = first
	c.ask().is(t, http.StatusOK, wire.ListNotFound)
}

func TestQueriesThatFailAreNamed(t *testing.T) {
	t.Parallel()
	cause := errors.New("the directory is down")
	s := newPlace(t, "sqlite").open(t, authority.Config{
		Queries: []authority.Query{authority.DefineQuery("later", func(authority.Identity, any) (query.Query, error) {
			return query.All(), authority.ErrTemporary
		})},
		Permission: func(_ context.Context, _ authority.Identity, table string, _ authority.Reader) (query.Query, error) {
			if table == "u" {
				return query.All(), cause
			}
			return query.All(), nil
		},
	})
	fine, broken := query.All().From("t"), query.All().From("u")
	c := newClient(t, s, "ann", "g").want(broken, fine, fine.Include("r", query.On("a", "", "b").Select(broken)))
	c.ask().is(t, http.StatusServiceUnavailable, unavailable)
	c.onDemand = true
	failed := func(want string) {
		t.Helper()
		r := c.ask()
		r.is(t, http.StatusOK, wire.QueriesFailed)
		equal(t, "the queries that failed", fmt.Sprint(r.Queries), want)
	}
	failed("[0 2]")
	c.want(broken)
	failed("[0]")
	cause = authority.ErrTemporary
	c.ask().is(t, http.StatusServiceUnavailable, unavailable)
	c.queries = append(c.want(fine).queries, wire.Query{Name: "later"})
	failed("[1]")
}

func TestANewPermissionSendsOnlyWhatItChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		lists := []int{0, 1, 2}
		s := p.open(t, authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.In("list", lists...), nil
		}})
		all := rows{}
		for i := range 8 {
			all[fmt.Sprint("t/", i)] = fmt.Sprintf(`{"list":%d}`, i%4)
		}
		write(t, s, all)
		for _, q := range []query.Query{query.All(), query.All().Limit(100)} {
			lists = []int{0, 1, 2}
			c := newClient(t, s, "ann", "g").want(q.From("t"))
			c.pull()
			lists = []int{0, 1}
			write(t, s, rows{"t/never seen": `{"list":2}`})
			equal(t, "operations after losing a list", len(c.pull().Patch), 2)
			equal(t, "rows", len(c.rows), 4)
			lists = []int{0, 1, 3}
			equal(t, "operations after gaining one", len(c.pull().Patch), 2)
			equal(t, "rows", len(c.rows), 6)
			write(t, s, rows{"t/never seen": ""})
		}
	})
}
