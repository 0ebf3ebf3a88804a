// Package sortkey writes values as bytes that sort as the values do. Index entries are made of them,
// in the cache and in the authority, so they are part of both stored formats.
//
// No value's bytes begin another's. So several values in a row sort by the first, then by the second.
package sortkey

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"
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
		return appendInteger(dst, value, 0)
	case float64:
		if rowjson.IsLong(value) {
			return appendLong(dst, v)
		}
		return appendNumber(dst, value, 0)
	case json.Number:
		return appendLong(dst, v)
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

// appendInteger appends n or, with a side of -1 or 1, the place between n and its neighbour.
func appendInteger(dst []byte, n, side int64) []byte {
	// Many integers round to one float, and each is within 1,024 of it.
	rounded := float64(n)
	half := int64(rounded / 2) // since the float may be 2⁶³
	off := n - half - half
	if math.Abs(rounded) < 1<<53 {
		off = 0
	}
	return appendNumber(dst, rounded, 2*off+side)
}

// appendLong appends a number that keeps its digits. It takes the place just beside an int64 or a float,
// which no such value has. It goes on with how many digits come before the point, and then with them all.
func appendLong(dst []byte, v query.Value) []byte {
	digits, negative := strings.CutPrefix(v.String(), "-")
	whole, _, _ := strings.Cut(v.String(), ".")
	n, _ := strconv.ParseInt(whole, 10, 64) // out of range is the nearest int64
	switch {
	case n >= 1<<53:
		dst = appendInteger(dst, n, 1)
	case n <= -1<<53:
		dst = appendInteger(dst, n, -1)
	default:
		f, _ := strconv.ParseFloat(v.String(), 64)
		nearest, _ := query.ValueOf(f) // it is not NaN
		dst = appendNumber(dst, f, int64(v.Compare(nearest)))
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(strings.TrimPrefix(whole, "-"))))
	dst = append(append(dst, digits...), 0)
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
