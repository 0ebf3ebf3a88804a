package store

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// An Index finds the rows of a table by the value of a field. Indexes are listed in the
// store, so a replica that was not told of one still keeps it right.
type Index struct {
	Table string     `json:"table"`
	Field query.Path `json:"field"`
}

// term is part of the stored format. Values that are equal have one kind and one text.
func (ix Index) term(v query.Value) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d:%s%d%s", ix.Table, len(ix.Field.String()), ix.Field, v.Kind(), v))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// seek returns the fewest terms that find every row which filter selects.
func seek(indexes []Index, table string, filter predicate.Node) (terms []any, ok bool) {
	for _, ix := range indexes {
		if ix.Table != table {
			continue
		}
		values, listed := filter.Values(ix.Field).Points()
		if !listed || ok && len(values) >= len(terms) {
			continue
		}
		terms, ok = make([]any, len(values)), true
		for i, v := range values {
			terms[i] = ix.term(v)
		}
	}
	return terms, ok
}

// termChanges holds pairs of a term and an ID.
type termChanges struct{ gone, made []any }

func (c *termChanges) add(indexes []Index, name Name, before, after []byte) {
	table, _ := name.Split()
	for _, ix := range indexes {
		if ix.Table != table || before != nil && after != nil && rowjson.Field(before, ix.Field) == rowjson.Field(after, ix.Field) {
			continue
		}
		if before != nil {
			c.gone = append(c.gone, ix.term(rowjson.Field(before, ix.Field)), name.id())
		}
		if after != nil {
			c.made = append(c.made, ix.term(rowjson.Field(after, ix.Field)), name.id())
		}
	}
}

func (c *termChanges) write(tx *Tx) error {
	for pair := range slices.Chunk(c.gone, 2) {
		if err := tx.Exec(`DELETE FROM claimcache_terms WHERE term = ? AND id = ?`, pair...); err != nil {
			return err
		}
	}
	return tx.insert(`INSERT INTO claimcache_terms VALUES %s`, 2, c.made)
}

func (tx *Tx) addIndexes(indexes []Index) error {
	for _, ix := range indexes {
		if slices.ContainsFunc(tx.head.indexes, func(o Index) bool { return o.Table == ix.Table && slices.Equal(o.Field, ix.Field) }) {
			continue
		}
		if err := tx.fill(ix); err != nil {
			return err
		}
		tx.head.indexes = append(tx.head.indexes, ix)
	}
	list, err := json.Marshal(tx.head.indexes)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE claimcache_head SET indexes = ?`, string(list))
}

func (tx *Tx) fill(ix Index) error {
	for from, end := bounds(ix.Table); ; {
		var terms termChanges
		err := tx.rows(`id >= ? AND id < ? AND value IS NOT NULL ORDER BY id LIMIT 1000`, []any{from, end}, func(row Row) error {
			terms.add([]Index{ix}, row.Name, nil, row.Value)
			from = append(row.Name.id(), 0)
			return nil
		})
		if err != nil || terms.made == nil {
			return err
		}
		if err := terms.write(tx); err != nil {
			return err
		}
	}
}
