package tableset

import (
	"errors"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Drain deletes a part of a set that nothing uses. With nothing left, it deletes the set itself.
func (s Set) Drain() (gone bool, err error) {
	if empty, err := s.drainEntries(under(s.ID.appendTo(nil))); !empty || err != nil {
		return false, err
	}
	var id int64
	rows, bytes := 0, 0
	err = s.Tx.Each(`SELECT id, octet_length(value) FROM `+byNumbers, s.after(0), func(row sqlite.Row) error {
		var size int
		if err := row.Scan(&id, &size); err != nil {
			return err
		}
		rows, bytes = rows+1, bytes+size
		if rows == pageRows || bytes >= pageBytes {
			return errEnough
		}
		return nil
	})
	more := err != nil
	if err := unless(errEnough, err); err != nil {
		return false, err
	}
	if _, err := s.Tx.Exec(`DELETE FROM stored_rows WHERE id > ? AND id <= ?`, s.ID.base(), id); err != nil {
		return false, err
	}
	if more {
		return false, s.ForgetPages()
	}
	if _, err := s.Tx.Exec(`DELETE FROM dropped_indexes WHERE table_set = ?`, int64(s.ID)); err != nil {
		return false, err
	}
	_, err = s.Tx.Exec(`DELETE FROM table_sets WHERE id = ?`, int64(s.ID))
	return true, err
}

// DrainIndex deletes a part of an index that nothing keeps, and reports whether that was the last.
func (s Set) DrainIndex(number int64) (gone bool, err error) {
	return s.drainEntries(under(s.ID.prefix(number)))
}

func (s Set) drainEntries(r stretch) (empty bool, err error) {
	entries, bytes := 0, 0
	err = s.Tx.Each(`SELECT length(entry) FROM index_entries WHERE entry >= ? AND entry < ?`, []any{r.lo, r.hi}, func(row sqlite.Row) error {
		var size int
		if err := row.Scan(&size); err != nil {
			return err
		}
		entries, bytes = entries+1, bytes+size
		if entries == 2*pageRows || bytes >= pageBytes {
			return errEnough
		}
		return nil
	})
	more := false
	if errors.Is(err, errEnough) {
		more, err = s.Tx.Scan([]any{&r.hi}, entryAt, r.lo, r.hi, entries)
	}
	if err == nil {
		_, err = s.Tx.Exec(`DELETE FROM index_entries WHERE entry >= ? AND entry < ?`, r.lo, r.hi)
	}
	if err == nil && more {
		err = s.ForgetPages()
	}
	return !more, err
}

// entryAt finds the entry at an offset in a stretch. The cast is there because SQLite compiles a
// statement again whenever a bare limit or offset is bound.
const entryAt = `SELECT entry FROM index_entries WHERE entry >= ? AND entry < ? ORDER BY entry LIMIT 1 OFFSET CAST(? AS INTEGER)`
