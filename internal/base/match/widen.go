package match

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/query"
)

// ForSource returns a query with no relations that has at least the rows of q, in the terms that
// every source knows. It keeps q's window only if it has q's very rows in q's order.
func ForSource(q query.Query) query.Query {
	filter, exact := widen(q.Filter, true)
	special := func(term query.Sort) bool { return term.NullsHigh || derived.KindOf(term.Field) != derived.None }
	if !exact || slices.ContainsFunc(q.Order, special) || q.Start != nil && q.Start.Before {
		return query.Query{Table: q.Table, Filter: filter}
	}
	return query.Query{Table: q.Table, Filter: filter, Order: q.Order, Start: q.Start, Skip: q.Skip, Take: q.Take}
}

// widen replaces each test that a source does not know by a constant. That is true where the
// filter needs the test to hold, and false where it is under a Not.
func widen(f query.Filter, needed bool) (wider query.Filter, exact bool) {
	switch {
	case f.Op != query.OpContains && f.Op != query.OpExists && derived.KindOf(f.Field) == derived.None:
	case needed:
		return query.Filter{}, false
	default:
		return query.Filter{Op: query.OpOr}, false
	}
	exact = true
	f.Of = slices.Clone(f.Of)
	for i, operand := range f.Of {
		var same bool
		f.Of[i], same = widen(operand, needed != (f.Op == query.OpNot))
		exact = exact && same
	}
	return f, exact
}
