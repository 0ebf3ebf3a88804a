package generation

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/source"
)

func fault(c source.Change, err error) error {
	return &source.RowError{Table: c.Table, Key: c.Key, Err: err}
}

// CheckName checks a key, or the name of a collection, scope, table or holder.
func CheckName(name string) error {
	switch {
	case len(name) > limit.KeyBytes:
		return limit.Key()
	case !utf8.ValidString(name):
		return fmt.Errorf("%.40q is not UTF-8", name)
	}
	return nil
}

// A Checked change is within the limits, owns its memory and has its value in stored form.
type Checked struct{ source.Change }

// Check validates and copies c.
func Check(c source.Change) (Checked, error) {
	err := errors.Join(CheckName(c.Table), CheckName(c.Key))
	for _, holder := range c.Holders {
		err = errors.Join(err, CheckName(holder))
	}
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", source.ErrInvalidRow, err)
	case c.Op > source.Delete:
		err = fmt.Errorf("%w: unknown operation %d", source.ErrInvalidRow, c.Op)
	case c.Op == source.Delete:
		c.Value, c.Meta, c.Holders = nil, nil, nil
	case len(c.Value) > limit.RowBytes, len(c.Meta) > limit.RowBytes:
		err = limit.Row()
	case c.Op == source.Put || c.Value != nil:
		c.Value, err = rowjson.Append(make([]byte, 0, len(c.Value)), c.Value)
	}
	if err != nil {
		return Checked{}, fault(c, err)
	}
	c.Meta, c.Holders = bytes.Clone(c.Meta), slices.Clone(c.Holders)
	slices.Sort(c.Holders)
	c.Holders = slices.Compact(c.Holders)
	return Checked{c}, nil
}

// Then returns the one change that does c and then next to the same row.
func (c Checked) Then(next Checked) (Checked, error) {
	if next.Op != source.Patch {
		return next, nil
	}
	var err error
	switch {
	case c.Op == source.Delete:
		err = source.ErrAbsentRow
	case c.Value == nil:
		c.Value = next.Value
	case next.Value != nil:
		c.Value, err = rowjson.Merge(c.Value, next.Value)
	}
	if err != nil {
		return Checked{}, fault(c.Change, err)
	}
	if next.Meta != nil {
		c.Meta = next.Meta
	}
	if next.Holders != nil {
		c.Holders = next.Holders
	}
	return c, nil
}

// PutOf returns the change that makes r what it is.
func PutOf(r source.Row) Checked {
	return Checked{source.Change{Op: source.Put, Table: r.Table, Key: r.Key, Value: r.Value, Meta: r.Meta, Holders: r.Holders}}
}

// Row returns the row that a put stores.
func (c Checked) Row() source.Row {
	return source.Row{Table: c.Table, Key: c.Key, Value: c.Value, Meta: c.Meta, Holders: c.Holders}
}

// size estimates the memory that c takes in a batch.
func (c Checked) size() int {
	size := 192 + len(c.Key) + len(c.Value) + len(c.Meta)
	for _, holder := range c.Holders {
		size += 16 + len(holder)
	}
	return size
}

type rowID struct{ table, key string }

// A Batch holds one change for each row that it touches, so their order is free.
// The zero value is empty.
type Batch struct {
	// Unique refuses a second put of a key, in this batch or in its table set.
	Unique bool

	changes []Checked
	places  map[rowID]int
	bytes   int
}

// NewBatch returns an empty batch with room for so many changes.
func NewBatch(changes int) *Batch {
	return &Batch{changes: make([]Checked, 0, changes), places: make(map[rowID]int, changes)}
}

// Add appends c to what the batch does to its row.
func (b *Batch) Add(c Checked) error {
	id := rowID{c.Table, c.Key}
	i, touched := b.places[id]
	if !touched {
		if b.places == nil {
			b.places = map[rowID]int{}
		}
		b.places[id] = len(b.changes)
		b.changes = append(b.changes, c)
		b.bytes += c.size()
		return nil
	}
	if b.Unique {
		return fault(c.Change, source.ErrDuplicateKey)
	}
	both, err := b.changes[i].Then(c)
	if err != nil {
		return err
	}
	b.bytes += both.size() - b.changes[i].size()
	b.changes[i] = both
	return nil
}

// Find returns what the batch does to a row.
func (b *Batch) Find(table, key string) (c Checked, touched bool) {
	i, touched := b.places[rowID{table, key}]
	if !touched {
		return Checked{}, false
	}
	return b.changes[i], true
}

// Changes returns the batch's changes, in the order their rows were first touched.
func (b *Batch) Changes() []Checked { return b.changes }

// Sorted returns the batch's changes in order of table and key, in which neighbours land on
// pages that are already at hand.
func (b *Batch) Sorted() []*Checked {
	sorted := make([]*Checked, len(b.changes))
	for i := range sorted {
		sorted[i] = &b.changes[i]
	}
	slices.SortFunc(sorted, func(a, b *Checked) int {
		if a.Table != b.Table {
			return strings.Compare(a.Table, b.Table)
		}
		return strings.Compare(a.Key, b.Key)
	})
	return sorted
}

// Bytes estimates the memory that the batch takes.
func (b *Batch) Bytes() int { return b.bytes }

// FillsStep reports whether the batch is as large as one step of staging should be.
func (b *Batch) FillsStep() bool { return len(b.changes) >= stepRows || b.bytes >= stepBytes }

// Clear empties the batch.
func (b *Batch) Clear() {
	clear(b.changes)
	clear(b.places)
	b.changes, b.bytes = b.changes[:0], 0
}
