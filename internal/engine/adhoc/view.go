package adhoc

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// createView shows some rows as a temporary view, with a column for each of their top-level fields.
//
// All scopes keep their rows in the same tables, so a statement may read those only through a
// second view. That one has a random name, or a WITH clause could take it for its own.
func (o *offer) createView(name, rows string, fields []string) error {
	columns := []string{"key"} // a view needs one, even with no rows to take fields from
	if len(fields) > 0 {
		columns = nil
	}
	for _, field := range fields {
		columns = append(columns, column(field))
	}
	behind := "rows_" + rand.Text()
	o.behind[behind] = true
	// The offset stops SQLite from flattening the view, so it can index it for a join.
	_, err := o.tx.Exec(`CREATE TEMP VIEW ` + behind + ` AS SELECT ` + strings.Join(columns, ", ") + ` FROM (` + rows + `) LIMIT -1 OFFSET 0`)
	if err != nil {
		return err
	}
	_, err = o.tx.Exec(`CREATE TEMP VIEW ` + identifier(name) + ` AS SELECT * FROM ` + behind)
	return err
}

// column returns the expression for a top-level field. Whatever could end its name or the literal is
// written as a JSON escape.
func column(field string) string {
	name := rowjson.StoredName(field)
	var path []byte
	for _, c := range []byte(name) {
		if c < ' ' || c == '"' || c == '\'' || c == '\\' {
			path = fmt.Appendf(path, `\u%04x`, c)
		} else {
			path = append(path, c)
		}
	}
	return `value ->> '$."` + string(path) + `"' AS ` + identifier(name)
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
