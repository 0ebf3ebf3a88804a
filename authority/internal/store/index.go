package store

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/claimcache/claimcache/query"
)

// An Index orders the rows of a table by the values of some fields, and then by key. Indexes are
// listed in the store, so a replica that was not told of one still keeps it right.
type Index struct {
	Table string       `json:"table"`
	Field query.Path   `json:"field"`
	Then  []query.Path `json:"then,omitempty"`
}

func (ix Index) fields() []query.Path { return append([]query.Path{ix.Field}, ix.Then...) }

// term returns nil for an absent row.
func (ix Index) term(row []byte) []byte {
	if row == nil {
		return nil
	}
	fields := Row{Value: row}.Fields()
	term := ix.prefix()
	for _, field := range ix.fields() {
		term = extend(term, fields.Field(field))
	}
	return cut(term)
}

// termChanges holds pairs of a term and an ID.
type termChanges struct{ gone, made []any }

func (c *termChanges) add(indexes []Index, name Name, before, after []byte) {
	table, _ := name.Split()
	for _, ix := range indexes {
		if ix.Table != table {
			continue
		}
		old, next := ix.term(before), ix.term(after)
		if bytes.Equal(old, next) {
			continue
		}
		if old != nil {
			c.gone = append(c.gone, old, name.id())
		}
		if next != nil {
			c.made = append(c.made, next, name.id())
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

// addIndexes builds those that are new, and those that a migration has left unbuilt.
func (tx *Tx) addIndexes(indexes []Index) error {
	var text []byte
	if _, err := tx.get(`SELECT unbuilt FROM claimcache_head`, nil, &text); err != nil {
		return err
	}
	var unbuilt []Index
	if err := json.Unmarshal(text, &unbuilt); err != nil || len(unbuilt)+len(indexes) == 0 {
		return err
	}
	for _, ix := range append(unbuilt, indexes...) {
		if slices.ContainsFunc(tx.head.indexes, func(o Index) bool { return bytes.Equal(o.prefix(), ix.prefix()) }) {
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
	return tx.Exec(`UPDATE claimcache_head SET indexes = ?, unbuilt = '[]'`, string(list))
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
