package authority_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

// A world is what the server should hold. Each row has its wire key in the field _id, so
// the rows of a model's result can be read off it.
type world struct {
	rows       map[string]querymodel.Row
	permission query.Filter
}

func (w *world) put(row querymodel.Row, changes rows) {
	id := idOf(row)
	row.Value = []byte(strings.Replace(fmt.Sprintf(`{"_id":%s,%s`, marshal(id), row.Value[1:]), ",}", "}", 1))
	w.rows[id], changes[id] = row, string(row.Value)
}

func idOf(row querymodel.Row) string { return wire.JoinKey(row.Table, row.Key) }

// visible returns the rows that the permission allows, in order. Its own tests see every row.
func (w *world) visible() (visible []querymodel.Row) {
	all, tables := slices.Collect(maps.Values(w.rows)), map[string]bool{}
	for _, row := range all {
		tables[row.Table] = true
	}
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		visible = append(visible, querymodel.Find(all, query.Query{Table: table, Filter: w.permission})...)
	}
	return visible
}

func (w *world) answer(queries []query.Query) rows {
	visible := w.visible()
	want := rows{}
	var collect func(gjson.Result)
	collect = func(value gjson.Result) {
		if id := value.Get("_id"); value.IsObject() && id.Exists() {
			want[id.Str] = string(w.rows[id.Str].Value)
		}
		if value.IsObject() || value.IsArray() {
			value.ForEach(func(_, member gjson.Result) bool { collect(member); return true })
		}
	}
	for _, q := range queries {
		for _, result := range querymodel.Find(visible, q) {
			collect(gjson.ParseBytes(result.Value))
		}
	}
	return want
}

// anyQuery adds shapes that often have rows to those of the model, which often have none.
func anyQuery() *rapid.Generator[query.Query] {
	field := rapid.SampledFrom([]string{"a", "b", "c"})
	window := rapid.Custom(func(t *rapid.T) query.Query {
		return query.All().OrderBy(field.Draw(t, "order")).Offset(rapid.IntRange(0, 1).Draw(t, "skip")).Limit(rapid.IntRange(1, 4).Draw(t, "take"))
	})
	related := rapid.Custom(func(t *rapid.T) query.Query {
		link := rapid.SampledFrom([]func(query.Query, string, query.Relation) query.Query{query.Query.Join, query.Query.Include, query.Query.LeftJoin})
		q := window.Draw(t, "parent")
		for _, as := range []string{"r", "s"}[:rapid.IntRange(1, 2).Draw(t, "relations")] {
			q = link.Draw(t, "link")(q, as, query.On(field.Draw(t, "local"), "", field.Draw(t, "foreign")).Select(window.Draw(t, "child")))
		}
		return q
	})
	filter := rapid.Map(querymodel.Filter(), func(f query.Filter) query.Query { return query.Query{Filter: f} })
	return rapid.OneOf(related, filter, window, querymodel.Query(), querymodel.RelatedQuery())
}

func TestPullsAgreeWithTheModel(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		if p.driver == "pgx" {
			if racetest.Short() {
				t.Skip("a short run compares only SQLite with the model")
			}
			p.store = postgres.Store(p.source + "&synchronous_commit=off")
		}
		s := p.open(t, authority.Config{Indexes: map[string][]string{"": {"a", "c", "o.a"}}})
		w := &world{rows: map[string]querymodel.Row{}}
		s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.Query{Filter: w.permission}, nil
		})
		operations := map[string]int{}
		seeded.Check(t, func(t *rapid.T) {
			changes := rows{}
			for id := range w.rows {
				changes[id] = ""
			}
			*w = world{rows: map[string]querymodel.Row{}}
			for _, row := range querymodel.Rows().Draw(t, "rows") {
				w.put(row, changes)
			}
			write(t, s, changes)
			queries := rapid.SliceOfN(anyQuery(), 1, 3).Draw(t, "queries")
			clients := []*client{newClient(t, s, "ann", "g")}
			for step := range scaled(8) {
				for range min(step, rapid.IntRange(1, 3).Draw(t, "actions")) {
					queries = w.act(t, s, queries)
				}
				c := rapid.SampledFrom(clients).Draw(t, "cookie").fork()
				r := c.want(queries...).sees(0, w.answer(queries))
				equal(t, "a reset", r.resets(), step == 0)
				for _, op := range r.Patch {
					operations[op.Op]++
				}
				clients = append([]*client{c}, clients[:step]...)
			}
			w.checkFind(t, s, querymodel.Query().Draw(t, "find"))
		})
		t.Log(operations)
		equal(t, "the histories had deletes to send", operations[wire.OpDel] > 0, true)
	})
}

func scaled(n int) int {
	if racetest.Short() {
		return min(n, 3)
	}
	return n
}

func (w *world) act(t *rapid.T, s *authority.Server, queries []query.Query) []query.Query {
	changes := rows{}
	switch rapid.SampledFrom([]string{"put", "delete", "put", "add", "drop", "permit"}).Draw(t, "action") {
	case "put":
		for _, row := range rapid.SliceOfN(querymodel.AnyRow(), 1, 3).Draw(t, "put") {
			w.put(row, changes)
		}
	case "delete":
		id := rapid.SampledFrom(append(slices.Sorted(maps.Keys(w.rows)), "absent")).Draw(t, "delete")
		delete(w.rows, id)
		changes[id] = ""
	case "add":
		queries = append(queries, anyQuery().Draw(t, "query"))
	case "drop":
		queries = queries[min(1, len(queries)):]
	case "permit":
		w.permission = rapid.OneOf(querymodel.Filter(), rapid.Just(query.Filter{})).Draw(t, "permission")
	}
	write(t, s, changes)
	return queries
}

func (w *world) checkFind(t *rapid.T, s *authority.Server, q query.Query) {
	var got []json.RawMessage
	check(t, s.Read(t.Context(), func(r authority.Reader) error { return r.Find(t.Context(), q, &got) }))
	want := querymodel.Find(slices.Collect(maps.Values(w.rows)), q)
	if !slices.EqualFunc(got, want, func(text json.RawMessage, row querymodel.Row) bool { return string(text) == string(row.Value) }) {
		t.Fatalf("Find gave %s, want %v", got, want)
	}
}
