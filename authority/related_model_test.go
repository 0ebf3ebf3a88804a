package authority_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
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

// A richDraw draws rows that often link, and queries whose answers turn on that. Its choices are even,
// since rapid's favour small queries, in which few relations meet.
type richDraw struct{ random *rand.Rand }

func newDraw(a, b uint64) richDraw { return richDraw{rand.New(rand.NewPCG(a, b))} }

func (t richDraw) number(n int) int { return t.random.IntN(n) }

func (t richDraw) one(of ...string) string { return of[t.number(len(of))] }

func (t richDraw) row() querymodel.Row {
	small := func() string { return t.one("0", "1", "2", "0", "1", "2", "3", "null") }
	text := func() string { return t.one("red fox", "Red Fox", "rose") }
	value := fmt.Sprintf(`{"a":%s,"b":%s,"s":%q,"t":%q,"l":[%s]}`, small(), small(), text(), text(), t.one(`"bug"`, `"Bug","ui"`, ""))
	return querymodel.Row{Table: t.one("", "", "u", "v", "j"), Key: fmt.Sprint(t.number(7)), Value: []byte(value)}
}

func (t richDraw) relation(prefix string) query.Relation {
	table := t.one("u", "u", "v", "v", "")
	switch t.number(9) {
	case 0, 1:
		return query.On(prefix+"a", table, "b").Through(query.On("a", "j", "b").Select(t.condition("", t.number(3)/2)))
	case 2:
		return query.On(query.Tuple(prefix+"a", "s"), table, query.Tuple("b", "t"))
	case 3:
		return query.On(query.Fold(prefix+"s"), table, query.Fold("t"))
	default:
		return query.On(prefix+t.one("a", "b"), table, t.one("a", "b"))
	}
}

func (t richDraw) condition(prefix string, depth int) query.Query {
	if depth == 0 {
		return []query.Query{query.All(), query.Lt(prefix+"b", 2), query.Or(query.IsNull(prefix+"s"), query.Eq(prefix+"a", 1)), query.Gt(prefix+"a", 0), query.Contains(prefix+"l", "bug", "ui")}[t.number(5)]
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
	for _, as := range []string{"r", "q"}[:min(depth, 1+t.number(2))] {
		link := t.number(3)
		q = []func(string, query.Relation) query.Query{q.LeftJoin, q.Join, q.Include}[link](as, t.relation("").Select(t.query(t.number(depth))))
		if link < 2 {
			prefix = as + "."
		}
	}
	q = q.Where(t.condition(t.one(prefix, prefix, ""), max(0, t.number(4)-1)))
	q = []func(string) query.Query{q.OrderBy, q.OrderByDesc}[t.number(2)](t.one(prefix, prefix, "") + "a")
	q = []query.Query{q, q.NullsFirst(), q.NullsLast()}[t.number(3)]
	return []query.Query{q.Limit(1 + t.number(4)), q}[t.number(2)]
}

func (t richDraw) anyQuery(offsets bool) query.Query {
	switch t.number(8) {
	case 0:
		return inTables(querymodel.RichRelatedQuery("u").Example(t.number(1e6)), offsets)
	case 1:
		return inTables(querymodel.RichQuery().Example(t.number(1e6)), offsets)
	}
	return inTables(t.query([]int{0, 1, 1, 2}[t.number(4)]), offsets)
}

// permission often hides a few rows, and seldom all.
func (t richDraw) permission() query.Filter {
	return inTables(query.Or(t.condition("", t.number(3)), query.Lt("b", t.number(3))), false).Filter
}

func richIndexes() authority.Config {
	return authority.Config{
		Indexes:         map[string][]string{"": {"a", query.Fold("s"), query.Each("l"), query.Words("s", "t")}, "u": {"b", query.Tuple("b", "t"), query.Each(query.Fold("l")), query.Words()}},
		CompoundIndexes: map[string][][]string{"": {{"b", "a"}}, "u": {{query.Each("l"), "a"}}},
	}
}

// checkRich checks that a client holds no hidden row, and that its queries give the model's results
// on its rows, whatever other visible rows it has beside them.
func (w *world) checkRich(t fataler, draw richDraw, held rows, queries []query.Query, offsets bool) {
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
		for _, thirds := range []int{0, 1, 2} {
			has := slices.Clone(own)
			for _, row := range others {
				if thirds > 0 && (row.Table == "" || draw.number(3) < thirds) {
					has = append(has, row)
				}
			}
			equal(t, fmt.Sprintf("the results of %s at the client", marshal(q)), fmt.Sprint(querymodel.Find(has, q)), want)
		}
	}
}

