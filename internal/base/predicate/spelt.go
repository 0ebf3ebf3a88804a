package predicate

import (
	"time"

	"github.com/claimcache/claimcache/query"
)

// speltMark begins every spelt string, so that none is taken for a time.
const speltMark = "'"

// Spelt returns a string as one that compares by its bytes even if it is a time, and any other value as it is.
func Spelt(v query.Value) query.Value {
	if v.Kind() != query.String {
		return v
	}
	return text(speltMark + v.String())
}

// Unspelt is the inverse of [Spelt].
func Unspelt(v query.Value) query.Value {
	if v.Kind() != query.String || v.String() == "" {
		return v
	}
	return text(v.String()[len(speltMark):])
}

// Blur returns a span such that a value which is spelt before or after spelt also sorts so, unless it is in
// the span. That is a single value, except near the text of a time.
func Blur(spelt query.Value) Span {
	v := Unspelt(spelt)
	if v.Kind() != query.String {
		return Point(v)
	}
	for n := min(len(v.String()), len(time.DateOnly)); n > 0; n-- {
		if prefix := v.String()[:n]; mayBeginTime(prefix) {
			return aroundDates(prefix)
		}
	}
	return Point(v)
}

// Unspelt returns a set that has every value whose spelling is in s.
func (s Set) Unspelt() Set {
	spans := make([]Span, len(s))
	for i, span := range s {
		if span.IsPoint() {
			spans[i] = Point(Unspelt(span.Lo.Value))
			continue
		}
		spans[i] = Span{Blur(span.Lo.Value).Lo, Blur(span.Hi.Value).Hi}
	}
	return union(spans)
}

// SetOf returns the set of some values, without null.
func SetOf(values []query.Value) Set { return equal(values) }
