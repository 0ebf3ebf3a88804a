package tableset

import (
	"fmt"

	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// A Stored row also has a number, which it keeps for as long as it is in its set.
type Stored struct {
	source.Row
	Number int64
}

const storedColumns = `id, tbl, key, value, meta, holders`

// scanStored reads storedColumns.
func scanStored(scan func(columns ...any) error) (s Stored, err error) {
	var holders []byte
	if err := scan(&s.Number, &s.Table, &s.Key, (*[]byte)(&s.Value), &s.Meta, &holders); err != nil {
		return Stored{}, err
	}
	s.Number &= mostNumber
	if holders != nil {
		var list []string // so that s stays off the heap
		if err := json.Unmarshal(holders, &list); err != nil {
			return Stored{}, fmt.Errorf("%w (the holders of the row %q: %w)", sqlite.ErrDamaged, s.Key, err)
		}
		s.Holders = list
	}
	return s, nil
}

// one returns the first row of a query for storedColumns.
func (s Set) one(from string, args ...any) (row Stored, found bool, err error) {
	row, err = scanStored(func(columns ...any) (err error) {
		found, err = s.Tx.Scan(columns, `SELECT `+storedColumns+` FROM `+from, args...)
		return err
	})
	return row, found, err
}

func (s Set) each(from string, args []any, fn func(Stored) error) error {
	return s.Tx.Each(`SELECT `+storedColumns+` FROM `+from, args, func(row sqlite.Row) error {
		stored, err := scanStored(row.Scan)
		if err != nil {
			return err
		}
		return fn(stored)
	})
}

func (s Set) page(from string, args ...any) (page []Stored, err error) {
	bytes := 0
	err = s.each(from, args, func(row Stored) error {
		page = append(page, row)
		bytes += len(row.Value)
		if bytes >= pageBytes || len(page) == pageRows {
			return errEnough
		}
		return nil
	})
	return page, unless(errEnough, err)
}

const (
	byEntry   = entriesToRows + ` WHERE entry = ?`
	byEntries = entriesToRows + ` WHERE entry >= ? AND entry < ? ORDER BY entry`
	byNumbers = `stored_rows WHERE id > ? AND id <= ? ORDER BY id`
)

// after returns the arguments of byNumbers for the rows after a number.
func (s Set) after(number int64) []any { return []any{s.ID.base() + number, s.ID.base() + mostNumber} }

// Get returns the value of the row under (table, key) in a set with no tail, or nil if there is none.
func (s Set) Get(table, key string) (value []byte, err error) {
	found, err := s.Tx.Scan([]any{&value}, `SELECT value FROM `+byEntry, s.ID.base(), s.ID.keyEntry(table, key))
	if found && value == nil {
		return nil, fmt.Errorf("%w (the row %q is indexed but missing)", sqlite.ErrDamaged, key)
	}
	return value, err
}

func (s Set) numbered(number int64) (row Stored, found bool, err error) {
	return s.one(`stored_rows WHERE id = ?`, s.ID.base()+number)
}

// Lookup returns the row under (table, key) with its metadata and holders.
func (s Set) Lookup(table, key string) (row Stored, found bool, err error) {
	if s.Directory == nil && s.Tail != 0 {
		return Stored{}, false, ErrTail
	}
	if s.Directory != nil {
		numbers, indexed := s.Directory.find(table, key)
		for _, number := range numbers {
			row, found, err = s.numbered(number)
			if err != nil || found && row.Table == table && row.Key == key {
				return row, found, err
			}
		}
		if !indexed {
			return Stored{}, false, nil
		}
	}
	return s.one(byEntry, s.ID.base(), s.ID.keyEntry(table, key))
}

// Each calls fn with every row, by table and key.
func (s Set) Each(fn func(Stored) error) error {
	if s.Tail != 0 {
		return ErrTail
	}
	r := under(s.ID.prefix(byKey))
	return s.each(byEntries, []any{s.ID.base(), r.lo, r.hi}, fn)
}

// Page returns the next rows in order of number, as many as one step handles.
func (s Set) Page(after int64) ([]Stored, error) { return s.page(byNumbers, s.after(after)...) }

// Held returns the next rows that have holder, in order of table and key. after is the last row
// of the page before, or nil.
func (s Set) Held(holder string, after *source.Row) ([]Stored, error) {
	if s.Tail != 0 {
		return nil, ErrTail
	}
	r := under(sortkey.AppendText(s.ID.prefix(byHolder), holder))
	if after != nil {
		r.lo = next(append(sortkey.AppendText(r.lo, after.Table), after.Key...))
	}
	return s.page(byEntries, s.ID.base(), r.lo, r.hi)
}

// A KeyFunc takes the number and the name of a row.
type KeyFunc func(number int64, table, key string) error

// Keys calls fn for every row, in order of number.
func (s Set) Keys(fn KeyFunc) error { return s.keys(byNumbers, s.after(0), fn) }

// KeysOutside calls fn for each row whose name other lacks.
func (s Set) KeysOutside(other Set, fn KeyFunc) error {
	if s.Tail != 0 || other.Tail != 0 {
		return ErrTail
	}
	r := under(s.ID.prefix(byKey))
	return s.keys(entriesToRows+` WHERE entry >= ? AND entry < ? AND `+lacks(`substr(e.entry, ?)`),
		[]any{s.ID.base(), r.lo, r.hi, other.ID.prefix(byKey), len(r.lo) + 1}, fn)
}

// lacks is the condition that no entry is made of an argument and then the expression rest.
func lacks(rest string) string {
	return `NOT EXISTS (SELECT 1 FROM index_entries AS other WHERE other.entry = CAST(? || ` + rest + ` AS BLOB))`
}

func (s Set) keys(from string, args []any, fn KeyFunc) error {
	var id int64
	var table, key string
	return s.Tx.Each(`SELECT id, tbl, key FROM `+from, args, func(row sqlite.Row) error {
		if err := row.Scan(&id, &table, &key); err != nil {
			return err
		}
		return fn(id&mostNumber, table, key)
	})
}