func TestRelatedRowsAgreeWithTheModel(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		steps, alone := scaled(4), scaled(4)
		if p.driver == "pgx" {
			if racetest.Short() {
				t.Skip("a short run compares only SQLite with the model")
			}
			p.store, steps, alone = postgres.Store(p.source+"&synchronous_commit=off"), 2, 0
		}
		s, w := p.open(t, richIndexes()), &world{}
		s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.Query{Filter: w.permission}, nil
		})
		seeded.Check(t, func(t *rapid.T) {
			// Rapid often draws the same small numbers, so one alone would repeat histories.
			seed := rapid.SliceOfN(rapid.Uint64(), 2, 2).Draw(t, "seed")
			draw, changes := newDraw(seed[0], seed[1]), rows{}
			for id := range w.rows {
				changes[id] = ""
			}
			*w = world{rows: map[string]querymodel.Row{}, permission: draw.permission()}
			for range 25 {
				w.put(draw.row(), changes)
			}
			offsets := draw.number(8) == 0
			queries := []query.Query{draw.anyQuery(offsets)}
			c := newClient(t, s, "ann", "g")
			for step := range steps {
				write(t, s, changes)
				equal(t, "a reset", c.want(queries...).pull().resets(), step == 0)
				if step == 0 || step == steps-1 {
					w.checkRich(t, draw, c.rows, queries, offsets)
				}
				if step > 0 {
					newClient(t, s, "ann", "g").want(queries...).sees(0, c.rows)
				}
				changes = rows{}
				w.put(draw.row(), changes)
				switch draw.number(8) {
				case 0, 1:
					id := draw.one(slices.Sorted(maps.Keys(w.rows))...)
					delete(w.rows, id)
					changes[id] = ""
				case 2:
					w.permission = draw.permission()
				case 3:
					queries = append(queries[len(queries)-1:], draw.anyQuery(offsets))
				}
			}
			write(t, s, changes)
			// A query by itself is harder, since no other brings the rows that it lacks.
			for range alone {
				queries = []query.Query{draw.anyQuery(false)}
				c.want(queries...).pull()
				w.checkRich(t, draw, c.rows, queries, false)
			}
			w.checkFind(t, s, inTables(draw.query(0), false))
		})
	})
}

// Whatever related rows are written, a client that has not been poked has nothing to pull.
func TestPokesFollowRelatedRows(t *testing.T) {
	draw := newDraw(1, 2)
	permissions := map[string]query.Filter{"u0": {}}
	for i := 1; i < 6; i++ {
		permissions[fmt.Sprint("u", i)] = draw.permission()
	}
	config := richIndexes()
	config.Permission = func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
		return query.Query{Filter: permissions[who.User]}, nil
	}
	inBubble(t, config, func(t *testing.T, s *authority.Server) {
		change := func() {
			row := draw.row()
			write(t, s, rows{idOf(row): []string{"", string(row.Value)}[min(1, draw.number(5))]})
		}
		for range 30 {
			change()
		}
		streams := map[*client]*stream{}
		for i := range racetest.Size(30, 8) {
			c := newClient(t, s, fmt.Sprint("u", max(0, i%10-4)), fmt.Sprint("g", i)).named().want(draw.anyQuery(false))
			streams[c] = c.subscribe("")
		}
		moved, spared := 0, 0
		for step := range racetest.Size(30, 15) {
			change()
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
