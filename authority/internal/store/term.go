package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/query"
)

// A term is what an index holds for a row: the index's own prefix, then each field's value in bytes
// that sort as the value does. It is part of the stored format.

// termBytes is the length at which a term is cut, to fit a PostgreSQL index entry beside an ID.
const termBytes = 256

func (ix Index) prefix() []byte {
	name := fmt.Appendf(nil, "%s/", ix.Table)
	for _, field := range ix.fields() {
		name = fmt.Appendf(name, "%d:%s", len(field.String()), field)
	}
	sum := sha256.Sum256(name)
	return sum[:8:8]
}

// extend returns the start of a term with values after it, not yet cut.
func extend(term []byte, values ...query.Value) []byte {
	term = slices.Clone(term)
	for _, v := range values {
		term = sortkey.Append(term, v)
	}
	return term
}

func cut(term []byte) []byte { return term[:min(len(term), termBytes):min(len(term), termBytes)] }

// successor returns the least bytes that are greater than b.
func successor(b []byte) []byte { return append(slices.Clip(b), 0) }

// A termRange is half-open.
type termRange struct{ lo, hi []byte }

// between returns the part of r from one term through another. Either may be nil for no bound.
func (r termRange) between(least, greatest []byte) termRange {
	if least != nil && bytes.Compare(least, r.lo) > 0 {
		r.lo = least
	}
	if greatest != nil && bytes.Compare(greatest, r.hi) < 0 {
		r.hi = successor(greatest)
	}
	return r
}

// nullsHigh is [termRange.between] for an order in which nulls, which are the first terms, come last.
func (r termRange) nullsHigh(nulls termRange, least, greatest []byte) (parts []termRange) {
	isNull := func(term []byte) bool { return term != nil && bytes.Compare(term, nulls.hi) < 0 }
	values := r.between(nulls.hi, nil)
	if bytes.Compare(nulls.hi, r.hi) < 0 {
		r.hi = nulls.hi
	}
	switch {
	case isNull(least):
	case isNull(greatest):
		parts = append(parts, values.between(least, nil))
	default:
		parts = append(parts, values.between(least, greatest))
	}
	if greatest == nil || isNull(greatest) {
		if !isNull(least) {
			least = nil
		}
		parts = append(parts, r.between(least, greatest))
	}
	return parts
}

// rangeOf returns the range of the terms that begin with start and go on with a value in span.
func rangeOf(start []byte, span predicate.Span) termRange {
	r := termRange{cut(sortkey.AppendCut(slices.Clip(start), span.Lo)), sortkey.AppendCut(slices.Clip(start), span.Hi)}
	if len(r.hi) >= termBytes {
		r.hi = successor(cut(r.hi))
	}
	return r
}

// rangeUnder returns the range of all the terms that begin with start.
func rangeUnder(start []byte) termRange {
	return termRange{cut(start), append(cut(start), sortkey.Past)}
}
