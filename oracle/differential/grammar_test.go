package differential_test

import (
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/query"
)

// A grammar draws from pools so small that rows tie, relate, and enter and leave queries all
// the time. Unless it is shared, it mixes in the odd values and filters of package querymodel.
type grammar struct {
	shared bool // only what means the same to @tanstack/db
}

func pick[T any](t *rapid.T, label string, pool ...T) T {
	return rapid.SampledFrom(pool).Draw(t, label)
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

// some draws several lists as one, since a minimum length would keep it from shrinking.
func some[T any](t *rapid.T, label string, lists, most int, draw func(*rapid.T) T) (all []T) {
	for range lists {
		all = append(all, rapid.SliceOfN(rapid.Custom(draw), 0, most).Draw(t, label)...)
	}
	return all
}

func (g grammar) odd(t *rapid.T) bool { return !g.shared && oneIn(t, 6, "odd") }

func (g grammar) histories(setups func(*rapid.T) []setup) *rapid.Generator[history] {
	return rapid.Custom(func(t *rapid.T) history {
		operations := slices.Concat(
			[]operation{{Write: some(t, "rows", 8, 10, g.put)}, g.add(t)},
			some(t, "queries", 1, 3, g.add),
			some(t, "operations", 2, 8, g.operation),
		)
		return history{operations, setups(t)}.plain()
	})
}

func anySetup(t *rapid.T) setup {
	return setup{
		Batch: pick(t, "batch", 0, 0, 2, 5), Split: oneIn(t, 4, "split"), Narrow: oneIn(t, 4, "narrow"),
		Indexes: oneIn(t, 2, "indexes"), Reopen: oneIn(t, 6, "reopen"),
	}
}

func (g grammar) operation(t *rapid.T) operation {
	switch kind := pick(t, "operation", "write", "permit", "write", "write", "add", "drop", "write"); {
	case kind == "add":
		return g.add(t)
	case kind == "drop":
		return operation{Drop: new(rapid.IntRange(0, 3).Draw(t, "drop"))}
	case kind == "permit" && !g.shared:
		p := permit{Table: anyTable(t)}
		if !oneIn(t, 4, "everything") {
			p.Filter = g.filter(t, 1).Filter
		}
		return operation{Permit: &p}
	default:
		return operation{Write: rapid.SliceOfN(rapid.Custom(g.write), 1, 6).Draw(t, "writes")}
	}
}

func (g grammar) add(t *rapid.T) operation {
	return operation{Add: new(g.query(t, pick(t, "depth", 0, 1, 1, 2, 3), true))}
}

func anyTable(t *rapid.T) string { return pick(t, "table", tables()...) }
func anyField(t *rapid.T) string { return pick(t, "field", "a", "b", "c", "o.a") }

func anyKey(t *rapid.T) string {
	keys := strings.Fields("1 2 3 10 a B é a/b")
	return keys[rapid.IntRange(0, 255).Draw(t, "key")%len(keys)] // more evenly than a sample
}

// scalar draws JSON that is not null. Each field keeps to one type.
func scalar(t *rapid.T, field string) string {
	switch field {
	case "b":
		return pick(t, "string", `"a"`, `"ab"`, `"B"`, `"b"`)
	case "c":
		return pick(t, "bool", "true", "false")
	default:
		return pick(t, "number", "1", "2", "10", "-0.5")
	}
}

func scalarOrNull(t *rapid.T, field string) string {
	if oneIn(t, 7, "null") {
		return "null"
	}
	return scalar(t, field)
}

func (g grammar) put(t *rapid.T) write {
	w := write{Table: anyTable(t), Key: anyKey(t)}
	if g.odd(t) {
		w.Value = string(querymodel.Object().Draw(t, "object"))
		return w
	}
	var members []string
	for _, field := range []string{"a", "b", "c"} {
		if !oneIn(t, 10, "missing") {
			members = append(members, `"`+field+`":`+scalarOrNull(t, field))
		}
	}
	if !oneIn(t, 4, "flat") {
		members = append(members, `"o":{"a":`+scalarOrNull(t, "o.a")+"}")
	}
	w.Value = "{" + strings.Join(members, ",") + "}"
	return w
}

func (g grammar) write(t *rapid.T) write {
	switch pick(t, "write", "put", "patch", "delete") {
	case "put":
		return g.put(t)
	case "patch":
		field := pick(t, "field", "a", "b", "c")
		return write{Table: anyTable(t), Key: anyKey(t), Field: field, Value: scalarOrNull(t, field)}
	default:
		return write{Table: anyTable(t), Key: anyKey(t)}
	}
}

func operand(t *rapid.T, field string) query.Value {
	value, err := query.ParseValue([]byte(scalar(t, field)))
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func (g grammar) filter(t *rapid.T, depth int) query.Query {
	if g.odd(t) {
		return query.Query{Filter: querymodel.Filter().Draw(t, "filter")}
	}
	if depth > 0 {
		switch pick(t, "combination", "leaf", "or", "not", "or", "and") {
		case "or":
			return query.Or(g.branches(t, depth-1)...)
		case "and":
			return query.And(g.branches(t, depth-1)...)
		case "not":
			return query.Not(g.filter(t, depth-1))
		}
	}
	switch field := anyField(t); pick(t, "test", "compare", "in", "compare", "null", "like", "key") {
	case "in":
		return query.In(field, operand(t, field), operand(t, field))
	case "null":
		return query.IsNull(field)
	case "like":
		return query.Like("b", pick(t, "pattern", "a%", "%b", "_", "a_"))
	case "key":
		return query.ByKey(anyKey(t), anyKey(t), anyKey(t))
	default:
		return pick(t, "comparison", query.Eq, query.Gte, query.Lte, query.Lt, query.Gt)(field, operand(t, field))
	}
}

func (g grammar) branches(t *rapid.T, depth int) (branches []query.Query) {
	for range pick(t, "branches", 2, 2, 3) {
		branches = append(branches, g.filter(t, depth))
	}
	return branches
}

// rows draws a query with no window and no relations.
func (g grammar) rows(t *rapid.T) (q query.Query) {
	if oneIn(t, 2, "filtered") {
		q = g.filter(t, pick(t, "depth", 1, 2))
	}
	for range pick(t, "terms", 1, 0, 1, 2) {
		q = pick(t, "direction", q.OrderBy, q.OrderByDesc)(anyField(t))
	}
	return q.From(anyTable(t))
}

func (g grammar) query(t *rapid.T, depth int, root bool) query.Query {
	q := g.rows(t)
	if oneIn(t, 2, "limited") {
		q = q.Limit(pick(t, "limit", 1, 2, 3, 5))
	}
	if oneIn(t, 6, "offset") {
		q = q.Offset(pick(t, "offset", 1, 2))
	}
	if root && g.odd(t) {
		w := g.put(t)
		q.Start = new(querymodel.Position(querymodel.Row{Key: w.Key, Value: []byte(w.Value)}, q.Order))
	}
	for _, as := range []string{"r", "s"}[:min(depth, pick(t, "relations", 1, 1, 2))] {
		fields := pick(t, "on", [2]string{"c", "c"}, [2]string{"a", "a"}, [2]string{"b", "b"}, [2]string{"o.a", "a"}, [2]string{"a", "o.a"})
		on := query.On(fields[0], "", fields[1])
		if oneIn(t, 2, "include") || g.shared && !root {
			child := g.query(t, depth-1, false)
			if oneIn(t, 2, "first only") { // since few rows are related to any one
				child = child.Limit(1)
			}
			q = q.Include(as, on.Select(child))
		} else if join := pick(t, "join", q.Join, q.LeftJoin); g.shared {
			q = join(as, on.Select(g.rows(t)))
		} else {
			q = join(as, on.Select(g.query(t, min(depth-1, 1), false)))
		}
	}
	return q
}
