package store

import (
	"github.com/claimcache/claimcache/query"
)

// Unordered is [Rows.Select] in whatever order is quickest, for a query with no order and no window.
func (r Rows) Unordered(q query.Query, fn func(key string, value []byte) error) error {
	if err := r.set.Search(q).Except(r.overlay).Unordered(fn); err != nil || r.overlay == 0 {
		return err
	}
	return r.beside(r.overlay).Search(q).Unordered(func(key string, value []byte) error { return fn(key, r.marked(value)) })
}

// Indexes returns the fields of each index that a search of table can use.
func (r Rows) Indexes(table string) [][]query.Path { return r.set.IndexesOf(table) }

// IndexedTables returns the tables that have an index of their own.
func (r Rows) IndexedTables() (tables []string) {
	for _, ix := range r.set.Indexes {
		if ix.Table != nil {
			tables = append(tables, *ix.Table)
		}
	}
	return tables
}
