package authority_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

// inTables makes tables of the collections that the model's queries name. It drops offsets, whose
// skipped rows a client does not get, unless they are wanted.
func inTables(q query.Query, offsets bool) query.Query {
	var relation func(query.Relation) query.Relation
	relation = func(r query.Relation) query.Relation {
		r.Query, r.Collection = inTables(r.Query, offsets).From(r.Collection), ""
		if r.Junction != nil {
			r.Junction = new(relation(*r.Junction))
		}
		return r
	}
	var filter func(query.Filter) query.Filter
	filter = func(f query.Filter) query.Filter {
		if f.Relation != nil {
			f.Relation = new(relation(*f.Relation))
		}
		f.Of = slices.Clone(f.Of)
		for i := range f.Of {
			f.Of[i] = filter(f.Of[i])
		}
		return f
	}
	q.Filter, q.Related = filter(q.Filter), slices.Clone(q.Related)
	for i := range q.Related {
		q.Related[i] = relation(q.Related[i])
	}
	if !offsets {
		q.Skip = 0
	}
	return q
}

// A richDraw draws queries that often have rows, and whose answers turn on related rows.
type richDraw struct{ *rapid.T }

func (t richDraw) number(n int) int { return rapid.IntRange(0, n-1).Draw(t.T, "choice") }

func (t richDraw) relation(prefix string) query.Relation {
	table := func() string { return []string{"u", ""}[t.number(2)] }
	switch t.number(7) {
	case 0, 1:
		return query.On(prefix+"n", table(), "n").Through(query.On("a", table(), "n").Select(t.condition("", t.number(2))))
	case 2:
		return query.On(query.Tuple(prefix+"a", "b"), table(), query.Tuple("b", "a"))
	case 3:
		return query.On([]string{query.Fold(prefix + "s"), prefix + "s"}[t.number(2)], table(), []string{"t", query.Fold("t")}[t.number(2)])
	default:
		return query.On(prefix+"n", table(), []string{"n", "a"}[t.number(2)])
	}
}

func (t richDraw) condition(prefix string, depth int) query.Query {
	if depth == 0 {
		return []query.Query{query.All(), query.Lt(prefix+"b", 3), query.IsNull(prefix + "a"), query.Gt(prefix+"a", 0), query.Contains(prefix+"l", "bug", "ui")}[t.number(5)]
	}
	exists := func() query.Query { return query.Exists(t.relation(prefix).Select(t.condition("", depth-1))) }
	switch t.number(6) {
	case 0:
		return query.Not(exists())
	case 1:
		return query.Or(exists(), t.condition("", depth-1))
	case 2:
		return query.Not(query.And(t.condition(prefix, depth-1), t.condition("", depth-1)))
	case 3:
		return t.condition(prefix, 0)
	default:
		return exists()
	}
}

func (t richDraw) query(depth int) query.Query {
	q, prefix := query.All(), ""
	for _, as := range []string{"r", "q"}[:t.number(depth+1)] {
		link := t.number(3)
		q = []func(string, query.Relation) query.Query{q.LeftJoin, q.Join, q.Include}[link](as, t.relation("").Select(t.query(depth-1)))
		if link < 2 && t.number(3) < 2 {
			prefix = as + "."
		}
	}
	q = q.Where(t.condition([]string{prefix, ""}[t.number(2)], t.number(3)))
	q = []func(string) query.Query{q.OrderBy, q.OrderByDesc}[t.number(2)]([]string{prefix, ""}[t.number(2)] + "a")
	q = []query.Query{q, q.NullsFirst(), q.NullsLast()}[t.number(3)]
	return []query.Query{q.Limit(1 + t.number(4)), q}[t.number(2)]
}

func richQuery(offsets bool) *rapid.Generator[query.Query] {
	own := rapid.Custom(func(t *rapid.T) query.Query { return richDraw{t}.query(rapid.IntRange(0, 2).Draw(t, "depth")) })
	return rapid.Map(rapid.OneOf(own, querymodel.RichRelatedQuery("u"), own, querymodel.RichQuery()), func(q query.Query) query.Query { return inTables(q, offsets) })
}

func richPermission() *rapid.Generator[query.Filter] {
	return rapid.Custom(func(t *rapid.T) query.Filter {
		return inTables(richDraw{t}.condition("", rapid.IntRange(0, 2).Draw(t, "depth")), false).Filter
	})
}

func richRow() *rapid.Generator[querymodel.Row] {
	return rapid.Custom(func(t *rapid.T) querymodel.Row {
		return querymodel.Row{Table: rapid.SampledFrom([]string{"", "u"}).Draw(t, "table"), Key: fmt.Sprint(rapid.IntRange(1, 12).Draw(t, "key")), Value: querymodel.RichObject().Draw(t, "value")}
	})
}

func richIndexes() authority.Config {
	return authority.Config{
		Indexes:         map[string][]string{"": {"a", query.Fold("s"), query.Each("l"), query.Words("s", "t")}, "u": {"n", query.Tuple("b", "a"), query.Each(query.Fold("l")), query.Words()}},
		CompoundIndexes: map[string][][]string{"": {{"b", "a"}}, "u": {{query.Each("l"), "a"}}},
	}
}

