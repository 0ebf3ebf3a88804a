package query

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

const int64Span = 1 << 63

// floatValue takes a float that is past the int64s for the integer that JSON writes for it, which has as few
// significant digits as tell it from other floats. So it equals a row that Go or JavaScript wrote from it.
func floatValue(f float64) Value {
	switch {
	case f != math.Trunc(f), math.IsInf(f, 0):
		return Value{kind: Number, float: f}
	case -int64Span <= f && f < int64Span:
		return Value{kind: Number, whole: int64(f)}
	default:
		return longValue(shortest(f))
	}
}

func shortest(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

// longValue returns an integer that no int64 holds, given as JSON writes it.
func longValue(digits string) Value {
	f, _ := strconv.ParseFloat(digits, 64) // out of range is an infinity, which no integer reaches
	return Value{kind: Number, float: min(max(f, -math.MaxFloat64), math.MaxFloat64), text: digits}
}

// number returns a number as the first of three types that loses nothing of it.
func (v Value) number() any {
	switch {
	case v.float == 0:
		return v.whole
	case v.text == "" || v.text == shortest(v.float):
		return v.float
	default:
		return json.Number(v.text)
	}
}

// compareLong orders two integers of one sign by their digits.
func compareLong(a, b string) int {
	if strings.HasPrefix(a, "-") {
		a, b = b, a
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
