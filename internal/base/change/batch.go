package change

import (
	"slices"
	"strings"

	"github.com/claimcache/claimcache/source"
)

// One step of staging, copying or reclaiming handles at most this much, so that it holds the
// write lock briefly.
const (
	StepRows  = 4096
	StepBytes = 2 << 20
)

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
		b.bytes += c.Size()
		return nil
	}
	if b.Unique {
		return Fault(c.Change, source.ErrDuplicateKey)
	}
	both, err := b.changes[i].Then(c)
	if err != nil {
		return err
	}
	b.bytes += both.Size() - b.changes[i].Size()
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
func (b *Batch) FillsStep() bool { return len(b.changes) >= StepRows || b.bytes >= StepBytes }

// Clear empties the batch.
func (b *Batch) Clear() {
	clear(b.changes)
	clear(b.places)
	b.changes, b.bytes = b.changes[:0], 0
}
