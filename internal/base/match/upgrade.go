package match

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// Format 1 compared the text of times, where format 2 compares their instants, and it rounded integers past
// 64 bits. So rows that were fetched for a query then may not be its rows now. These functions tell which
// queries that concerns.

// amongTimes matches the bounds that lie among times: a year, alone or with more of a date.
var amongTimes = regexp.MustCompile(`^\d{4}($|\W)`)

// TurnsOnTimes reports whether f may select other rows by the instants of times than by their text.
func TurnsOnTimes(f query.Filter) bool { return len(TimeTests(f)) > 0 }

// TimeTests returns the comparisons in f that [TurnsOnTimes].
func TimeTests(f query.Filter) (tests []query.Filter) {
	var concerned bool
	switch f.Op {
	case query.OpEq, query.OpIn:
		concerned = slices.ContainsFunc(f.Values, query.Value.IsTime)
	case query.OpLt, query.OpLte, query.OpGt, query.OpGte:
		concerned = slices.ContainsFunc(f.Values, func(v query.Value) bool {
			return v.IsTime() || v.Kind() != query.Number && amongTimes.MatchString(v.String())
		})
	}
	if concerned {
		return []query.Filter{f}
	}
	for _, operand := range f.Of {
		tests = append(tests, TimeTests(operand)...)
	}
	return tests
}

// TurnsOnLongIntegers reports whether f may select other rows by the digits of integers than by their floats.
func TurnsOnLongIntegers(f query.Filter) bool {
	return slices.ContainsFunc(f.Values, wasRounded) || slices.ContainsFunc(f.Of, TurnsOnLongIntegers)
}

// wasRounded reports whether format 1 took several integers for v.
func wasRounded(v query.Value) bool {
	switch n := v.Any().(type) {
	case int64:
		return n == math.MinInt64
	case float64:
		return rowjson.IsLong(n)
	case json.Number:
		return true
	}
	return false
}

// Moved reports whether p has a time or a long integer, so that other rows may come before it than in
// format 1. It may be nil.
func Moved(p *query.Position) bool {
	return p != nil && (slices.ContainsFunc(p.Values, query.Value.IsTime) || slices.ContainsFunc(p.Values, wasRounded))
}
