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

// exactValue returns a number that is written with no exponent, and with no zero ending a fraction.
func exactValue(digits string) Value {
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return Value{kind: Number, whole: n}
	}
	return longValue(digits)
}

// longValue is exactValue for a number that is no int64.
func longValue(digits string) Value {
	f, _ := strconv.ParseFloat(digits, 64) // out of range is an infinity or zero, and the number is neither
	size := min(max(math.Abs(f), math.SmallestNonzeroFloat64), math.MaxFloat64)
	return Value{kind: Number, float: math.Copysign(size, f), text: digits}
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

// compareNumbers orders two numbers of which one at least is no int64. Rounding never reverses an order,
// so digits matter only between numbers that round to one float.
func compareNumbers(v, w Value) int {
	order := cmp.Compare(v.float+float64(v.whole), w.float+float64(w.whole)) // each has only one of the two
	if order != 0 || v.text == w.text {
		return order
	}
	return compareDigits(v.digits(), w.digits())
}

// digits writes out a finite number. A float with a fraction stands at its shortest spelling.
func (v Value) digits() string {
	if v.text == "" && v.float != 0 {
		return shortest(v.float)
	}
	return v.String()
}

// compareDigits orders two numbers of one sign that are written out.
func compareDigits(a, b string) int {
	if strings.HasPrefix(a, "-") {
		a, b = b, a
	}
	wholeA, _, _ := strings.Cut(a, ".")
	wholeB, _, _ := strings.Cut(b, ".")
	return cmp.Or(cmp.Compare(len(wholeA), len(wholeB)), strings.Compare(a, b))
}
