package tableset

import (
	"encoding/hex"
	"fmt"

	"github.com/claimcache/claimcache/query"
)

func literal(blob []byte) string { return `x'` + hex.EncodeToString(blob) + `'` }

// ValueSQL returns an expression for the value of a table's row, or NULL. key is an expression too.
func (s Set) ValueSQL(table, key string) string {
	return fmt.Sprintf(`(SELECT stored.value FROM index_entries AS e CROSS JOIN stored_rows AS stored ON stored.id = %d + e.number
		WHERE e.entry = CAST(%s || %s AS BLOB))`, s.ID.base(), literal(s.ID.table(byKey, table)), key)
}

// IndexesOf returns the fields of each index that serves a table, for SQLite's planner.
func (s Set) IndexesOf(table string) (indexes [][]query.Path) {
	for _, ix := range s.Indexes {
		if ix.serves(table) {
			indexes = append(indexes, ix.Fields)
		}
	}
	return indexes
}
