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
// the span or is a far time. The span is a single value, except near the text of a time.
func Blur(spelt query.Value) Span {
	v := Unspelt(spelt)
	if v.Kind() != query.String {
		return Point(v)
	}
	for n := min(len(v.String()), len(time.DateOnly)); n > 0; n-- {
		if prefix := v.String()[:n]; mayBeginDate(prefix) {
			return aroundDates(prefix)
		}
	}
	return Point(AsText(spelt))
}

// AsText returns the value that is no time and is spelt so. It has the same place among others that are none.
func AsText(spelt query.Value) query.Value {
	if v := Unspelt(spelt); v.Kind() == query.String {
		return query.KeyValue(v.String())
	}
	return spelt
}

// Unspelt returns a set that has every value whose spelling is in s. With timeless, it may leave out times.
// It may leave out far ones in any case, unless s is made of single values.
func (s Set) Unspelt(timeless bool) Set {
	spans := make([]Span, len(s))
	for i, span := range s {
		switch {
		case timeless:
			spans[i] = Span{Cut{AsText(span.Lo.Value), span.Lo.After}, Cut{AsText(span.Hi.Value), span.Hi.After}}
		case span.IsPoint():
			spans[i] = Point(Unspelt(span.Lo.Value))
		default:
			spans[i] = Span{Blur(span.Lo.Value).Lo, Blur(span.Hi.Value).Hi}
		}
	}
	return union(spans)
}

// SetOf returns the set of some values, without null.
func SetOf(values []query.Value) Set { return equal(values) }
