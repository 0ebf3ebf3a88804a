package authority_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func inList(n int) query.Query { return query.Eq("list", n).From("t") }

func TestNamedQueriesComeAndGo(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		list := authority.DefineQuery("list", func(_ authority.Identity, n int) (query.Query, error) {
			if n < 0 {
				return query.Query{}, errors.New("no such list")
			}
			return inList(n), nil
		})
		s := p.open(t, authority.Config{Queries: []authority.Query{list}})
		const one, two = `{"list":1}`, `{"list":2}`
		write(t, s, rows{"t/a": one, "t/b": two, "u/c": one})
		c := newClient(t, s, "ann", "g")
		c.sees(0, rows{"t/a": one, "t/b": two})

		first, second := wire.Query{Name: "list", Args: []byte("1")}, wire.Query{Name: "list", Args: []byte("2")}
		c.queries = []wire.Query{first}
		equal(t, "a new query's whole answer, and a delete", len(c.sees(0, rows{"t/a": one}).Patch), 2)
		c.queries = []wire.Query{second, first}
		equal(t, "operations", len(c.sees(0, rows{"t/a": one, "t/b": two}).Patch), 1)
		c.queries = []wire.Query{first, second, first}
		equal(t, "operations after a reordering", len(c.pull().Patch), 0)
		write(t, s, rows{"t/a": `{"list":3}`})
		c.sees(0, rows{"t/b": two})
		c.push(call(1, "increment", "z")).ok(t)
		c.want().sees(1, rows{})

		for _, bad := range []wire.Query{
			{Name: "nope"}, {Name: "list", Args: []byte(`"1"`)}, {Name: "list", Args: []byte("-1")},
			{Name: wire.Subset, Args: []byte(`{"take":-1}`)}, {Name: wire.Subset, Args: []byte(`{"table":"t/a"}`)},
			{Name: wire.Subset, Args: marshal(query.All().Include("x", query.On("a", "other", "b")))},
		} {
			c.queries = []wire.Query{bad}
			c.ask().is(t, http.StatusBadRequest, "Bad Request")
		}
		c.queries = make([]wire.Query, wire.Queries+1)
		equal(t, "status", c.ask().status, http.StatusRequestEntityTooLarge)
	})
}

func TestPermissionNarrowsAndIsReplaced(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		members := func(ctx context.Context, who authority.Identity, _ string, rows authority.Reader) (query.Query, error) {
			var member struct{ Lists []int }
			if err := rows.Get(ctx, "members", who.User, &member); err != nil && !errors.Is(err, mutate.ErrNotFound) {
				return query.Query{}, err
			}
			return query.In("list", member.Lists...), nil
		}
		s := p.open(t, authority.Config{Permission: members})
		const one, two = `{"list":1}`, `{"list":2}`
		write(t, s, rows{"t/a": one, "t/b": two, "members/ann": `{"lists":[2]}`})
		ann := newClient(t, s, "ann", "g").want(query.All().From("t").Limit(1))
		ann.sees(0, rows{"t/b": two})
		write(t, s, rows{"members/ann": `{"lists":[1]}`})
		ann.sees(0, rows{"t/a": one})

		bob := newClient(t, s, "bob", "h")
		bob.cookie = ann.cookie
		equal(t, "operations from another user's cookie", len(bob.sees(0, rows{}).Patch), 1)

		fixed := func(q query.Query, err error) {
			s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
				return q, err
			})
		}
		fixed(query.Or(), nil)
		ann.sees(0, rows{})
		fixed(query.All(), errors.New("the directory is down"))
		ann.ask().is(t, http.StatusServiceUnavailable, unavailable)
		fixed(query.All().Limit(0), nil)
		ann.ask().is(t, http.StatusServiceUnavailable, unavailable)
		fixed(query.Eq("list", struct{}{}), nil)
		ann.ask().is(t, http.StatusServiceUnavailable, unavailable)
		s.SetPermission(nil)
		bob.sees(0, rows{"t/a": one, "t/b": two})
	})
}

func TestGroupBelongsToItsFirstUser(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{})
		newClient(t, s, "ann", "pulled").pull()
		newClient(t, s, "ann", "pushed").push(call(1, "increment", "a")).ok(t)
		for _, group := range []string{"pulled", "pushed"} {
			bob := newClient(t, s, "bob", group)
			bob.ask().is(t, http.StatusForbidden, "Forbidden")
			bob.push(call(1, "increment", "a"), call(2, "increment", "a")).is(t, http.StatusForbidden, "Forbidden")
		}
		sameID := call(1, "increment", "b")
		sameID.ClientID = "pulled"
		newClient(t, s, "bob", "own").push(sameID).ok(t)
		newClient(t, s, "ann", "pulled").sees(0, rows{"t/a": `{"n":1}`, "t/b": `{"n":1}`})
	})
}

