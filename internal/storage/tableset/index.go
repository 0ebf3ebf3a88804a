package tableset

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/base/words"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// An Index orders the rows of each table by some of their fields, and then by key.
type Index struct {
	Fields []query.Path `json:"fields"`
	Table  *string      `json:"table,omitempty"` // the only table that it is for, if any

	Number int64 `json:"number"` // tells its entries from those of the set's other indexes
	// Building says that older rows may lack entries. Writes keep the index, and no read uses it.
	Building bool `json:"building,omitempty"`
	// Declared is about when a run last asked for it, in Unix seconds.
	Declared int64 `json:"declared,omitempty"`
	// Unicode names the tables by which its derived fields were computed, if it has any.
	Unicode string `json:"unicode,omitempty"`
}

// The numbers of the two indexes that every set has, and of the first that is declared.
const (
	byKey = iota
	byHolder
	FirstIndex
)

// Same reports whether two declarations are of one index.
func (ix Index) Same(other Index) bool {
	sameTable := ix.Table == other.Table || ix.Table != nil && other.Table != nil && *ix.Table == *other.Table
	return sameTable && slices.EqualFunc(ix.Fields, other.Fields, slices.Equal)
}

func (ix Index) covers(table string) bool { return ix.Table == nil || *ix.Table == table }

func (ix Index) serves(table string) bool { return !ix.Building && !ix.Outdated() && ix.covers(table) }

// Outdated reports whether this program would compute other entries than the index has.
func (ix Index) Outdated() bool { return ix.Unicode != "" && ix.Unicode != words.Version }

// Stamped returns a new index with the version of what its entries depend on.
func (ix Index) Stamped() Index {
	if slices.ContainsFunc(ix.Fields, func(field query.Path) bool { return derived.KindOf(field) != derived.None }) {
		ix.Unicode = words.Version
	}
	return ix
}

// many reports whether the index has an entry for each of the many values of its first field.
func (ix Index) many() bool { return len(ix.Fields) > 0 && derived.KindOf(ix.Fields[0]).Many() }

// firsts returns the values that a row has in the first field, each once.
func (ix Index) firsts(row *match.Row, one []query.Value) []query.Value {
	if !ix.many() {
		return append(one, row.Field(ix.Fields[0]))
	}
	values := slices.SortedFunc(slices.Values(row.Many(ix.Fields[0])), query.Value.Compare)
	return slices.CompactFunc(values, func(a, b query.Value) bool { return a.Compare(b) == 0 })
}

// An entry is a blob that stands for one row in one index. It is part of the stored format:
//
//	by key      set, 0, table, key
//	by holder   set, 1, holder, table, key
//	declared    set, number, table, the value of each field, key

// appendTo appends the ID so that later sets sort later. SQLite is quickest at the end of a table.
func (id ID) appendTo(dst []byte) []byte {
	size := (bits.Len64(uint64(id)) + 7) / 8
	var whole [8]byte
	binary.BigEndian.PutUint64(whole[:], uint64(id))
	return append(append(dst, byte(size)), whole[8-size:]...)
}

// prefix returns what every entry of one index begins with.
func (id ID) prefix(index int64) []byte {
	return binary.AppendUvarint(id.appendTo(make([]byte, 0, 64)), uint64(index))
}

func (id ID) table(index int64, table string) []byte {
	return sortkey.AppendText(id.prefix(index), table)
}

func (id ID) keyEntry(table, key string) []byte { return append(id.table(byKey, table), key...) }

// A choice says which of a row's entries are wanted.
type choice struct {
	key, holders bool
	indexes      []Index
}

func (s Set) allEntries() choice { return choice{key: true, holders: true, indexes: s.Indexes} }

// each calls fn with a row's entries, which are without their set's ID. They are built in buf, one after another.
func (c choice) each(buf *[]byte, row *source.Row, fn func(entry []byte)) {
	emit := func(start []byte) {
		*buf = append(start, row.Key...)
		fn(*buf)
	}
	if c.key {
		emit(sortkey.AppendText(append((*buf)[:0], byKey), row.Table))
	}
	if c.holders {
		for _, holder := range row.Holders {
			emit(sortkey.AppendText(sortkey.AppendText(append((*buf)[:0], byHolder), holder), row.Table))
		}
	}
	fields := match.Row{Value: row.Value}
	for _, ix := range c.indexes {
		if !ix.covers(row.Table) {
			continue
		}
		var one [1]query.Value
		for _, first := range ix.firsts(&fields, one[:0]) {
			entry := sortkey.AppendText(binary.AppendUvarint((*buf)[:0], uint64(ix.Number)), row.Table)
			entry = sortkey.Append(entry, first)
			for _, field := range ix.Fields[1:] {
				entry = sortkey.Append(entry, fields.Field(field))
			}
			emit(entry)
		}
	}
}

// entriesOf returns a row's entries, whole and in order. A nil row has none.
func (s Set) entriesOf(c choice, row *source.Row) (entries [][]byte) {
	if row == nil {
		return nil
	}
	buf := make([]byte, 0, 128)
	c.each(&buf, row, func(entry []byte) { entries = append(entries, s.ID.whole(entry)) })
	slices.SortFunc(entries, bytes.Compare)
	return entries
}

// whole returns a copy of an entry with the set's ID before it.
func (id ID) whole(entry []byte) []byte {
	return append(id.appendTo(make([]byte, 0, 5+len(entry))), entry...)
}

// A stretch is the entries from lo up to, but not including, hi.
type stretch struct{ lo, hi []byte }

// under returns the entries that begin with prefix.
func under(prefix []byte) stretch { return stretch{prefix, past(prefix)} }

// past returns the least blob that sorts after all that begin with prefix. Some byte of every
// prefix is below 0xff, since it begins with a size.
func past(prefix []byte) []byte {
	last := len(prefix) - 1
	for prefix[last] == 0xff {
		last--
	}
	return append(prefix[:last:last], prefix[last]+1)
}

// next returns the least blob that sorts after entry.
func next(entry []byte) []byte { return append(slices.Clip(entry), 0) }