// checkRich checks that a client holds no hidden row, and that its queries give the model's results
// on its rows, whatever other visible rows it has beside them.
func (w *world) checkRich(t *rapid.T, held rows, queries []query.Query, offsets bool) {
	visible := w.visible()
	var own, others []querymodel.Row
	for _, row := range visible {
		if value, ok := held[idOf(row)]; ok && value == string(row.Value) {
			own = append(own, row)
		} else {
			others = append(others, row)
		}
	}
	equal(t, "rows that are hidden or out of date", len(held)-len(own), 0)
	for id := range w.answer(queries) {
		equal(t, "it has the result "+id, held[id] != "", true)
	}
	if offsets {
		return
	}
	for _, q := range queries {
		want := fmt.Sprint(querymodel.Find(visible, q))
		for _, mask := range []uint32{0, 0x55555555, 0x0000ffff, rapid.Uint32().Draw(t, "other rows")} {
			has := slices.Clone(own)
			for i, row := range others {
				if mask>>i&1 == 1 {
					has = append(has, row)
				}
			}
			equal(t, fmt.Sprintf("the results of %s at the client", marshal(q)), fmt.Sprint(querymodel.Find(has, q)), want)
		}
	}
}

func TestRelatedRowsAgreeWithTheModel(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		steps := scaled(4)
		if p.driver == "pgx" {
			if racetest.Short() {
				t.Skip("a short run compares only SQLite with the model")
			}
			p.store, steps = postgres.Store(p.source+"&synchronous_commit=off"), 2
		}
		s, w := p.open(t, richIndexes()), &world{}
		s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.Query{Filter: w.permission}, nil
		})
		seeded.Check(t, func(t *rapid.T) {
			changes := rows{}
			for id := range w.rows {
				changes[id] = ""
			}
			*w = world{rows: map[string]querymodel.Row{}, permission: rapid.OneOf(rapid.Just(query.Filter{}), richPermission()).Draw(t, "permission")}
			for _, row := range rapid.SliceOfN(richRow(), 16, 32).Draw(t, "rows") {
				w.put(row, changes)
			}
			offsets := rapid.IntRange(0, 7).Draw(t, "offsets") == 7
			queries := rapid.SliceOfN(richQuery(offsets), 1, 2).Draw(t, "queries")
			c := newClient(t, s, "ann", "g")
			for step := range steps {
				write(t, s, changes)
				equal(t, "a reset", c.want(queries...).pull().resets(), step == 0)
				w.checkRich(t, c.rows, queries, offsets)
				if step > 0 {
					newClient(t, s, "ann", "g").want(queries...).sees(0, c.rows)
				}
				changes = rows{}
				for _, row := range rapid.SliceOfN(richRow(), 1, 3).Draw(t, "put") {
					w.put(row, changes)
				}
				switch rapid.IntRange(0, 5).Draw(t, "action") {
				case 0, 1:
					id := rapid.SampledFrom(slices.Sorted(maps.Keys(w.rows))).Draw(t, "delete")
					delete(w.rows, id)
					changes[id] = ""
				case 2:
					w.permission = richPermission().Draw(t, "permission")
				case 3:
					queries = append(queries[len(queries)-1:], richQuery(offsets).Draw(t, "query"))
				}
			}
			write(t, s, changes)
			w.checkFind(t, s, querymodel.RichQuery().Draw(t, "find").Where(query.Query{Filter: richPermission().Draw(t, "exists")}))
		})
	})
}

// Whatever related rows are written, a client that has not been poked has nothing to pull.
func TestPokesFollowRelatedRows(t *testing.T) {
	permissions := map[string]query.Filter{"u0": {}}
	for i := 1; i < 6; i++ {
		permissions[fmt.Sprint("u", i)] = richPermission().Example(i)
	}
	config := richIndexes()
	config.Permission = func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
		return query.Query{Filter: permissions[who.User]}, nil
	}
	inBubble(t, config, func(t *testing.T, s *authority.Server) {
		change := func(seed int) {
			row := richRow().Example(seed)
			write(t, s, rows{idOf(row): []string{"", string(row.Value)}[min(1, seed%5)]})
		}
		for seed := range 30 {
			change(seed)
		}
		streams := map[*client]*stream{}
		for i := range racetest.Size(30, 8) {
			c := newClient(t, s, fmt.Sprint("u", max(0, i%10-4)), fmt.Sprint("g", i)).named().want(richQuery(false).Example(i))
			streams[c] = c.subscribe("")
		}
		moved, spared := 0, 0
		for step := range racetest.Size(40, 15) {
			change(100 + step)
			for c, stream := range streams {
				poked, operations := stream.poked(), len(c.pull().Patch)
				equal(t, fmt.Sprintf("step %d: %s has %d operations to pull and no poke", step, c.group, operations), operations > 0 && !poked, false)
				moved += min(operations, 1)
				if !poked {
					spared++
				}
			}
		}
		equal(t, fmt.Sprint(moved, " pulls had news, and ", spared, " were spared"), moved > 10 && spared > 10, true)
	})
}
