package store

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A term is what an index holds for a row: the index's own prefix, then each field's value in bytes
// that sort as the value does. It is part of the stored format.

// termBytes is the length at which a term is cut, to fit a PostgreSQL index entry beside an ID.
const termBytes = 256

// pastValue sorts after the first byte of any value.
const pastValue = 0xff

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
		term = append(term, byte(v.Kind()))
		switch value := v.Any().(type) {
		case int64:
			// Many integers round to one float, and each is within 1,024 of it.
			rounded := float64(value)
			half := int64(rounded / 2) // since the float may be 2⁶³
			off := value - half - half
			if math.Abs(rounded) < 1<<53 {
				off = 0
			}
			term = appendNumber(term, rounded, off)
		case float64:
			term = appendNumber(term, value, 0)
		case string:
			term = append(append(term, strings.ReplaceAll(value[:min(len(value), termBytes)], "\x00", "\x00\xff")...), 0, 1)
		case bool:
			term = append(term, v.String()[0]) // f comes before t
		}
	}
	return term
}

func appendNumber(term []byte, f float64, off int64) []byte {
	bits := math.Float64bits(f)
	if f < 0 {
		bits = ^bits
	} else {
		bits |= 1 << 63
	}
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(term, bits), uint16(off+1<<15))
}

func cut(term []byte) []byte { return term[:min(len(term), termBytes):min(len(term), termBytes)] }

// successor returns the least bytes that are greater than b.
func successor(b []byte) []byte { return append(slices.Clip(b), 0) }

// A termRange is half-open.
type termRange struct{ lo, hi []byte }

// rangeOf returns the range of the terms that begin with start and go on with a value in span.
func rangeOf(start []byte, span predicate.Span) termRange {
	at := func(c predicate.Cut) []byte {
		if c.After {
			return append(extend(start, c.Value), pastValue)
		}
		return extend(start, c.Value)
	}
	r := termRange{cut(at(span.Lo)), at(span.Hi)}
	if len(r.hi) >= termBytes {
		r.hi = successor(cut(r.hi))
	}
	return r
}

// rangeUnder returns the range of all the terms that begin with start.
func rangeUnder(start []byte) termRange {
	return termRange{cut(start), append(cut(start), pastValue)}
}
