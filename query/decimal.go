package query

import (
	"bytes"
	"math"
	"strconv"
	"strings"
)

const (
	// floatDigits is how many significant digits it takes to print any float.
	floatDigits = 17
	// maxExponent is past the floats' range. It bounds the zeros that writing a number out can add.
	maxExponent = 400
)

// parseReal reads a number that has a point or an exponent. It is a float if a program may have printed
// a float so, as C prints 0.10000000000000001 or 0.10000000000000000555 for 0.1. Any other keeps its digits.
func parseReal(text []byte) Value {
	f, _ := strconv.ParseFloat(string(text), 64) // out of range is an infinity
	if len(text) <= floatDigits+len(".") {
		return floatValue(f)
	}
	significand, exponent := text, []byte("0")
	if i := max(bytes.IndexByte(text, 'e'), bytes.IndexByte(text, 'E')); i >= 0 {
		significand, exponent = text[:i], text[i+1:]
	}
	significant := bytes.Trim(significand, "-0.")
	if len(significant)-bytes.Count(significant, []byte(".")) <= floatDigits {
		return floatValue(f)
	}
	digits := strings.Replace(string(significant), ".", "", 1)
	shift, _ := strconv.Atoi(string(exponent)) // out of range is the nearest int
	if shift < -maxExponent || shift > maxExponent || roundsTo(f, digits) {
		return floatValue(f)
	}
	unsigned, negative := strings.CutPrefix(string(significand), "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	point := len(strings.TrimLeft(whole+fraction, "0")) - len(fraction) + shift
	if negative {
		return exactValue("-" + writeOut(digits, point))
	}
	return exactValue(writeOut(digits, point))
}

// roundsTo reports whether these are the significant digits of f, when it is rounded to as many.
func roundsTo(f float64, digits string) bool {
	return strings.HasPrefix(strconv.FormatFloat(math.Abs(f), 'e', len(digits)-1, 64), digits[:1]+"."+digits[1:])
}

// writeOut spells significant digits with no exponent, given how many places come before the point.
func writeOut(digits string, point int) string {
	switch {
	case point <= 0:
		return "0." + strings.Repeat("0", -point) + digits
	case point < len(digits):
		return digits[:point] + "." + digits[point:]
	default:
		return digits + strings.Repeat("0", point-len(digits))
	}
}
