package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/words"
	"github.com/claimcache/claimcache/query"
)

// An Index orders the rows of a table by the values of some fields, and then by key. Indexes are
// listed in the store, so a replica that was not told of one still keeps it right.
type Index struct {
	Table string       `json:"table"`
	Field query.Path   `json:"field"`
	Then  []query.Path `json:"then,omitempty"`
	// Unicode names the tables by which its text was folded, if it is.
	Unicode string `json:"unicode,omitempty"`
	// Timed has the places of those of its fields that have ever held a time.
	Timed []int `json:"timed,omitempty"`
	// Far has the places of those that have ever held a time which sorts far from its text.
	Far []int `json:"far,omitempty"`
}

// Timeless reports whether an index shows that no row of a table has a time in a field.
func (tx *Tx) Timeless(table string, field query.Path) bool {
	return tx.neverNoted(table, field, func(ix Index) []int { return ix.Timed })
}

// Near is [Tx.Timeless] for the times that [predicate.IsFar] tells.
func (tx *Tx) Near(table string, field query.Path) bool {
	return tx.neverNoted(table, field, func(ix Index) []int { return ix.Far })
}

func (tx *Tx) neverNoted(table string, field query.Path, noted func(Index) []int) bool {
	return slices.ContainsFunc(tx.head.indexes, func(ix Index) bool {
		place := slices.IndexFunc(ix.fields(), func(own query.Path) bool { return slices.Equal(own, field) })
		return ix.Table == table && place >= 0 && !slices.Contains(noted(ix), place)
	})
}

// noteTimes adds to Timed and Far the fields in which a row has a time, and reports whether any is new.
func (ix *Index) noteTimes(row []byte) (added bool) {
	fields := Row{Value: row}.Fields()
	for place, field := range ix.fields() {
		if kind := derived.KindOf(field); kind != derived.None && kind != derived.Fold {
			continue
		}
		v := fields.Field(field)
		if v.IsTime() && !slices.Contains(ix.Timed, place) {
			ix.Timed, added = append(ix.Timed, place), true
		}
		if predicate.IsFar(v) && !slices.Contains(ix.Far, place) {
			ix.Far, added = append(ix.Far, place), true
		}
	}
	return added
}

func (ix Index) fields() []query.Path { return append([]query.Path{ix.Field}, ix.Then...) }

// many reports whether a row has a term for each of the many values of the first field.
func (ix Index) many() bool { return derived.KindOf(ix.Field).Many() }

// stamped returns ix as this program would build it.
func (ix Index) stamped() Index {
	ix.Unicode = ""
	if slices.ContainsFunc(ix.fields(), folds) {
		ix.Unicode = words.Version
	}
	return ix
}

func folds(field query.Path) bool {
	if kind := derived.KindOf(field); kind == derived.None || kind == derived.Fold || kind == derived.Words {
		return kind != derived.None
	}
	return slices.ContainsFunc(derived.Sources(field), func(source string) bool { return folds(query.ParsePath(source)) })
}

// foreign reports whether this program may compute other terms than the one that built ix.
func (ix Index) foreign() bool { return ix.Unicode != "" && ix.Unicode != words.Version }

// terms returns those of a row, in order and each once. An absent row has none.
func (ix Index) terms(row []byte) (terms [][]byte) {
	if row == nil {
		return nil
	}
	fields, prefix := Row{Value: row}.Fields(), ix.prefix()
	firsts := []query.Value{fields.Field(ix.Field)}
	if ix.many() {
		firsts = fields.Many(ix.Field)
	}
	for _, first := range firsts {
		term := extend(prefix, first)
		for _, field := range ix.Then {
			term = extend(term, fields.Field(field))
		}
		terms = append(terms, cut(term))
	}
	slices.SortFunc(terms, bytes.Compare)
	return slices.CompactFunc(terms, bytes.Equal)
}

type termChanges struct {
	gone, made []any // pairs of a term and an ID
	timed      bool  // an index's Timed or Far has grown
}

// add notes the terms that a write changes, and updates the indexes' Timed and Far.
func (c *termChanges) add(indexes []Index, name Name, before, after []byte) error {
	table, _ := name.Split()
	for i, ix := range indexes {
		if ix.Table != table {
			continue
		}
		if ix.foreign() {
			return fmt.Errorf("a replica with Unicode %s has built an index of the table %q, and this one has %s; build all replicas alike, and restart this one", ix.Unicode, table, words.Version)
		}
		if after != nil && indexes[i].noteTimes(after) {
			c.timed = true
		}
		old, next := ix.terms(before), ix.terms(after)
		c.gone, c.made = appendOnlyIn(c.gone, name, old, next), appendOnlyIn(c.made, name, next, old)
	}
	return nil
}

// appendOnlyIn appends a pair for each of a row's terms that others, which are in order, lack.
func appendOnlyIn(pairs []any, name Name, terms, others [][]byte) []any {
	for _, term := range terms {
		if _, both := slices.BinarySearchFunc(others, term, bytes.Compare); !both {
			pairs = append(pairs, term, name.id())
		}
	}
	return pairs
}

func (c *termChanges) write(tx *Tx) error {
	for pair := range slices.Chunk(c.gone, 2) {
		if err := tx.Exec(`DELETE FROM claimcache_terms WHERE term = ? AND id = ?`, pair...); err != nil {
			return err
		}
	}
	return tx.insert(`INSERT INTO claimcache_terms VALUES %s`, 2, c.made)
}

// addIndexes builds those that are new, those that a migration has left unbuilt, and those of another
// version of Unicode.
func (tx *Tx) addIndexes(indexes []Index) error {
	var text []byte
	if _, err := tx.get(`SELECT unbuilt FROM claimcache_head`, nil, &text); err != nil {
		return err
	}
	var unbuilt []Index
	if err := json.Unmarshal(text, &unbuilt); err != nil {
		return err
	}
	for _, ix := range tx.head.indexes {
		if !ix.foreign() {
			continue
		}
		all := rangeUnder(ix.prefix())
		if err := tx.Exec(`DELETE FROM claimcache_terms WHERE term >= ? AND term < ?`, all.lo, all.hi); err != nil {
			return err
		}
		unbuilt = append(unbuilt, ix)
	}
	if len(unbuilt)+len(indexes) == 0 {
		return nil
	}
	tx.head.indexes = slices.DeleteFunc(tx.head.indexes, Index.foreign)
	for _, ix := range append(unbuilt, indexes...) {
		ix = ix.stamped()
		if slices.ContainsFunc(tx.head.indexes, func(o Index) bool { return bytes.Equal(o.prefix(), ix.prefix()) }) {
			continue
		}
		tx.head.indexes = append(tx.head.indexes, ix)
		if err := tx.fillLast(); err != nil {
			return err
		}
	}
	return tx.saveIndexes()
}

func (tx *Tx) saveIndexes() error {
	list, err := json.Marshal(tx.head.indexes)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE claimcache_head SET indexes = ?, unbuilt = '[]'`, string(list))
}

// fillLast builds the last of the head's indexes.
func (tx *Tx) fillLast() error {
	last := tx.head.indexes[len(tx.head.indexes)-1:]
	for from, end := bounds(last[0].Table); ; {
		var terms termChanges
		more := false
		err := tx.rows(`id >= ? AND id < ? AND value IS NOT NULL ORDER BY id LIMIT 1000`, []any{from, end}, func(row Row) error {
			from, more = append(row.Name.id(), 0), true
			return terms.add(last, row.Name, nil, row.Value)
		})
		if err != nil || !more {
			return err
		}
		if err := terms.write(tx); err != nil {
			return err
		}
	}
}
