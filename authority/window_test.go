package authority_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

// page adds a window on q's rows to the client's queries, and follows it to the end that the server gives it.
func (c *client) page(q query.Query, start *query.Position, take int) (end *query.Position, r reply) {
	c.t.Helper()
	w := wire.Window{Filter: q.Filter, Order: q.Order, Start: start, Take: take}
	c.queries = append(slices.Clip(c.queries), wire.Query{Name: wire.Subset, Args: marshal(query.All().From(q.Table)), Window: &w})
	r = c.pull()
	equal(c.t, "ends", len(r.Ends) == 1 && r.Ends[0].Query == len(c.queries)-1, true)
	w.Take, w.Through = 0, r.Ends[0].Through
	return w.Through, r
}

func TestAPageCostsItsOwnRows(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		s := p.open(t, authority.Config{
			WrapConnector: tap.wrap, Indexes: map[string][]string{"t": {"n", "kind", "rare"}}, CompoundIndexes: map[string][][]string{"t": {{"list", "n"}}},
		})
		all := rows{}
		for i := range 2400 {
			all[fmt.Sprintf("t/%04d", i)] = fmt.Sprintf(`{"n":%d,"kind":%d,"list":%d,"rare":%t}`, i*7%2400, i/2300, i%20, i%200 == 0)
		}
		write(t, s, all)
		for name, q := range map[string]query.Query{
			"by key":                 query.All(),
			"up":                     query.All().OrderBy("n"),
			"down":                   query.All().OrderByDesc("n"),
			"up through ties":        query.All().OrderBy("kind"),
			"down through ties":      query.All().OrderByDesc("kind"),
			"a range":                query.Gt("n", 2000).OrderBy("n"),
			"one value":              query.Eq("list", 3).Where(query.Eq("kind", 0)).OrderByDesc("n"),
			"a common value":         query.Eq("kind", 0).OrderBy("n"),
			"a common value, by key": query.Eq("kind", 0),
			"a rare value":           query.Eq("rare", true).OrderBy("n"),
		} {
			c := newClient(t, s, "ann", "g").want()
			var end *query.Position
			for page := 1; page <= 2; page++ {
				work := tap.work(func() { end, _ = c.page(q.From("t"), end, 5) })
				equal(t, name+": rows", len(c.rows), 5*page)
				equal(t, fmt.Sprintf("%s: %d rows read", name, work[1]), work[1] <= 60, true)
			}
			equal(t, name+": operations once the ends are known", len(c.pull().Patch), 0)
		}
		c := newClient(t, s, "ann", "g").want(query.Gte("n", 10).Where(query.Lt("n", 20)).From("t"))
		equal(t, "a range with no order reads few rows", tap.work(func() { c.pull() })[1] <= 20, true)
	})
}

func TestNestedWindowsAreReadOnce(t *testing.T) {
	t.Parallel()
	var tap tap
	s, all := newPlace(t, "sqlite").open(t, authority.Config{WrapConnector: tap.wrap}), rows{}
	key := func(i int) string { return fmt.Sprintf("t/%04d", i) }
	for i := range 1000 {
		all[key(i)] = fmt.Sprintf(`{"n":%d}`, i)
	}
	write(t, s, all)
	c := newClient(t, s, "ann", "g").want()
	for i := 1; i <= 20; i++ {
		c.page(query.All().From("t"), nil, 50*i)
	}
	keep := func(what string, from, to int, most int64) {
		t.Helper()
		c.queries = c.queries[from:to]
		read := tap.work(func() { c.sees(0, all) })[1]
		equal(t, fmt.Sprintf("%s: %d rows read are few", what, read), read <= most, true)
	}
	write(t, s, rows{key(0): ""})
	delete(all, key(0))
	keep("without the shortest", 5, 20, 50)
	for i := 900; i < 1000; i++ {
		delete(all, key(i))
	}
	keep("without the longest", 0, 13, 200)
	s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
		return query.Not(query.Eq("n", 7)), nil
	})
	delete(all, key(7))
	keep("with a new permission", 1, 13, 1100)
	clear(all)
	keep("with none", 0, 0, 1100)
}

