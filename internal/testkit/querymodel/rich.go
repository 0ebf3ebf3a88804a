package querymodel

import (
	"encoding/json"
	"strings"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/query"
)

// These generators are for what no source is given: folded fields, arrays, search, related rows in a
// filter or an order, and totals. Their rows have few and plain values, so that all of those meet.

var (
	titles = []string{"red fox", "Red Fox", "the RED rose", "fox, red", "rosé", "STRASSE", "straße", "東京 fox", "京東", "fox fox", ""}
	typed  = []string{"fox", "re", "red ", "red fox", `"red fox"`, `"red f`, "ROSE", "strasse", "東京", "fox-red", "r f", "", `"`, "fox OR x*"}
	labels = []string{`"bug"`, `"Bug"`, `"ui"`, `1`, `null`, `[1]`}
	sums   = strings.Fields(`1 2 3 4 5 6 7 8 9 10 11 12 0.1 -0.5 1e300 9223372036854775807 null "x" "2024-02-29T14:14:15+01:00" "2024-02-29T13:14:15Z"`)
)

// RichObject generates a row's value: small numbers a and b, strings s and t, an array l, and n to add up.
func RichObject() *rapid.Generator[json.RawMessage] {
	return rapid.Custom(func(t *rapid.T) json.RawMessage {
		small, title := []string{"0", "1", "2", "3", "null"}, func() string { return string(must(json.Marshal(pick(t, "title", titles...)))) }
		return []byte(`{"a":` + pick(t, "a", small...) + `,"b":` + pick(t, "b", small...) + `,"n":` + pick(t, "n", sums...) +
			`,"s":` + title() + `,"t":` + pick(t, "t", title(), "null", "["+title()+"]") +
			`,"l":[` + strings.Join(rapid.SliceOfN(rapid.SampledFrom(labels), 0, 3).Draw(t, "labels"), ",") + `]}`)
	})
}

// RichRows generates such rows, in the default table.
func RichRows() *rapid.Generator[[]Row] {
	return rapid.Custom(func(t *rapid.T) (rows []Row) {
		for _, key := range keys[:pick(t, "rows", len(keys), 12, 2)] {
			rows = append(rows, Row{Key: key, Value: RichObject().Draw(t, "value")})
		}
		return rows
	})
}

