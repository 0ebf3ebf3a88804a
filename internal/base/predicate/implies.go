package predicate

import "slices"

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
	case a.Op == In:
		return !slices.ContainsFunc(a.Set, func(span Span) bool { return !b.holdsOver(span) })
	default:
		return a.Op == b.Op && slices.Equal(a.Pattern, b.Pattern)
	}
}

// holdsOver reports whether a test surely holds for every value in span.
func (n Node) holdsOver(span Span) bool {
	if n.Op == In {
		return n.Set.covers(span)
	}
	return span.IsPoint() && n.Pattern.Fits(span.Lo.Value) == (n.Op == Like)
}
