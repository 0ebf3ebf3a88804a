package tableset

import (
	"encoding/hex"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/match"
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

// Unordered calls fn with each row as it is found, for a query with no window.
func (s *Search) Unordered(fn func(key string, value []byte) error) error {
	for _, k := range s.seeks() {
		k.asStored = k.index.Fields == nil && k.keys == nil && s.table == ""
		if err := k.scanUnder(k.prefix, 0, func(row *match.Row) error { return fn(row.Key, row.Value) }); err != nil {
			return err
		}
	}
	return nil
}
