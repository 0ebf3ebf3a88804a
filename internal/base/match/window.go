package match

import (
	"math"

	"github.com/claimcache/claimcache/query"
)

// Endless is the [End] of a query with no limit.
const Endless = math.MaxInt

// End returns how many results q looks at: those that it skips and those that it takes.
func End(q query.Query) int {
	if q.Take == nil || *q.Take > Endless-q.Skip {
		return Endless
	}
	return q.Skip + *q.Take
}

// Window returns the part of some ordered results that lies within q's offset and limit.
func Window[T any](results []T, q query.Query) []T {
	return results[min(q.Skip, len(results)):min(End(q), len(results))]
}
