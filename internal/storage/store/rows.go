package store

import (
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Rows reads one table set in one admitted transaction. Values are in stored form.
type Rows struct {
	a       access
	set     tableset.Set
	overlay tableset.ID // if not 0, Select, Count and Get show pending mutations
	mark    string      // if not empty, a field that is set to true in each row that they have effects on
}

// A Stored row also has a number, which it keeps for as long as it is in its table set.
type Stored = tableset.Stored

// beside returns another table set of the generation.
func (r Rows) beside(id tableset.ID) tableset.Set {
	return tableset.Set{Tx: r.a, ID: id, Indexes: r.set.Indexes}
}

// Select calls fn with each row of a valid query. value is valid only until fn returns.
func (r Rows) Select(q query.Query, fn func(key string, value []byte) error) error {
	if r.overlay != 0 {
		return r.selectOverlaid(q, fn)
	}
	return r.set.Search(q).Each(fn)
}

// Values is [Rows.Select] for a caller that can sort. Either the rows come in order with
// empty sort keys, or they are to be sorted by those that they come with.
func (r Rows) Values(q query.Query, fn func(sortKey []byte, key string, value []byte) error) error {
	search := r.set.Search(q).Except(r.overlay)
	inOrder := func(key string, value []byte) error { return fn(nil, key, value) }
	switch sorts := search.Sorts(); {
	case !sorts && r.overlay == 0:
		return search.Each(inOrder)
	case !sorts:
		return r.selectOverlaid(q, inOrder)
	}
	if err := search.Unsorted(fn); err != nil || r.overlay == 0 {
		return err
	}
	return r.beside(r.overlay).Search(q).Unsorted(func(sortKey []byte, key string, value []byte) error { return fn(sortKey, key, r.marked(value)) })
}

// Count returns how many rows a valid query has.
func (r Rows) Count(q query.Query) (int, error) {
	if r.overlay != 0 {
		return r.countOverlaid(q)
	}
	return r.set.Search(q).Count()
}

// Len returns the number of rows in all tables.
func (r Rows) Len() (int64, error) { return r.set.Len() }

// Bytes returns the size of all keys and values. It reads every row.
func (r Rows) Bytes() (int64, error) { return r.set.Bytes() }

// Indexed reports whether an index on table begins with field.
func (r Rows) Indexed(table string, field query.Path) bool { return r.set.Indexed(table, field) }

// Get returns the value of the row under (table, key), or nil if there is none.
func (r Rows) Get(table, key string) (value []byte, err error) {
	if r.overlay != 0 {
		switch value, err = r.beside(r.overlay).Get(table, key); {
		case err != nil, string(value) == tableset.Tombstone:
			return nil, err
		case value != nil:
			return r.marked(value), nil
		}
	}
	return r.set.Get(table, key)
}

// Lookup returns the row under (table, key) with its metadata and holders.
func (r Rows) Lookup(table, key string) (row Stored, found bool, err error) {
	return r.set.Lookup(table, key)
}

// LookupAll calls fn with each stored row that a change of a batch is for.
func (r Rows) LookupAll(b *change.Batch, fn func(Stored) error) error {
	for _, c := range b.Sorted() {
		row, found, err := r.Lookup(c.Table, c.Key)
		if found {
			err = fn(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Each calls fn with every row, by table and key.
func (r Rows) Each(fn func(Stored) error) error { return r.set.Each(fn) }

// Page returns the next rows in order of number, as many as one step handles.
func (r Rows) Page(after int64) ([]Stored, error) { return r.set.Page(after) }

// Held returns the next rows that have holder, in order of table and key. after is
// the last row of the page before, or nil.
func (r Rows) Held(holder string, after *source.Row) ([]Stored, error) {
	return r.set.Held(holder, after)
}

// Keys calls fn with the number, table and key of every row.
func (r Rows) Keys(fn tableset.KeyFunc) error { return r.set.Keys(fn) }

// HasDefaultTable reports whether the default table has a row, even if pending mutations delete it.
func (r Rows) HasDefaultTable() (bool, error) {
	for _, id := range []tableset.ID{r.set.ID, r.overlay} {
		if id == 0 {
			continue
		}
		if n, err := r.beside(id).Search(query.All().Limit(1)).Count(); n > 0 || err != nil {
			return n > 0, err
		}
	}
	return false, nil
}

// Tables returns the names of the tables that have rows, in order.
func (r Rows) Tables() ([]string, error) {
	names, err := r.set.Tables()
	if err != nil || r.overlay == 0 {
		return names, err
	}
	pending, err := r.beside(r.overlay).Tables()
	names = slices.DeleteFunc(append(names, pending...), func(name string) bool {
		if err != nil || strings.HasPrefix(name, covered) {
			return true
		}
		var n int
		n, err = r.Count(query.All().From(name).Limit(1))
		return n == 0
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// apply writes a batch to a table set that has no tail, and returns the changes that made a difference.
func apply(set tableset.Set, b *change.Batch) (changed []*change.Checked, err error) {
	sorted, editor := b.Sorted(), set.Edit()
	changed = sorted[:0]
	for _, c := range sorted {
		differs, err := editor.Apply(*c)
		if err != nil {
			return nil, err
		}
		if differs {
			changed = append(changed, c)
		}
	}
	return changed, editor.Flush()
}
