package store

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/query"
)

// Unordered is [Rows.Select] in whatever order is quickest, for a query with no order and no window. Unless
// keyed is set, the keys may be empty.
func (r Rows) Unordered(q query.Query, keyed bool, fn func(key string, value []byte) error) error {
	if err := r.set.Search(q).Except(r.overlay).Unordered(keyed, fn); err != nil || r.overlay == 0 {
		return err
	}
	return r.beside(r.overlay).Search(q).Unordered(keyed, func(key string, value []byte) error { return fn(key, r.marked(value)) })
}

// A Tally says how rows may be counted where they would be read.
type Tally = tableset.Tally

// Tally is [Rows.Select] for a query with no window. It keeps only the first term of the order.
func (r Rows) Tally(q query.Query, t Tally) error {
	if r.overlay != 0 {
		return r.Select(q, func(key string, value []byte) error { return t.Add(key, value, 1) })
	}
	return r.set.Search(q).Tally(t)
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

// Describe stores the source's tables with their columns. See [source.Result.Tables].
func (w Writer) Describe(tables map[string][]string) error {
	text, _ := json.Marshal(tables) // strings always have JSON
	_, err := w.admission.Exec(`UPDATE positions SET described = ?1 WHERE physical_id = ?2 AND described != ?1`, string(text), w.admission.PhysicalID())
	return err
}

// Described returns what [Writer.Describe] has stored.
func (r Rows) Described() (tables map[string][]string, err error) {
	var text string
	found, err := r.a.Scan([]any{&text}, `SELECT described FROM positions WHERE physical_id = ?`, r.a.PhysicalID())
	if err := positionError(r.a, found, err); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(text), &tables); err != nil {
		return nil, fmt.Errorf("%w: the tables that the source has described: %w", sqlite.ErrDamaged, err)
	}
	return tables, nil
}

// WithDescribed returns some tables and those that the source has described, in order and each once.
func (r Rows) WithDescribed(tables []string) ([]string, error) {
	described, err := r.Described()
	all := slices.AppendSeq(slices.Clone(tables), maps.Keys(described))
	slices.Sort(all)
	return slices.Compact(all), err
}
