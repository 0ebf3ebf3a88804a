package sqlgen

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A plan says how an index serves a query. The zero value scans the index on keys.
type plan struct {
	fields  []query.Path    // of the index; a nil path is the key
	listed  [][]query.Value // for its first fields, the values that the filter lists
	span    *predicate.Span // the filter's bounds on the field after those, if any
	ordered int             // how many fields after those begin the order
}

// choose returns the best plan. Without statistics it supposes that listed values
// select fewer rows than a range, and that any seek beats an order.
func choose(indexes []Index, filter predicate.Node, order []query.Sort) (best plan) {
	if keys, ok := filter.Values(nil).Points(); ok && keys != nil {
		return plan{fields: []query.Path{nil}, listed: [][]query.Value{keys}}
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
	if p.span != nil {
		seeks++
	}
	return []int{seeks, p.ordered, -len(p.fields)}
}

func (p plan) seeks() bool { return p.listed != nil || p.span != nil }

func planFor(ix Index, filter predicate.Node, order []query.Sort) plan {
	p := plan{fields: ix.Fields}
	for _, field := range ix.Fields {
		set := filter.Values(field)
		values, ok := set.Points()
		if nullable := set.Contains(query.Value{}); !ok || len(values) == 0 || nullable && len(values) > 1 {
			if !nullable && len(set) > 0 && narrows(hull(set)) {
				p.span = new(hull(set))
			}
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

// narrows reports whether a span is worth a seek. Those of "not equal" and of a
// pattern with no prefix are not: they hold nearly every row.
func narrows(span predicate.Span) bool {
	return span != notNull()[0] && span != predicate.OfKind(query.String)
}

const maxAlternatives = 32

// alternatives returns one seek for each branch of an OR in the filter, which together find every row that
// the filter selects. It returns nil if best is a seek already, or if no OR has a seek for each branch.
func alternatives(indexes []Index, filter predicate.Node, best plan) []plan {
	if best.seeks() {
		return nil
	}
	for _, n := range filter.Operands(predicate.And) {
		var plans []plan
		for _, branch := range branches(n) {
			plans = append(plans, choose(indexes, branch, nil))
		}
		if plans != nil && !slices.ContainsFunc(plans, func(p plan) bool { return !p.seeks() }) {
			return plans
		}
	}
	return nil
}

// branches returns the operands of a short OR. A test for null becomes a branch of its own, because no list
// or range finds null.
func branches(n predicate.Node) (list []predicate.Node) {
	for _, branch := range n.Operands(predicate.Or) {
		if branch.Op == predicate.In && branch.Set.Contains(query.Value{}) {
			null := branch
			null.Set = predicate.Set{predicate.Point(query.Value{})}
			list = append(list, null)
			branch.Set = branch.Set.Intersect(notNull())
			if branch.Set == nil {
				continue
			}
		}
		list = append(list, branch)
	}
	if len(list) < 2 || len(list) > maxAlternatives {
		return nil
	}
	return list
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