func TestForkedGroupKeepsItsCookie(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		c := newClient(t, p.open(t, authority.Config{}), "ann", "old")
		fork := newClient(t, c.server, "ann", "new")
		fork.push(call(1, "increment", "a")).ok(t)
		c.pull()
		fork.cookie, fork.rows = c.cookie, c.rows
		equal(t, "operations", len(fork.sees(1, rows{"t/a": `{"n":1}`}).Patch), 0)

		for _, foreign := range []string{`7`, `"abc"`, `"vv"`, `{"order":3}`} {
			c.cookie = []byte(foreign)
			r := c.ask()
			equal(t, "a reset for "+foreign, r.resets() && len(r.Patch) == 2, true)
		}
	})
}

func TestPrunedHistoryGivesAReset(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		config := authority.Config{Clock: clock.NewMock()}
		s := p.open(t, config)
		write(t, s, rows{"t/a": `{}`})
		old := newClient(t, s, "ann", "g")
		old.pull()
		write(t, s, rows{"t/a": "", "t/b": `{}`})
		edge := old.fork()
		edge.pull()
		config.Clock.(*clock.Mock).Add(time.Minute)
		old.push(call(1, "refuse", "no")).ok(t)
		write(t, s, rows{"t/b": "", "t/c": `{}`})

		check(t, s.Prune(t.Context(), time.Minute))
		equal(t, "a reset at the edge", edge.sees(1, rows{"t/c": `{}`}).resets(), false)
		equal(t, "a reset past it", old.fork().sees(1, rows{"t/c": `{}`}).resets(), true)

		check(t, s.Prune(t.Context(), 0))
		check(t, s.Close())
		s = p.open(t, config)
		old.server, edge.server = s, s
		write(t, s, rows{"t/d": `{}`})
		equal(t, "a reset when up to date", edge.sees(1, rows{"t/c": `{}`, "t/d": `{}`}).resets(), false)
		old.sees(1, edge.rows)
		equal(t, "reason after pruning", old.refusals[1], "no")
		equal(t, "history", p.count(t, "claimcache_history"), 1)
	})
}

func (p place) exec(t *testing.T, script string) {
	db, err := sql.Open(p.driver, p.source)
	check(t, err)
	defer db.Close()
	_, err = db.Exec(script)
	check(t, err)
}

func (p place) count(t *testing.T, from string) (n int) {
	db, err := sql.Open(p.driver, p.source)
	check(t, err)
	defer db.Close()
	check(t, db.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func TestServerThatWentBackwards(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		each := func(script string) {
			for _, table := range strings.Fields("head commits rows history groups clients") {
				p.exec(t, strings.ReplaceAll(script, "T_", "claimcache_"+table))
			}
		}
		s := p.open(t, authority.Config{})
		c := newClient(t, s, "ann", "g")
		c.push(call(1, "increment", "a")).ok(t)
		each("CREATE TABLE T__backup AS SELECT * FROM T_")
		c.push(call(2, "increment", "lost")).ok(t)
		c.pull()
		each("DELETE FROM T_; INSERT INTO T_ SELECT * FROM T__backup")

		c.ask().is(t, http.StatusOK, wire.ClientStateNotFound)
		c.push(call(3, "increment", "a")).is(t, http.StatusOK, wire.ClientStateNotFound)
		for range 2 { // the versions reach the cookie's, and then pass it
			write(t, s, rows{"t/b": `{}`})
			c.ask().is(t, http.StatusOK, wire.ClientStateNotFound)
		}
		c.group, c.last = "second", 0
		c.sees(0, rows{"t/a": `{"n":1}`, "t/b": `{}`})

		c.server = newPlace(t, "sqlite").open(t, authority.Config{})
		c.ask().is(t, http.StatusOK, wire.ClientStateNotFound)
		c.group = "third"
		c.sees(0, rows{})
		c.push(call(1, "increment", "a")).ok(t)
		c.sees(1, rows{"t/a": `{"n":1}`})
	})
}

