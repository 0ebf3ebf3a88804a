package match

import (
	"cmp"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// Implies reports whether other surely selects every row that m selects. False means
// only that no proof was found.
func (m Matcher) Implies(other Matcher) bool { return m.root.Implies(other.root) }

// Disjoint reports whether surely no row is selected by both a and b.
func Disjoint(a, b query.Filter) bool {
	return predicate.Of(a).Implies(predicate.Of(b).Not())
}

// Canonical returns f flattened, sorted and without repeats, so that filters which
// differ only in those ways marshal alike.
func Canonical(f query.Filter) query.Filter {
	switch f.Op {
	case query.OpAll:
		return query.Filter{}
	case query.OpAnd, query.OpOr:
		return canonicalList(f)
	case query.OpNot:
		operand := Canonical(f.Of[0])
		if operand.Op == query.OpNot {
			return operand.Of[0]
		}
		return query.Filter{Op: query.OpNot, Of: []query.Filter{operand}}
	}
	f.Values = slices.Compact(slices.SortedFunc(slices.Values(f.Values), compareSpellings))
	if f.Op == query.OpIn && len(f.Values) == 1 {
		f.Op = query.OpEq
	}
	return f
}

func canonicalList(f query.Filter) query.Filter {
	var operands []query.Filter
	for _, operand := range f.Of {
		switch operand = Canonical(operand); {
		case operand.Op == f.Op:
			operands = append(operands, operand.Of...)
		case operand.Op != query.OpAll:
			operands = append(operands, operand)
		case f.Op == query.OpOr:
			return query.Filter{}
		}
	}
	slices.SortFunc(operands, compareFilters)
	operands = slices.CompactFunc(operands, func(a, b query.Filter) bool { return compareFilters(a, b) == 0 })
	switch {
	case len(operands) == 1:
		return operands[0]
	case len(operands) == 0 && f.Op == query.OpAnd:
		return query.Filter{}
	default:
		return query.Filter{Op: f.Op, Of: operands}
	}
}

// compareSpellings tells apart the spellings of a time, which differ as patterns and as keys. Subsets are
// stored under their canonical filters, so this order must not change.
func compareSpellings(a, b query.Value) int {
	switch {
	case a.Kind() != b.Kind():
		return cmp.Compare(a.Kind(), b.Kind())
	case a.Kind() == query.String:
		return strings.Compare(a.String(), b.String())
	default:
		return a.Compare(b)
	}
}

func compareFilters(a, b query.Filter) int {
	if c := cmp.Or(slices.Compare(a.Field, b.Field), cmp.Compare(a.Op, b.Op)); c != 0 {
		return c
	}
	return cmp.Or(slices.CompareFunc(a.Values, b.Values, compareSpellings), slices.CompareFunc(a.Of, b.Of, compareFilters))
}
