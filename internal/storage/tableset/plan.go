package tableset

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// mostSeeks bounds the combinations of listed values that a plan seeks one by one. The values of
// one field alone may be more.
const mostSeeks = 4096

// A plan says how one index serves a filter and an order. The zero value reads the index by key.
type plan struct {
	index  Index
	listed [][]query.Value // for its first fields, the values that the filter lists
	keys   []string        // if not nil, the only keys that the filter allows, in order

	narrowing int // a guess at how few rows it reads: the higher, the fewer
	ordered   int // how many fields after the listed ones begin the order
}

// rest returns the fields of the index that follow the listed ones.
func (p plan) rest() []query.Path { return p.index.Fields[len(p.listed):] }

// choose returns the best plan. Without statistics it supposes that listed values
// select fewer rows than a range, and that any seek beats an order.
func choose(indexes []Index, table string, filter predicate.Node, order []query.Sort) (best plan) {
	if keys, listed := filter.Values(nil).Points(); listed {
		best.keys, best.narrowing = make([]string, len(keys)), 1
		for i, key := range keys {
			best.keys[i] = key.String()
		}
		slices.Sort(best.keys)
		return best
	}
	for _, ix := range indexes {
		if !ix.serves(table) {
			continue
		}
		if p := planFor(ix, filter, order); slices.Compare(p.merit(), best.merit()) > 0 {
			best = p
		}
	}
	return best
}

func (p plan) merit() []int { return []int{p.narrowing, p.ordered, -len(p.index.Fields)} }

func planFor(ix Index, filter predicate.Node, order []query.Sort) plan {
	p, seeks := plan{index: ix}, 1
	for _, field := range ix.Fields {
		set := filter.Values(field)
		values, listed := set.Points()
		switch {
		case listed:
			p.narrowing += 2
		case narrows(set):
			p.narrowing++
		}
		// Several values of the field that begins the order are walked in that order instead.
		walked := len(values) > 1 && len(order) > 0 && slices.Equal(field, order[0].Field)
		if !listed || walked || seeks > 1 && seeks*len(values) > max(seeks, mostSeeks) {
			break
		}
		p.listed = append(p.listed, values)
		seeks *= len(values)
	}
	rest := p.rest()
	for p.ordered < min(len(rest), len(order)) && slices.Equal(rest[p.ordered], order[p.ordered].Field) {
		p.ordered++
	}
	return p
}

// narrows reports whether a set is worth a seek. Those of "not equal" and of a pattern with no
// prefix are not: they hold nearly every row.
func narrows(set predicate.Set) bool {
	notNull := predicate.Between(predicate.After(query.Value{}), predicate.End())
	set = set.Intersect(notNull)
	if len(set) == 0 {
		return true
	}
	hull := predicate.Span{Lo: set[0].Lo, Hi: set[len(set)-1].Hi}
	return hull != notNull[0] && hull != predicate.OfKind(query.String)
}

// enforces reports whether p finds only rows for which n, a part of its filter, holds.
func (p plan) enforces(n predicate.Node) bool {
	if n.Op != predicate.In {
		return false
	}
	if n.Field == nil {
		return p.keys != nil
	}
	i := slices.IndexFunc(p.index.Fields, func(field query.Path) bool { return slices.Equal(field, n.Field) })
	return i >= 0 && i <= len(p.listed)
}

const mostBranches = 32

// branches returns the operands of an OR in the filter, if an index narrows each of them down.
func branches(indexes []Index, table string, filter predicate.Node) []predicate.Node {
	scans := func(branch predicate.Node) bool { return choose(indexes, table, branch, nil).narrowing == 0 }
	for _, n := range filter.Operands(predicate.And) {
		if n.Op == predicate.Or && len(n.Of) <= mostBranches && !slices.ContainsFunc(n.Of, scans) {
			return n.Of
		}
	}
	return nil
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
