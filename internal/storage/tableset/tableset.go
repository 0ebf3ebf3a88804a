// Package tableset stores sets of rows, keeps their indexes and answers queries from them.
//
// All sets share two SQL tables, so a new one costs other connections nothing. In stored_rows
// each set has a range of IDs. In index_entries it has a range of blobs, which this package
// computes so that they sort as the comparison rules say. SQLite only walks those ranges. Filters
// and orders run in Go, by package match, as they do for live queries and in the authority.
//
// While a set is hidden from readers, its newest rows may have no entries yet. They are its tail.
// A [Directory] finds them by key, until [Set.TailEntries] sorts their entries to be added in
// order. A load so writes each page of an index once for each tail, whatever the order of its rows.
package tableset

import (
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// An ID names a set. It is never used again, and 0 stands for no set.
type ID int64

// A row's ID in SQL is its set's ID, and then its number in that set in this many bits.
const numberBits = 35

const (
	mostSets   = 1<<(63-numberBits) - 1
	mostNumber = 1<<numberBits - 1
)

// base is what is added to a row's number to give its ID in SQL.
func (id ID) base() int64 { return int64(id) << numberBits }

// A Set is one set of rows in one transaction. Values are in stored form.
type Set struct {
	Tx      sqlite.Querier
	ID      ID
	Indexes []Index

	// Tail is the number of the first row that has no entries, or 0 if all have. Only the
	// methods that find a row by its key or its number see such rows.
	Tail int64
	// Directory is needed for a hidden set, and is nil for any other.
	Directory *Directory
}

// ErrTail refuses what needs the entries of a set that has a tail.
var ErrTail = errors.New("rows were staged meanwhile, which are not indexed yet")

var errNoIDs = errors.New("the file has used up the IDs of its table sets; make a new file")

// Create makes an empty set.
func Create(tx sqlite.Querier) (id ID, err error) {
	_, err = tx.Get(&id, `INSERT INTO table_sets DEFAULT VALUES RETURNING id`)
	if id > mostSets {
		return 0, errNoIDs
	}
	return id, err
}

// ReadTail returns what [Set.Tail] must be for a hidden set.
func (s Set) ReadTail() (tail int64, err error) {
	_, err = s.Tx.Scan([]any{&tail}, `SELECT tail FROM table_sets WHERE id = ?`, int64(s.ID))
	return tail, err
}

// Len returns the number of rows in all tables.
func (s Set) Len() (n int64, err error) {
	_, err = s.Tx.Scan([]any{&n}, `SELECT size FROM table_sets WHERE id = ?`, int64(s.ID))
	return n, err
}

// Bytes returns the size of all keys and values. It reads every row.
func (s Set) Bytes() (n int64, err error) {
	_, err = s.Tx.Scan([]any{&n}, `SELECT coalesce(sum(octet_length(key) + octet_length(value)), 0) FROM stored_rows WHERE id > ? AND id <= ?`,
		s.ID.base(), s.ID.base()+mostNumber)
	return n, err
}

// Tables returns the names of the tables that have rows, in order.
func (s Set) Tables() (names []string, err error) {
	for r := under(s.ID.prefix(byKey)); ; {
		var name string
		found, err := s.Tx.Scan([]any{&name}, `SELECT tbl FROM `+entriesToRows+` WHERE entry >= ? AND entry < ? ORDER BY entry LIMIT 1`, s.ID.base(), r.lo, r.hi)
		if !found {
			return names, err
		}
		names = append(names, name)
		r.lo = past(s.ID.table(byKey, name))
	}
}

// entriesToRows takes the set's base. An entry that has no row gives NULLs, which are read as damage.
const entriesToRows = `index_entries AS e LEFT JOIN stored_rows AS r ON r.id = ? + e.number`

// Indexed reports whether an index on table begins with field.
func (s Set) Indexed(table string, field []string) bool {
	return slices.ContainsFunc(s.Indexes, func(ix Index) bool { return ix.serves(table) && slices.Equal(ix.Fields[0], field) })
}

// The bounds of one page of rows.
const (
	pageRows  = change.StepRows
	pageBytes = change.StepBytes
)

// errEnough ends a loop over rows early.
var errEnough = errors.New("enough rows")

// unless returns err, or nil if it is the given signal.
func unless(signal, err error) error {
	if errors.Is(err, signal) {
		return nil
	}
	return err
}

// ForgetPages frees SQLite's cache, ahead of a step of work that passes over each page once. Such
// pages would fill it to no purpose, and the driver's allocator takes twice its size.
func (s Set) ForgetPages() error {
	_, err := s.Tx.Exec(`PRAGMA shrink_memory`)
	return err
}
