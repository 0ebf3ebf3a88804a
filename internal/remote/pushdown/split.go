package pushdown

import (
	"slices"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// maxWhere is the longest where of a plan without its window. Electric parses at most 65,536
// bytes, and the rest is room for what a window adds.
const maxWhere = 56 << 10

// Plans is [New] for a query of any length. The rows of the plans together include its answer.
func Plans(schema *pg.Schema, q query.Query, guess bool) []*Plan {
	p := New(schema, q, guess)
	if r := p.whole(); r == nil || len(r.Where) <= maxWhere || weight(q.Filter) == 0 {
		return []*Plan{p}
	}
	parts, widened := split(q.Filter)
	if widened {
		q.Take, q.Skip = nil, 0 // other rows would use up the limit
	}
	var plans []*Plan
	for _, part := range parts {
		q.Filter = part
		plans = append(plans, Plans(schema, q, guess)...)
	}
	return plans
}

// split returns shorter filters that together select the rows of f. It reports whether they
// select others too.
func split(f query.Filter) (parts []query.Filter, widened bool) {
	a, b := f, f
	switch {
	case len(f.Values) > 1:
		a.Values, b.Values = f.Values[:len(f.Values)/2], f.Values[len(f.Values)/2:]
		return []query.Filter{a, b}, false
	case f.Op == query.OpOr && len(f.Of) > 1:
		a.Of, b.Of = f.Of[:len(f.Of)/2], f.Of[len(f.Of)/2:]
		return []query.Filter{a, b}, false
	case f.Op != query.OpAnd && f.Op != query.OpOr, len(f.Of) == 0:
		return []query.Filter{{}}, true
	}

	weights := make([]int, len(f.Of))
	for i, operand := range f.Of {
		weights[i] = weight(operand)
	}
	heaviest := slices.Index(weights, slices.Max(weights))
	if weights[heaviest] < weight(f)/8 { // it is long for having many operands
		a.Of = f.Of[:len(f.Of)/2]
		return []query.Filter{a}, true
	}
	parts, widened = split(f.Of[heaviest])
	for i, part := range parts {
		parts[i] = query.Filter{Op: f.Op, Of: slices.Clone(f.Of)}
		parts[i].Of[heaviest] = part
	}
	return parts, widened
}

// weight counts the tests and values in f.
func weight(f query.Filter) int {
	n := len(f.Values)
	if f.Field != nil {
		n++
	}
	for _, operand := range f.Of {
		n += weight(operand)
	}
	return n
}
