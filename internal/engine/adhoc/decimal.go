package adhoc

import (
	"database/sql/driver"
	"math"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// mayRound reports whether a row of within may have a long decimal that SQL rounds to a term's value.
// For an equality it asks the index, which serves one value far better than a range.
func (s scan) mayRound(within query.Query, next term, value driver.Value) (bool, error) {
	c := s.table.columns[next.column]
	if c.integral || c.kind == boolKind || c.path == nil {
		return false, nil
	}
	var about float64
	switch v := value.(type) {
	case int64:
		about = float64(v)
	case float64:
		about = v
	default:
		return false, nil
	}
	if !next.fixes() || !next.served || !s.rows.Whole() || rowjson.IsLong(about) {
		return true, nil
	}
	field := c.path.String()
	near := query.And(query.Gt(field, math.Nextafter(about, math.Inf(-1))), query.Lt(field, math.Nextafter(about, math.Inf(1))))
	n, err := s.rows.Rows.Count(within.Where(near).Where(query.Not(query.Eq(field, value))).Limit(1))
	return n > 0, err
}
