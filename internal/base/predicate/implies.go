package predicate

import (
	"reflect"
	"slices"
)

// Implies reports whether it can prove that m holds wherever n does.
func (n Node) Implies(m Node) bool {
	p := prover{steps: 1 << 20}
	return p.implies(n, m)
}

// A prover has a budget of steps and gives up when it is spent, since deeply nested conditions can need
// exponentially many.
type prover struct{ steps int }

func (p *prover) implies(a, b Node) bool {
	p.steps--
	if p.steps < 0 {
		return false
	}
	switch {
	case b.Op == And:
		return !slices.ContainsFunc(b.Of, func(part Node) bool { return !p.implies(a, part) })
	case a.Op == Or:
		return !slices.ContainsFunc(a.Of, func(part Node) bool { return !p.implies(part, b) })
	case b.Op == Or && slices.ContainsFunc(b.Of, func(part Node) bool { return p.implies(a, part) }):
		return true
	case a.Op == In && b.Op == Or:
		// The branches may share the set out between them, so that none is implied alone.
		return len(a.Set.Intersect(b.Not().Values(a.Field))) == 0
	case a.Op == And:
		return slices.ContainsFunc(a.Of, func(part Node) bool { return p.implies(part, b) })
	case b.Op == Or || !slices.Equal(a.Field, b.Field):
		return false
	case a.Op >= Has || b.Op >= Has:
		return reflect.DeepEqual(a, b)
	case a.Op == In:
		return !slices.ContainsFunc(a.Set, func(span Span) bool { return !b.holdsOver(span) })
	case a.Op == Unlike:
		return b.Op == Unlike && b.Pattern.narrows(a.Pattern)
	case b.Op == Like:
		return a.Pattern.narrows(b.Pattern)
	case b.Op == Unlike:
		return a.Pattern.excludes(b.Pattern)
	default:
		return !slices.ContainsFunc(a.Pattern.Values(), func(span Span) bool { return !b.Set.covers(span) })
	}
}

// holdsOver reports whether a test surely holds for every value in span.
func (n Node) holdsOver(span Span) bool {
	switch {
	case n.Op == In:
		return n.Set.covers(span)
	case span.IsPoint() && !span.Lo.Value.IsTime(): // a time has many spellings, of which only some may fit
		return n.Pattern.Fits(span.Lo.Value, nil) == (n.Op == Like)
	case n.Op == Unlike:
		return len(Set{span}.Intersect(n.Pattern.Values())) == 0
	default:
		// The span may be that of a longer prefix, which no time has.
		prefix := span.Lo.Value.String()
		longer := append(Pattern(prefix), AnyText)
		return !mayBeginTime(prefix) && span == longer.Span() && longer.narrows(n.Pattern)
	}
}
