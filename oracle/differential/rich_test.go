package differential_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

// richPut gives a row an array l and a text w, beside its usual fields.
func richPut(t *rapid.T) write {
	w := grammar{shared: true}.put(t)
	members := `{"l":` + pick(t, "array", `[1]`, `[1,2]`, `["1",10]`, `[]`, `2`) + `,"w":` + pick(t, "text", `"Red fox"`, `"réd"`, `"fox, red"`, `"foxes"`, `null`)
	if w.Value != "{}" {
		members += ","
	}
	w.Value = members + w.Value[1:]
	return w
}

func richRelation(t *rapid.T, depth int) query.Relation {
	field := pick(t, "on", "a", "c", query.Fold("b"), query.Tuple("a", "c"))
	r := on(field, field, richFilter(t, depth).From(anyTable(t)))
	if oneIn(t, 3, "through") {
		r = r.Through(query.OnTable(field, anyTable(t), field))
	}
	return r
}

func richFilter(t *rapid.T, depth int) query.Query {
	kinds := []string{"all", "contains", "search", "fold", "plain", "exists", "not", "or"}
	if depth == 0 {
		kinds = kinds[:5]
	}
	switch pick(t, "filter", kinds...) {
	case "contains":
		return query.Contains("l", operand(t, "a"), operand(t, "a"))
	case "search":
		return query.Search(pick(t, "typed", "red", "FOX", "fox ", `"red f`), "w")
	case "fold":
		return pick(t, "comparison", query.Eq, query.Gt)(query.Fold("b"), operand(t, "b"))
	case "plain":
		return grammar{shared: true}.filter(t, 0)
	case "exists":
		return query.Exists(richRelation(t, depth-1))
	case "not":
		return query.Not(richFilter(t, depth-1))
	case "or":
		return query.Or(richFilter(t, depth-1), richFilter(t, depth-1))
	default:
		return query.All()
	}
}

func richAdd(t *rapid.T) operation {
	q := richFilter(t, 2).From(anyTable(t))
	switch pick(t, "shape", "rows", "totals", "ranked", "joined") {
	case "totals":
		q = q.GroupBy(pick(t, "by", "c", query.Fold("b"))).Count("n").Sum("sum", "a").Max("max", "w").OrderByDesc("n")
	case "ranked":
		q = q.Where(query.Search("fox", "w")).Ranked()
	case "joined":
		q = q.Join("r", on("c", "c", query.All().From(anyTable(t)))).OrderBy(query.Fold("r.b"))
	default:
		q = q.OrderBy(pick(t, "order", "a", query.Fold("b"))).NullsLast()
	}
	return operation{Add: new(q.Limit(pick(t, "limit", 2, 3, 50)))}
}

func richOperation(t *rapid.T) operation {
	if oneIn(t, 2, "puts") {
		return operation{Write: rapid.SliceOfN(rapid.Custom(richPut), 1, 6).Draw(t, "writes")}
	}
	return grammar{}.operation(t)
}

func richHistory(t *rapid.T) history {
	first := []operation{{Write: some(t, "rows", 8, 10, richPut)}, richAdd(t), richAdd(t)}
	return history{slices.Concat(first, some(t, "queries", 1, 2, richAdd), some(t, "operations", 2, 6, richOperation)), oneSetup(t)}.plain()
}

// TestRichQueries has arrays, case, search, related rows in filters and orders, and totals.
func TestRichQueries(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const changes = "a write changes an answer"
	s, related := query.All().From("s"), query.Exists(on("a", "a", query.Eq("c", false).From("t")))
	shapes := []query.Query{s.Where(related), s.Where(query.Not(related)).GroupBy("c").Count("n"), s.OrderBy(query.Fold("b")).Limit(3)}
	campaign.Run(t, campaign.Property[history]{
		Name: "differential.rich", Seed: 5, Runs: 4,
		Fixed:    []history{history{script(shapes, true), []setup{{Indexes: true}}}.plain()},
		Generate: rapid.Custom(richHistory),
		Reach:    campaign.Reach{Fixed: 1, States: []campaign.State{{Name: changes, Min: 2}}},
		Check: func(t *campaign.T, h history) error {
			r := referenceOf(h)
			for i, op := range h.Operations {
				for number, results := range r.states[i].results {
					if op.Write != nil && !slices.Equal(results, r.states[i+1].results[number]) {
						t.Visit(changes)
					}
				}
			}
			_, err := play(t, h, h.Setups[0], sqliteStore(t), r.judge)
			return err
		},
	})
}
