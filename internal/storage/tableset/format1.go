package tableset

import (
	"fmt"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Convert fills the set from its table of format 1, which had indexes of SQLite's own, and its
// holders in the table holders.
func (s Set) Convert() error {
	n, err := s.Tx.Exec(fmt.Sprintf(`INSERT OR FAIL INTO stored_rows SELECT ?1 + id, tbl, key, value, meta,
		(SELECT nullif(json_group_array(holder ORDER BY holder), '[]') FROM holders AS h WHERE table_set = ?2 AND h.tbl = r.tbl AND h.key = r.key)
		FROM rows_%d AS r ORDER BY id`, s.ID), s.ID.base(), int64(s.ID))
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

// DropFormat1 drops the table that a set had in format 1.
func DropFormat1(tx sqlite.Querier, set ID) error {
	_, err := tx.Exec(fmt.Sprintf(`DROP TABLE IF EXISTS rows_%d`, set))
	return err
}
