package differential_test

import (
	"slices"

	"github.com/claimcache/claimcache/query"
)

func on(local, foreign string, q query.Query) query.Relation {
	return query.On(local, "", foreign).Select(q)
}

// sharedShapes are the fixed queries that @tanstack/db has too, in groups that are listed together.
func sharedShapes() [][]query.Query {
	all, t, u := query.All().From("s"), query.All().From("t"), query.All().From("u")
	return [][]query.Query{{
		query.Or(query.Eq("a", 1), query.Eq("b", "b"), query.IsNull("c")).From("s"),
		query.And(query.Gte("a", 1), query.Not(query.Like("b", "a%"))).From("t"),
		query.Not(query.Or(query.In("a", 1, 10), query.Lt("o.a", 2), query.ByKey("a"))).From("u"),
	}, {
		all.OrderBy("a").Limit(2),
		t.OrderByDesc("b").OrderBy("a").Limit(3),
		u.OrderBy("o.a").Offset(1).Limit(2),
	}, {
		all.OrderBy("b").Limit(3).Include("r", on("c", "c", t.OrderBy("a").Limit(1))),
		u.Include("r", on("a", "a", all.OrderByDesc("b").Limit(2).Include("r", on("c", "c", t.OrderBy("b").Offset(1).Limit(1))))),
	}, {
		all.OrderBy("b").Limit(4).Join("r", on("a", "a", query.Lte("b", "ab").From("t").OrderByDesc("b"))),
		t.LeftJoin("r", on("a", "o.a", u)).Include("s", on("b", "b", query.Eq("c", true).From("t"))),
	}, {
		query.Not(query.IsNull("c")).Where(query.Gte("a", 1)).From("t").GroupBy("c").Count("n").Sum("sum", "a").Avg("avg", "a").Min("min", "a").Max("max", "a").OrderBy("c"),
		u.OrderBy("a").NullsLast().Limit(3),
		all.OrderByDesc("b").NullsFirst().Limit(2),
	}}
}

// ownShapes are those that it lacks: cursors, mixed types, and windows and relations inside a join.
func ownShapes() []query.Query {
	t, u := query.All().From("t"), query.All().From("u")
	after := query.Position{Values: []query.Value{{}}, Key: "2"}
	return []query.Query{
		t.OrderBy("a").After(after.Cursor()).Limit(2),
		query.Not(query.In[any]("a", "1", true, 2)).From("u").OrderByDesc("a").Limit(2),
		query.All().From("s").Offset(1).Limit(3).Join("r", on("c", "c", t.OrderBy("a").Limit(2).LeftJoin("r", on("a", "a", u.Limit(1))))),
	}
}

// script takes queries through writes that move rows into and out of them, and then drops them.
func script(queries []query.Query, permits bool) []operation {
	each := func(writes ...write) (op operation) {
		for i, table := range tables() {
			for _, w := range writes {
				if w.Table = table; i == 0 || w.Key != "10" { // so that the tables differ
					op.Write = append(op.Write, w)
				}
			}
		}
		return op
	}
	operations := []operation{each(
		write{Key: "1", Value: `{"a":1,"b":"a","c":true,"o":{"a":2}}`},
		write{Key: "2", Value: `{"a":2,"b":"b","c":true,"o":{"a":2}}`},
		write{Key: "3", Value: `{"a":null,"b":"ab","c":false,"o":{"a":1}}`},
		write{Key: "10", Value: `{"a":2,"b":"B","c":false}`},
		write{Key: "a", Value: `{"a":10,"c":true,"o":{"a":null}}`},
		write{Key: "é", Value: `{"a":2,"b":"ab","o":{"a":10}}`},
	)}
	for _, q := range queries {
		operations = append(operations, operation{Add: &q})
	}
	operations = append(operations,
		each(write{Key: "1", Field: "a", Value: "2"}, write{Key: "a/b", Value: `{"b":"b","c":true}`}),
		each(write{Key: "3"}, write{Key: "2", Field: "b", Value: "null"}),
	)
	if permits {
		operations = append(operations,
			operation{Permit: &permit{"t", query.Not(query.Eq("a", 2)).Filter}},
			operation{Permit: &permit{"s", query.Eq("c", false).Filter}},
			each(write{Key: "1", Value: `{"a":1,"b":"a","c":false}`}),
			operation{Permit: &permit{Table: "t"}},
		)
	}
	return append(operations, operation{Drop: new(0)}, each(write{Key: "a/b"}, write{Key: "é", Field: "c", Value: "false"}))
}

func (g grammar) fixed(setups ...setup) (histories []history) {
	groups := sharedShapes()
	if !g.shared {
		groups = append(groups, ownShapes())
	}
	for _, queries := range groups {
		histories = append(histories, history{script(queries, !g.shared), slices.Clone(setups)}.plain())
	}
	return histories
}
