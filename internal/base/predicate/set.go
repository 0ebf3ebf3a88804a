package predicate

import (
	"slices"

	"github.com/claimcache/claimcache/query"
)

// A Cut is a place in the order of all values: just before Value, or just after.
type Cut struct {
	Value query.Value // canonical, so that equal cuts are ==
	After bool
}

// Before returns the cut just before v.
func Before(v query.Value) Cut { return Cut{v.Canonical(), false} }

// After returns the cut just after v.
func After(v query.Value) Cut { return Cut{v.Canonical(), true} }

// Start is the cut before every value, and so before null.
func Start() Cut { return Cut{} }

// End is the cut after every value.
func End() Cut { return After(composite) }

func (c Cut) compare(d Cut) int {
	order := c.Value.Compare(d.Value)
	switch {
	case order != 0 || c.After == d.After:
		return order
	case c.After:
		return 1
	default:
		return -1
	}
}

// A Span is the values between two cuts.
type Span struct{ Lo, Hi Cut }

// Point returns the span that holds only v.
func Point(v query.Value) Span { return Span{Before(v), After(v)} }

// IsPoint reports whether s holds only the value of its cuts.
func (s Span) IsPoint() bool { return s.Lo.Value == s.Hi.Value }

// A Set is a set of values: spans in order, none of which is empty or touches another.
type Set []Span

// Between returns the set of the values between two cuts.
func Between(lo, hi Cut) Set {
	if lo.compare(hi) >= 0 {
		return nil
	}
	return Set{{lo, hi}}
}

// union returns the set of the values in any of spans, whose memory it reuses.
func union(spans []Span) Set {
	slices.SortFunc(spans, func(a, b Span) int { return a.Lo.compare(b.Lo) })
	set := spans[:0]
	for _, s := range spans {
		switch last := len(set) - 1; {
		case last < 0 || set[last].Hi.compare(s.Lo) < 0:
			set = append(set, s)
		case set[last].Hi.compare(s.Hi) < 0:
			set[last].Hi = s.Hi
		}
	}
	return set
}

func keys(values []query.Value) Set {
	spans := make([]Span, len(values))
	for i, v := range values {
		spans[i] = Point(query.KeyValue(v.String()))
	}
	return union(spans)
}

func (s Set) complement() Set {
	gaps, lo := make(Set, 0, len(s)+1), Start()
	for _, span := range s {
		if lo != span.Lo {
			gaps = append(gaps, Span{lo, span.Lo})
		}
		lo = span.Hi
	}
	if lo != End() {
		gaps = append(gaps, Span{lo, End()})
	}
	return gaps
}

// Intersect returns the values that are in both s and t.
func (s Set) Intersect(t Set) Set {
	var both Set
	for len(s) > 0 && len(t) > 0 {
		if s[0].Hi.compare(t[0].Hi) > 0 {
			s, t = t, s
		}
		span := s[0]
		if span.Lo.compare(t[0].Lo) < 0 {
			span.Lo = t[0].Lo
		}
		if span.Lo.compare(span.Hi) < 0 {
			both = append(both, span)
		}
		s = s[1:]
	}
	return both
}

// Contains reports whether v is in s.
func (s Set) Contains(v query.Value) bool {
	if len(s) == 1 && s[0].Lo.Value == s[0].Hi.Value { // most filters test equality
		return s[0].Lo.Value == v.Canonical()
	}
	return s.covers(Point(v))
}

func (s Set) covers(span Span) bool {
	lo, hi := 0, len(s)
	for lo < hi {
		if mid := (lo + hi) / 2; s[mid].Hi.compare(span.Hi) < 0 {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo < len(s) && s[lo].Lo.compare(span.Lo) <= 0
}

// IsAll reports whether every value is in s.
func (s Set) IsAll() bool { return len(s) == 1 && s[0] == Span{Start(), End()} }

// Points returns the values of s, if it is made of single values.
func (s Set) Points() (values []query.Value, ok bool) {
	for _, span := range s {
		if !span.IsPoint() {
			return nil, false
		}
		values = append(values, span.Lo.Value)
	}
	return values, true
}

var (
	null      query.Value
	composite = literal("[]")
	falsehood = literal("false")
)

func literal(json string) query.Value {
	v, _ := query.ParseValue([]byte(json)) // only constants are passed
	return v
}

func text(s string) query.Value {
	v, _ := query.ValueOf(s) // every string converts
	return v
}

// OfKind returns all the numbers, strings or booleans.
func OfKind(kind query.Kind) Span {
	switch kind {
	case query.Number:
		return Span{After(null), Before(text(""))}
	case query.String:
		return Span{Before(text("")), Before(falsehood)}
	default:
		return Span{Before(falsehood), Before(composite)}
	}
}
