package tableset

import (
	"fmt"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Convert fills the set from its table of format 1, which had indexes of SQLite's own, and its
// holders in the table holders.
func (s Set) Convert() error {
	n, err := s.copyFormat1()
	if err != nil {
		return err
	}
	if _, err := s.Tx.Exec(`UPDATE table_sets SET size = ? WHERE id = ?`, n, int64(s.ID)); err != nil {
		return err
	}
	// Dropping the table now lets the entries have its pages.
	if err := DropFormat1(s.Tx, s.ID); err != nil {
		return err
	}
	entries, err := s.collect(s.allEntries(), 0)
	if err != nil {
		return err
	}
	defer entries.Close()
	return entries.Batches(s.Add)
}

// copyFormat1 takes many statements, between which the migration can be cancelled.
func (s Set) copyFormat1() (rows int64, err error) {
	statement := fmt.Sprintf(`INSERT OR FAIL INTO stored_rows SELECT ?1 + id, tbl, key, value, meta,
		(SELECT nullif(json_group_array(holder ORDER BY holder), '[]') FROM holders AS h WHERE table_set = ?2 AND h.tbl = r.tbl AND h.key = r.key)
		FROM rows_%d AS r WHERE id > ?3 ORDER BY id LIMIT %d`, s.ID, pageRows)
	for editor := s.Edit(); ; editor = s.Edit() {
		if err := editor.findLast(); err != nil {
			return 0, err
		}
		n, err := s.Tx.Exec(statement, s.ID.base(), int64(s.ID), editor.last)
		if rows += n; n < pageRows || err != nil {
			return rows, err
		}
	}
}

// DropFormat1 drops the table that a set had in format 1.
func DropFormat1(tx sqlite.Querier, set ID) error {
	_, err := tx.Exec(fmt.Sprintf(`DROP TABLE IF EXISTS rows_%d`, set))
	return err
}
