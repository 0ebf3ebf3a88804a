package rowjson

import "math"

// IsLong reports whether a float is finite and at least 2⁶³ in size. Such a float stands for the integer
// whose digits JSON writes for it.
func IsLong(f float64) bool { return math.Abs(f) >= 1<<63 && !math.IsInf(f, 0) }
