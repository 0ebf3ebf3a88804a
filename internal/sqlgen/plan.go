package sqlgen

import (
	"slices"

	"github.com/claimcache/claimcache/internal/predicate"
	"github.com/claimcache/claimcache/query"
)

// A plan says how an index serves a query.
type plan struct {
	index   Index           // without fields for the index on keys
	listed  [][]query.Value // for its first fields, the values that the filter lists
	ranged  bool            // the filter bounds the field after those
	ordered int             // how many fields after those begin the order
}

// choose returns the best plan. Without statistics it supposes that listed values
// select fewer rows than a range, and that any seek beats an order.
func choose(indexes []Index, filter predicate.Node, order []query.Sort) plan {
	var best plan
	if len(indexes) == 0 {
		return best
	}
	if _, ok := filter.Values(nil).Points(); ok {
		return best
	}
	for _, ix := range indexes {
		if p := planFor(ix, filter, order); slices.Compare(p.merit(), best.merit()) > 0 {
			best = p
		}
	}
	return best
}

func (p plan) merit() []int {
	seeks := 2 * len(p.listed)
	if p.ranged {
		seeks++
	}
	return []int{seeks, p.ordered, -len(p.index.Fields)}
}

func planFor(ix Index, filter predicate.Node, order []query.Sort) plan {
	p := plan{index: ix}
	for _, field := range ix.Fields {
		set := filter.Values(field)
		values, ok := set.Points()
		if nullable := set.Contains(query.Value{}); !ok || len(values) == 0 || nullable && len(values) > 1 {
			p.ranged = !nullable && len(set) > 0 && hull(set) != notNull()[0]
			break
		}
		p.listed = append(p.listed, values)
	}
	rest := ix.Fields[len(p.listed):]
	for p.ordered < min(len(rest), len(order)) && slices.Equal(rest[p.ordered], order[p.ordered].Field) {
		p.ordered++
	}
	return p
}

// hull returns the smallest span that covers a set, which is not empty.
func hull(set predicate.Set) predicate.Span {
	return predicate.Span{Lo: set[0].Lo, Hi: set[len(set)-1].Hi}
}

// unpinned drops the terms of an order whose fields the filter pins to one value,
// and their values from the cursor.
func unpinned(filter predicate.Node, q query.Query) (order []query.Sort, start *query.Position) {
	if q.Start != nil {
		start = &query.Position{Key: q.Start.Key}
	}
	for i, term := range q.Order {
		set := filter.Values(term.Field)
		if len(set) == 1 && set[0].IsPoint() && (start == nil || set.Contains(q.Start.Values[i])) {
			continue
		}
		order = append(order, term)
		if start != nil {
			start.Values = append(start.Values, q.Start.Values[i])
		}
	}
	return order, start
}