// A store with indexes must answer as one that has none, and so sorts every row.
func TestIndexesChangeNoAnswer(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		long := strings.Repeat("x", 300)
		values := []string{
			`null`, `-1e999`, `-9223372036854775808`, `-9223372036854775807`, `-1.5`, `-1`, `0`, `0.5`, `1`, `1.0`, `3`, `9007199254740992`, `9007199254740993`,
			`9223372036854775806`, `9223372036854775807`, `9223372036854775808`, `""`, `"a"`, `"a\u0000"`, `"a\u0000b"`, `"a\u0001"`, `"é"`,
			`"2024-03"`, `"2024-03-01"`, `"2024-02-29T19:00:00-05:00"`, `"2024-03-01T01:00:00+02:00"`, `"2024-03-01T00:00:00.5Z"`, `"2024-03-01T00:00:00.52Z"`,
			`"` + long[:245] + `"`, `"` + long[:246] + `"`, `"` + long + `a"`, `"` + long + `b"`, `false`, `true`, `[]`, `{"a":1}`,
		}
		random := rand.New(rand.NewPCG(7, 7))
		pick := func() string { return values[max(0, random.IntN(len(values)+8)-8)] } // often null
		servers := []*authority.Server{
			newPlace(t, "sqlite").open(t, authority.Config{}),
			p.open(t, authority.Config{Indexes: map[string][]string{"t": {"a", "b"}}, CompoundIndexes: map[string][][]string{"t": {{"b", "a"}}}}),
		}
		change := func(n int) {
			changes := rows{}
			for range n {
				key := fmt.Sprint("t/", []string{"", long + long}[random.IntN(2)], random.IntN(60))
				changes[key] = []string{"", fmt.Sprintf(`{"a":%s,"b":%s}`, pick(), cmp.Or([]string{"1", `"` + long + `a"`, ""}[random.IntN(3)], pick()))}[min(1, random.IntN(6))]
			}
			write(t, servers[0], changes)
			write(t, servers[1], changes)
		}
		change(200)
		value := func() query.Value {
			v, _ := query.ParseValue([]byte(values[1+random.IntN(len(values)-3)]))
			return v
		}
		for range racetest.Size(120, 40) {
			q := []query.Query{
				query.All(), query.Eq("b", 1), query.Eq("b", long+"a"), query.Gt("a", value()), query.Lte("a", value()), query.Eq("b", 1).Where(query.Gte("a", value())),
				query.In("a", value(), value(), value()), query.IsNull("a"), query.Not(query.Eq("a", value())), query.Or(),
			}[random.IntN(10)].From("t")
			for _, field := range [][]string{{}, {"a"}, {"a"}, {"b"}, {"b", "a"}, {"a", "b"}}[random.IntN(6)] {
				q.Order = append(q.Order, query.Sort{Field: query.Path{field}, Desc: random.IntN(2) == 0, NullsHigh: random.IntN(3) == 0})
			}
			plain, indexed := newClient(t, servers[0], "ann", "g").want(), newClient(t, servers[1], "ann", "g").want()
			var start *query.Position
			for range 3 {
				take := 1 + random.IntN(12)
				want, _ := plain.page(q, start, take)
				got, _ := indexed.page(q, start, take)
				equal(t, "the end of "+string(marshal(q)), string(marshal(got)), string(marshal(want)))
				equal(t, "the rows of "+string(marshal(q)), maps.Equal(indexed.rows, plain.rows), true)
				if start = want; start != nil {
					start = &query.Position{Values: want.Values, Key: want.Key, Before: random.IntN(4) == 0}
				}
			}
			change(8)
			// A patch must leave what a new client gets, and a window what a limit gives.
			afresh := newClient(t, servers[0], "ann", "g")
			afresh.queries = plain.queries
			afresh.pull()
			indexed.sees(0, afresh.rows)
			afresh.want(q.Limit(7)).pull()
			indexed.want().page(q, nil, 7)
			indexed.sees(0, afresh.rows)
		}
	})
}

func TestAQueryIsAnsweredAgainOnRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{})
		write(t, s, rows{"t/a": `{}`, "t/b": `{}`})
		for _, q := range []query.Query{query.All().From("t"), query.All().From("t").Limit(5)} {
			c := newClient(t, s, "ann", "g").want(q)
			c.pull()
			c.queries[0].Again = true
			equal(t, "operations", len(c.pull().Patch), 2)
		}
		c := newClient(t, s, "ann", "g").want(query.All().From("t").Limit(5))
		c.queries[0].Window = &wire.Window{Take: 1}
		equal(t, "ends of a query with its own limit", len(c.sees(0, rows{"t/a": `{}`, "t/b": `{}`}).Ends), 0)
		c.queries[0].Window = &wire.Window{Through: &query.Position{Values: make([]query.Value, 1)}}
		equal(t, "the status of a window that ends in another order", c.ask().status, 400)
	})
}

func TestLongViewsKeepCookiesShortAndNeverReset(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		ids := make([]string, racetest.Size(100_000, 5000))
		for i := range ids {
			ids[i] = fmt.Sprintf("%036d", i*i)
		}
		permitted := ids
		at := &calendar{clock.NewMock(), time.Unix(0, 0)}
		s := p.open(t, authority.Config{Clock: at, Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.In("id", permitted...), nil
		}})
		row := func(i int) string { return fmt.Sprintf(`{"id":%q}`, ids[i]) }
		write(t, s, rows{"t/0": row(0), "t/1": row(1), "t/hidden": `{}`})
		c := newClient(t, s, "ann", "g").want()
		c.pull()
		sees := func(want rows, queries ...query.Query) {
			t.Helper()
			equal(t, "a reset", c.want(queries...).sees(0, want).resets(), false)
			equal(t, "the cookie is short", len(c.cookie) <= 1300, true)
		}
		many := []query.Query{query.In("id", ids[1:]...).From("t")}
		sees(rows{"t/1": row(1)}, many...)
		for i := range 400 {
			many = append(many, query.ByKey(fmt.Sprint(i)).From("t"))
		}
		sees(rows{"t/0": row(0), "t/1": row(1)}, many...)
		before := p.count(t, "claimcache_views")
		permitted = ids[1:]
		sees(rows{"t/1": row(1)}, many...)
		equal(t, "parts stored for one change", p.count(t, "claimcache_views")-before <= 3, true)

		// A view that is in use outlasts History.
		permitted = ids[:100]
		many = many[1:]
		for range 4 {
			sees(rows{"t/0": row(0), "t/1": row(1)}, many...)
			at.now = at.now.Add(4 * day)
			check(t, s.Prune(t.Context(), 7*day))
		}
		sees(rows{"t/1": row(1)}, many[1:]...)
		check(t, s.Prune(t.Context(), 0))
		equal(t, "parts after pruning", p.count(t, "claimcache_views"), 0)
		equal(t, "a reset once they are gone", c.want(many[:1]...).sees(0, rows{"t/0": row(0)}).resets(), true)
	})
}
