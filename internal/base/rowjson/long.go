package rowjson

import (
	"math"
	"strconv"

	"github.com/claimcache/claimcache/query"
)

// IsLong reports whether a float is finite and at least 2⁶³ in size. Such a float stands for the integer
// whose digits JSON writes for it.
func IsLong(f float64) bool { return math.Abs(f) >= 1<<63 && !math.IsInf(f, 0) }

// Rounded returns the float that is nearest to a number, and any other value as it is.
func Rounded(v query.Value) query.Value {
	if v.Kind() == query.Number {
		f, _ := strconv.ParseFloat(v.String(), 64) // out of range is an infinity
		v, _ = query.ValueOf(f)                    // it is not NaN
	}
	return v
}
