package sqlgen

import (
	"encoding/hex"
	"strings"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// CreateView returns the statement that shows the rows of one tbl as a temporary view,
// with a column for each of the top-level fields. from is a table or a subquery.
func CreateView(name, from, tbl string, fields []string) string {
	columns := []string{"key"} // a view needs one, even with no rows to take fields from
	if len(fields) > 0 {
		columns = nil
	}
	for _, field := range fields {
		columns = append(columns, "value ->> "+jsonPath(query.Path{field})+" AS "+identifier(rowjson.StoredName(field)))
	}
	// The offset stops SQLite from flattening the view, so it can index it for a join.
	return "CREATE TEMP VIEW " + identifier(name) + " AS SELECT " + strings.Join(columns, ", ") +
		" FROM " + from + " WHERE tbl = CAST(x'" + hex.EncodeToString([]byte(tbl)) + "' AS TEXT) LIMIT -1 OFFSET 0"
}
