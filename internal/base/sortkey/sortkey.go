// Package sortkey writes values as bytes that sort as the values do. Index entries are made of them,
// in the cache and in the authority, so they are part of both stored formats.
//
// No value's bytes begin another's. So several values in a row sort by the first, then by the second.
package sortkey

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// Past sorts after the first byte of any value.
const Past = 0xff

// Append appends the bytes of v. Every spelling of a time has the same ones.
func Append(dst []byte, v query.Value) []byte {
	v = v.Canonical()
	dst = append(dst, byte(v.Kind()))
	if v.Kind() == query.String {
		return AppendText(dst, v.String())
	}
	switch value := v.Any().(type) {
	case int64:
		// Many integers round to one float, and each is within 1,024 of it.
		rounded := float64(value)
		half := int64(rounded / 2) // since the float may be 2⁶³
		off := value - half - half
		if math.Abs(rounded) < 1<<53 {
			off = 0
		}
		return appendNumber(dst, rounded, off)
	case float64:
		if rowjson.IsLong(value) {
			return appendLong(dst, v.String())
		}
		return appendNumber(dst, value, 0)
	case json.Number:
		return appendLong(dst, v.String())
	case bool:
		return append(dst, v.String()[0]) // f comes before t
	}
	return dst
}

// AppendText appends bytes that sort as the text's own do, whatever follows them.
func AppendText(dst []byte, text string) []byte {
	return append(append(dst, strings.ReplaceAll(text, "\x00", "\x00\xff")...), 0, 1)
}

func appendNumber(dst []byte, f float64, off int64) []byte {
	bits := math.Float64bits(f)
	if f < 0 {
		bits = ^bits
	} else {
		bits |= 1 << 63
	}
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(dst, bits), uint16(off+1<<15))
}

// appendLong appends an integer that no int64 holds. It takes the place just past the int64s on its side of
// zero, and goes on with how many digits it has, and then with those.
func appendLong(dst []byte, integer string) []byte {
	digits, negative := strings.CutPrefix(integer, "-")
	if negative {
		dst = appendNumber(dst, -1<<63, -1)
	} else {
		dst = appendNumber(dst, 1<<63, 0)
	}
	start := len(dst)
	dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(digits))), digits...)
	for i := start; negative && i < len(dst); i++ {
		dst[i] = ^dst[i]
	}
	return dst
}

// AppendCut appends bytes that part the values as c does, provided that no value is followed by [Past].
func AppendCut(dst []byte, c predicate.Cut) []byte {
	dst = Append(dst, c.Value)
	if c.After {
		dst = append(dst, Past)
	}
	return dst
}
