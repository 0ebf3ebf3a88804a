package adhoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// An origin is where an SQL table has its rows.
type origin struct{ collection, table string }

// String returns the table's full name in SQL.
func (o origin) String() string {
	if o.table == "" {
		return o.collection
	}
	return o.collection + "." + o.table
}

// A snapshot is a scope in one transaction.
type snapshot struct {
	Scope
	tx          *sqlite.Tx
	copies      map[string]*read.Copy // nil for a collection that was looked for and not found
	collections []string              // nil until they are listed

	// used has the fields of each table that has been read, or was to be.
	used map[origin][]Field
	// known is the same for the earlier results of a live statement. Those tables and columns outlast
	// their last row.
	known map[origin][]Field
}

func (s Scope) snapshot(tx *sqlite.Tx) *snapshot {
	return &snapshot{Scope: s, tx: tx, copies: map[string]*read.Copy{}, used: map[origin][]Field{}}
}

func (at *snapshot) take(collection string) (*read.Copy, error) {
	if rows := at.copies[collection]; rows != nil {
		return rows, nil
	}
	at.copies[collection] = nil
	rows, err := at.Peek.Take(admit.Peek(at.tx, "", wall.Now(at.Peek.Store.Clock)), collection, read.Request{})
	if err != nil {
		return nil, err
	}
	at.copies[collection] = rows
	return rows, nil
}

// list returns the names of the scope's collections, in order.
func (at *snapshot) list() (names []string, err error) {
	if at.collections == nil {
		at.collections, err = store.Collections(at.tx, at.Peek.Scope)
	}
	return at.collections, err
}

// locate returns the table that a name stands for. That is a collection, or else a collection's table
// by its full name, or else the only table in the scope that has this name of its own.
func (at *snapshot) locate(name string) (origin, error) {
	collections, err := at.list()
	if err != nil {
		return origin{}, err
	}
	name = fold(name)
	var found []origin
	for _, collection := range collections {
		if fold(collection) == name {
			found = append(found, origin{collection: collection})
		}
	}
	if found == nil {
		found, err = at.search(collections, func(collection string) bool { return strings.HasPrefix(name, fold(collection)+".") },
			func(o origin) bool { return fold(o.String()) == name })
	}
	if found == nil && err == nil {
		found, err = at.search(collections, func(string) bool { return true }, func(o origin) bool { return fold(o.table) == name })
	}
	switch {
	case err != nil:
		return origin{}, err
	case len(found) > 1:
		return origin{}, fmt.Errorf("the table %q could be any of %q; use a full name, and give collections names that differ in more than case", name, found)
	case len(found) == 0:
		return origin{}, at.missing(name, collections)
	}
	return found[0], nil
}

// search returns the named tables that fit, of the collections that are worth a look.
func (at *snapshot) search(collections []string, worth func(string) bool, fits func(origin) bool) (found []origin, err error) {
	for _, collection := range collections {
		if !worth(collection) {
			continue
		}
		tables, err := at.tables(collection)
		if err != nil && !errors.Is(err, read.ErrNotReady) {
			return nil, err
		}
		for _, table := range tables {
			if o := (origin{collection, table}); table != "" && fits(o) {
				found = append(found, o)
			}
		}
	}
	return found, nil
}

// tables returns those of a collection that have rows, an index, a declaration or their source's description, in order.
func (at *snapshot) tables(collection string) ([]string, error) {
	rows, err := at.take(collection)
	if err != nil {
		return nil, err
	}
	stored, err := at.Engine.found.tables(rows)
	if err != nil {
		return nil, err
	}
	return at.withEmpty(collection, rows, stored)
}

// withEmpty adds to a collection's stored tables those that are known without a row.
func (at *snapshot) withEmpty(collection string, rows *read.Copy, stored []string) ([]string, error) {
	tables := slices.Concat(stored, rows.Rows.IndexedTables())
	for _, d := range at.Declared {
		if table, ok := strings.CutPrefix(d.table, collection+"."); ok {
			tables = append(tables, table)
		}
	}
	for o := range at.known {
		if o.collection == collection && o.table != "" {
			tables = append(tables, o.table)
		}
	}
	return rows.Rows.WithDescribed(tables)
}

// missing says why a name stands for no table. One that may yet be loaded is not ready.
func (at *snapshot) missing(name string, collections []string) error {
	for _, collection := range collections {
		if !strings.HasPrefix(name, fold(collection)+".") {
			continue
		}
		rows, err := at.take(collection)
		if err != nil {
			return err
		}
		if !rows.Whole() {
			return rows.NotReady(collection)
		}
	}
	var absent error
	for _, collection := range at.expected(name) {
		_, err := at.take(collection) // a live statement then waits for each of them
		absent = cmp.Or(absent, err)
	}
	if absent != nil {
		return absent
	}
	var names []string
	for _, collection := range collections {
		tables, _ := at.tables(collection) // a collection that cannot be read is still named
		if len(tables) == 0 {
			tables = []string{""}
		}
		for _, table := range tables {
			names = append(names, origin{collection, table}.String())
		}
	}
	return fmt.Errorf("no such table: %s; the tables in this scope are %q, and one with no rows is known only if it is declared, indexed or named by its source", name, names)
}

// expected returns the collections that may have a table which has been declared, or has been read before.
// There are several if a declared name has dots, since a collection's own name may have some too.
func (at *snapshot) expected(name string) (collections []string) {
	for o := range at.known {
		if fold(o.String()) == name || fold(o.table) == name {
			return []string{o.collection}
		}
	}
	for _, d := range at.Declared {
		if fold(d.table) != name && !strings.HasSuffix(fold(d.table), "."+name) {
			continue
		}
		for i, c := range d.table + "." {
			if c == '.' {
				collections = append(collections, d.table[:i])
			}
		}
	}
	return collections
}

// exists fails unless a table can be read. A collection whose rows are all in named tables is no table
// itself, since an empty result would pass for an answer.
func (at *snapshot) exists(o origin) error {
	rows, err := at.take(o.collection)
	if err != nil {
		return err
	}
	stored, err := at.Engine.found.tables(rows)
	if err != nil || slices.Contains(stored, o.table) {
		return err
	}
	tables, err := at.withEmpty(o.collection, rows, stored)
	switch {
	case err != nil, slices.Contains(tables, o.table):
		return err
	case o.table != "":
		return errOutdated
	case len(stored) == 0:
		return nil
	}
	var names []origin
	for _, table := range tables {
		names = append(names, origin{o.collection, table})
	}
	return fmt.Errorf("%w: the collection %q has only named tables, which are %q", read.ErrNoTable, o.collection, names)
}