// RichIndex generates the fields of an index that such queries can use.
func RichIndex() *rapid.Generator[[]string] {
	return rapid.Custom(func(t *rapid.T) []string {
		first := pick(t, "first", query.Each("l"), query.Words("s", "t"), query.Words(), query.Fold("s"), "a", "b", query.Each(query.Fold("l")), query.Words("s"), query.Tuple("b", "a"))
		return append([]string{first}, rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", query.Fold("s")}), 0, 1).Draw(t, "then")...)
	})
}

// A richDraw draws the parts of one query.
type richDraw struct {
	*rapid.T
	collections []string // that relations may name; nil for no relations
}

// condition tests the fields under a prefix, which is empty or a join's name and a dot.
func (t richDraw) condition(prefix string, depth int) query.Query {
	kinds := 7
	if depth > 0 {
		kinds = 12
	}
	switch rapid.IntRange(0, kinds-1).Draw(t.T, "kind") {
	case 0:
		return query.Contains(prefix+"l", rapid.SliceOfN(rapid.SampledFrom([]any{"bug", "ui", 1, nil}), 0, 3).Draw(t.T, "labels")...)
	case 1:
		return query.Search(pick(t.T, "typed", typed...), pick(t.T, "fields", []string{prefix + "s", prefix + "t"}, []string{prefix + "s"})...)
	case 2:
		return pick(t.T, "folded", query.Eq(query.Fold(prefix+"s"), "RED fox"), query.Like(query.Fold(prefix+"s"), "Str%SS_"), query.Gt(query.Fold(prefix+"s"), "Red"))
	case 3:
		return query.Contains(query.Fold(prefix+"l"), "BUG")
	case 4:
		return query.Lt(prefix+pick(t.T, "field", "a", "b"), rapid.IntRange(1, 3).Draw(t.T, "bound"))
	case 5:
		return query.Search(pick(t.T, "typed", typed...))
	case 6:
		return query.All()
	case 7:
		return query.Not(t.condition(prefix, depth-1))
	case 8:
		return query.Or(t.condition(prefix, depth-1), t.condition("", depth-1))
	case 9:
		return query.And(t.condition(prefix, depth-1), t.condition("", depth-1))
	}
	if t.collections == nil {
		return query.Eq(prefix+"a", 1)
	}
	return query.Exists(t.relation(prefix).Select(t.condition("", depth-1)))
}

func (t richDraw) relation(prefix string) query.Relation {
	collection := func() string { return pick(t.T, "collection", t.collections...) }
	switch r := query.On(prefix+"a", collection(), "b"); rapid.IntRange(0, 4).Draw(t.T, "link") {
	case 0:
		return r.Through(query.On("b", collection(), "a").Select(t.condition("", 0)))
	case 1:
		return query.On(query.Tuple(prefix+"a", "b"), collection(), query.Tuple("b", "a"))
	case 2:
		return query.On(query.Fold(prefix+"s"), collection(), query.Fold("t"))
	default:
		return r
	}
}

func (t richDraw) window(q query.Query, fields ...string) query.Query {
	for range pick(t.T, "terms", 1, 0, 2) {
		q = pick(t.T, "direction", q.OrderBy, q.OrderByDesc)(pick(t.T, "field", fields...))
		q = pick(t.T, "nulls", q, q.NullsLast(), q.NullsFirst())
	}
	if rapid.Bool().Draw(t.T, "limited") {
		q = q.Offset(pick(t.T, "offset", 0, 0, 1)).Limit(pick(t.T, "limit", 3, 1, 5))
	}
	return q
}

func (t richDraw) rows() query.Query {
	q := t.condition("", 2)
	if oneIn(t.T, 4, "ranked") {
		q = query.Search(pick(t.T, "typed", typed...), "s", "t").Where(q).Ranked()
	}
	return t.window(q, "a", "b", query.Fold("s"))
}

// RichQuery generates a valid query on such rows that one row alone can be tested by.
func RichQuery() *rapid.Generator[query.Query] {
	return rapid.Custom(func(t *rapid.T) query.Query {
		q := richDraw{T: t}.rows()
		if oneIn(t, 3, "cursor") {
			at := query.Position{Key: pick(t, "key", keys...), Before: rapid.Bool().Draw(t, "inclusive")}
			for range q.Order {
				at.Values = append(at.Values, must(query.ValueOf(pick[any](t, "value", 1, 2, nil, "red fox"))))
			}
			q.Start = &at
		}
		return q
	})
}

// RichRelatedQuery generates a valid query with related rows, of its own collection and the named ones.
func RichRelatedQuery(collections ...string) *rapid.Generator[query.Query] {
	return rapid.Custom(func(rt *rapid.T) query.Query {
		t := richDraw{rt, append([]string{""}, collections...)}
		switch rapid.IntRange(0, 3).Draw(rt, "shape") {
		case 0:
			return t.window(t.condition("", 1).Where(query.Exists(t.relation("").Select(t.condition("", 1)))), "a", "b")
		case 1:
			return t.window(t.condition("", 2), "a", "b").Include("r", t.relation("").Select(t.rows()))
		}
		q := t.condition("r.", 2)
		if oneIn(rt, 6, "whole row") {
			q = pick(rt, "test", query.IsNull("r"), query.Not(query.IsNull("r")), query.Search("fox", "r"))
		}
		q = pick(rt, "join", q.Join, q.LeftJoin)("r", t.relation("").Select(t.rows()))
		return t.window(q, "r.a", "a", query.Fold("r.s"))
	})
}

// GroupedQuery generates a valid query with totals.
func GroupedQuery(collections ...string) *rapid.Generator[query.Query] {
	return rapid.Custom(func(rt *rapid.T) query.Query {
		t := richDraw{rt, append([]string{""}, collections...)}
		q := pick(rt, "filter", query.All(), t.condition("", 1))
		q = q.GroupBy(pick(rt, "by", []string{"a"}, nil, []string{query.Fold("s")}, []string{"b", "a"}, []string{"n"})...)
		return t.window(q.Count("rows").Sum("sum", "n").Avg("avg", "n").Min("min", "n").Max("max", "n"), "rows", "sum", "max")
	})
}
