package tableset

import (
	"encoding/hex"
	"fmt"
)

// SQL returns a SELECT with no parameters for the key and the value of each row of a table. It leaves
// out tombstones, and the rows whose names the set except has, unless that is 0.
func (s Set) SQL(table string, except ID) string {
	text := fmt.Sprintf(`SELECT key, value FROM main.stored_rows AS r WHERE id > %d AND id <= %d AND tbl = ''`, s.after(0)...)
	if table != "" { // it may be a small share of the set
		r := under(s.ID.table(byKey, table))
		text = fmt.Sprintf(`SELECT key, value FROM main.index_entries AS e CROSS JOIN main.stored_rows AS r ON r.id = %d + e.number
			WHERE e.entry >= %s AND e.entry < %s`, s.ID.base(), literal(r.lo), literal(r.hi))
	}
	if except != 0 {
		text += ` AND NOT EXISTS (SELECT 1 FROM main.index_entries AS other
			WHERE other.entry = CAST(` + literal(except.table(byKey, table)) + ` || r.key AS BLOB))`
	}
	return text + ` AND value != '` + Tombstone + `'`
}

func literal(blob []byte) string { return `x'` + hex.EncodeToString(blob) + `'` }

// ValueSQL returns an expression for the value of a table's row, or NULL. key is an expression too.
func (s Set) ValueSQL(table, key string) string {
	return fmt.Sprintf(`(SELECT stored.value FROM index_entries AS e CROSS JOIN stored_rows AS stored ON stored.id = %d + e.number
		WHERE e.entry = CAST(%s || %s AS BLOB))`, s.ID.base(), literal(s.ID.table(byKey, table)), key)
}
