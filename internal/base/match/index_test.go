package match_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

func TestIndexYieldsFewCandidates(t *testing.T) {
	for name, filter := range map[string]func(n int) query.Query{
		"equal":             func(n int) query.Query { return query.Eq("n", n) },
		"listed":            func(n int) query.Query { return query.In("n", n, -n-1) },
		"by key":            func(n int) query.Query { return query.ByKey(fmt.Sprint(n)) },
		"beside a constant": func(n int) query.Query { return query.And(query.Eq("done", false), query.Eq("n", n), query.Gt("z", 0)) },
	} {
		var x match.Index[int]
		for n := range 1000 {
			x.Add(n, "", match.Compile(filter(n).Filter))
		}
		selecting := slices.Collect(x.Selecting("", &match.Row{Key: "7", Value: []byte(`{"done":false,"n":7,"z":1}`)}))
		covering := slices.Collect(x.Covering("", match.Compile(filter(7).Filter)))
		for _, found := range [][]int{selecting, covering} {
			if len(found) > 2 || !slices.Contains(found, 7) {
				t.Errorf("%s: the candidates are %v", name, found)
			}
		}
	}
}

// smallFilter draws from so few fields and values that filters often imply each other.
func smallFilter(t *rapid.T, depth int) query.Query {
	field, value := rapid.SampledFrom([]string{"a", "a.b", "b"}).Draw(t, "field"), rapid.IntRange(0, 2)
	tests := []query.Query{
		query.All(), query.Eq(field, value.Draw(t, "v")), query.In(field, value.Draw(t, "v"), value.Draw(t, "w")),
		query.Gte(field, value.Draw(t, "v")), query.IsNull(field), query.ByKey(fmt.Sprint(value.Draw(t, "key"))),
	}
	if depth > 0 {
		a, b := smallFilter(t, depth-1), smallFilter(t, depth-1)
		tests = append(tests, query.And(a, b), query.And(a, b), query.Or(a, b), query.Not(a))
	}
	return rapid.SampledFrom(tests).Draw(t, "test")
}

func TestIndexMissesNoFilter(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var x match.Index[int]
		filters, tables := make([]match.Matcher, 20), []string{"", "t", "u"}
		for id := range filters {
			filters[id] = match.Compile(smallFilter(t, 2).Filter)
			x.Add(id, tables[id%3], filters[id])
		}
		emptied := x.Copy()
		for id, m := range filters {
			emptied.Remove(id, tables[id%3], m)
		}
		value := rapid.SampledFrom([]string{"0", "1.0", "2", "null", `{"b":1}`})
		row := &match.Row{Key: "1", Value: fmt.Appendf(nil, `{"a":%s,"b":%s}`, value.Draw(t, "a"), value.Draw(t, "b"))}
		for id, m := range filters {
			table := tables[id%3]
			if m.Matches(row) && !slices.Contains(slices.Collect(x.Selecting(table, row)), id) {
				t.Fatalf("filter %d selects the row, and is no candidate", id)
			}
			if left := slices.Collect(emptied.Selecting(table, row)); len(left) > 0 {
				t.Fatalf("%v are left after their removal", left)
			}
			for _, narrow := range filters {
				if narrow.Matches(row) && narrow.Implies(m) && !slices.Contains(slices.Collect(x.Covering(table, narrow)), id) {
					t.Fatalf("filter %d covers another, and is no candidate", id)
				}
			}
		}
	})
}
