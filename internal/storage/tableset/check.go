package tableset

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// mostFaults is where a check of one set gives up.
const mostFaults = 20

// Check returns a line for each way in which a set with no tail is unsound. SQLite's own check
// cannot know which entries a row should have.
func (s Set) Check(tombstones bool) (faults []string, err error) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	built := slices.DeleteFunc(slices.Clone(s.Indexes), func(ix Index) bool { return ix.Building })
	rows, entries := int64(0), 0
	err = s.each(byNumbers, s.after(0), func(row Stored) error {
		rows++
		value := jsontext.Value(row.Value)
		object := value.Kind() == '{' && value.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		if !object && (!tombstones || string(value) != Tombstone) {
			fault("Rows: the row %q of table set %d is not a JSON object", row.Key, s.ID)
		}
		for _, entry := range s.entriesOf(choice{key: true, holders: true, indexes: built}, &row.Row) {
			entries++
			found, err := s.Tx.Scan(nil, `SELECT 1 FROM index_entries WHERE entry = ? AND number = ?`, entry, row.Number)
			if err != nil {
				return err
			}
			if !found {
				fault("Indexes: the row %q of table set %d is missing from an index", row.Key, s.ID)
			}
		}
		if len(faults) >= mostFaults {
			return errEnough
		}
		return nil
	})
	if err != nil {
		return faults, unless(errEnough, err)
	}
	for _, ix := range append(built, Index{Number: byKey}, Index{Number: byHolder}) {
		n, err := s.countEntries(under(s.ID.prefix(ix.Number)), unlimited)
		if err != nil {
			return faults, err
		}
		entries -= n
	}
	if entries < 0 {
		fault("Indexes: table set %d has %d entries that belong to no row", s.ID, -entries)
	}
	size, err := s.Len()
	if size != rows {
		fault("Rows: table set %d has %d rows, and counts %d", s.ID, rows, size)
	}
	return faults, err
}

// Strays returns a line for each set that is gone and has left rows or entries behind, which would
// never be reclaimed.
func Strays(tx sqlite.Querier) (faults []string, err error) {
	var sets []ID
	if err := tx.Select(&sets, `SELECT id FROM table_sets ORDER BY id`); err != nil {
		return nil, err
	}
	from := ID(0)
	for _, upTo := range append(sets, mostSets) {
		found, err := tx.Scan(nil, `SELECT 1 FROM stored_rows WHERE id >= ? AND id < ?
			UNION ALL SELECT 1 FROM index_entries WHERE entry >= ? AND entry < ?`, from.base(), upTo.base(), from.appendTo(nil), upTo.appendTo(nil))
		if err != nil {
			return faults, err
		}
		if found {
			faults = append(faults, fmt.Sprintf("SafeReclaim: rows or entries from table set %d on would never be reclaimed", from))
		}
		from = upTo + 1
	}
	return faults, nil
}
