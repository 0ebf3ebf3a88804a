package match

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// Format 1 compared the text of times, where format 2 compares their instants, and it rounded long integers
// and decimals. So rows that were fetched for a query then may not be its rows now. These functions tell which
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

// TurnsOnNumbers reports whether f may select other rows by the digits of numbers than by their floats.
// Any number may be the float of some row's long decimal.
func TurnsOnNumbers(f query.Filter) bool {
	return slices.ContainsFunc(f.Values, isNumber) || slices.ContainsFunc(f.Of, TurnsOnNumbers)
}

// AtNumber reports whether p has a number, so that a row with a long decimal may be on its other side than
// in format 1. It may be nil.
func AtNumber(p *query.Position) bool { return p != nil && slices.ContainsFunc(p.Values, isNumber) }

func isNumber(v query.Value) bool { return v.Kind() == query.Number }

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