func TestWorkFollowsChangesNotData(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		plain := p.open(t, authority.Config{})
		write(t, plain, rows{"t/0": `{"list":1}`, "u/0": `{}`})
		s := p.open(t, authority.Config{WrapConnector: tap.wrap, Indexes: map[string][]string{"t": {"list"}}})
		c := newClient(t, s, "ann", "g").want(query.All().From("t"), query.All().From("u").Limit(5))
		measure := func() (work [3][2]int64) {
			c.pull()
			work[0] = tap.work(func() { c.pull() })
			write(t, plain, rows{"t/a": `{"list":1}`, "t/b": `{"list":1}`})
			work[1] = tap.work(func() { equal(t, "operations", len(c.pull().Patch), 2) })
			indexed := newClient(t, s, "ann", "g").want(inList(1))
			work[2] = tap.work(func() { equal(t, "operations", len(indexed.pull().Patch), 4) })
			return work
		}
		small, bulk := measure(), rows{}
		for i := range 1100 {
			bulk[fmt.Sprint("t/bulk", i)], bulk[fmt.Sprint("u/bulk", i)] = `{"list":2,"odd":true}`, `{}`
		}
		write(t, plain, bulk)
		equal(t, "statements and rows of an idle, a small and an indexed pull", measure(), small)
		equal(t, "statements of an idle pull", small[0][0], 2)

		c = newClient(t, p.open(t, authority.Config{Indexes: map[string][]string{"t": {"odd"}}}), "ann", "g")
		c.want(query.Eq("odd", true).From("t")).pull()
		equal(t, "rows through an index built afterwards", len(c.rows), 1100)
	})
}

func TestFaultAtEachStatementOfAPull(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		careless := func(ctx context.Context, _ authority.Identity, _ string, rows authority.Reader) (query.Query, error) {
			if rows.Get(ctx, "t", "a", &counter{}) == nil {
				return query.Not(query.ByKey("hidden")), nil
			}
			return query.All(), nil
		}
		s := p.open(t, authority.Config{WrapConnector: tap.wrap, Permission: careless})
		write(t, s, rows{"t/a": `{}`, "t/b": `{}`, "t/c": `{}`, "t/hidden": `{}`})
		top := query.All().From("t").Limit(1)
		c := newClient(t, s, "ann", "g").want(top, query.ByKey("b").From("t"))
		c.pull()
		c.push(call(1, "increment", "a")).ok(t)
		c.want(top, query.ByKey("c", "hidden").From("t"))
		for step := range tap.work(func() { c.ask().ok(t) })[0] {
			write(t, s, rows{"t/c": `{}`}) // or the changes would be remembered, and not read
			tap.failAt.Store(tap.statements.Load() + step + 1)
			c.ask().is(t, http.StatusServiceUnavailable, unavailable)
		}
		c.sees(1, rows{"t/a": `{"n":1}`, "t/c": `{}`})
	})
}

func TestLargeAnswersAndViews(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s, want := p.open(t, authority.Config{}), rows{}
		for i := range 9 {
			want[fmt.Sprint("t/", i)] = fmt.Sprintf(`{"list":1,"s":"%s"}`, strings.Repeat(fmt.Sprint(i), 300<<10))
		}
		write(t, s, want)
		texts := make([]string, 3000)
		for i := range texts {
			texts[i] = rand.Text()
		}
		c := newClient(t, s, "ann", "g").want(query.Or(query.Eq("list", 1), query.In("s", texts...)).From("t"))
		c.pull()
		equal(t, "a spilled response is whole", maps.Equal(c.rows, want), true)
		equal(t, "the cookie is short", len(c.cookie) <= 1300, true)
		write(t, s, rows{"t/0": `{"list":2}`})
		equal(t, "operations", len(c.pull().Patch), 1)
		equal(t, "a reset", c.want(inList(2)).sees(0, rows{"t/0": `{"list":2}`}).resets(), false)
	})
}

func TestJoinsCannotMultiplyWithoutBound(t *testing.T) {
	t.Parallel()
	s := newPlace(t, "sqlite").open(t, authority.Config{})
	q, all := query.All().From("t"), rows{}
	for i := range 8 {
		all[fmt.Sprint("t/", i)] = `{"list":1}`
		q = q.Join(fmt.Sprint("j", i), query.On("list", "", "list").Select(query.All().From("t")))
	}
	write(t, s, all)
	c := newClient(t, s, "ann", "g")
	c.want(q).ask().is(t, http.StatusBadRequest, "Bad Request")
	c.want(q.Limit(8)).sees(0, all)
}

func TestPullComesFromOneSnapshot(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		pusher, id := newClient(t, p.open(t, authority.Config{}), "ann", "g"), int64(0)
		pushMidway := func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			id++
			pusher.push(call(id, "increment", "a")).ok(t)
			return query.All(), nil
		}
		c := newClient(t, p.open(t, authority.Config{Permission: pushMidway}), "ann", "g")
		c.sees(0, rows{})
		c.sees(1, rows{"t/a": `{"n":1}`})
		c.sees(2, rows{"t/a": `{"n":2}`})
	})
}
