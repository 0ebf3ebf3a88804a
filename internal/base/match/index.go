package match

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// An Index narrows many filters down to those worth testing. It files each under the values
// that one of its fields must equal; a filter with no such field is always a candidate.
// No ID may be less than the zero one. The zero Index is empty.
type Index[ID cmp.Ordered] struct{ entries btree.BTreeG[entry[ID]] }

// A Slot is one value of one field. Its nil Field is the row's key.
type Slot struct {
	Table string
	Field query.Path
	Value query.Value
}

// anywhere is the slot of the filters that fit no other. No row is in it, since no key is null.
func anywhere(table string) Slot { return Slot{Table: table} }

func (s Slot) compare(t Slot) int {
	if c := cmp.Or(cmp.Compare(s.Table, t.Table), slices.Compare(s.Field, t.Field)); c != 0 {
		return c
	}
	return s.Value.Compare(t.Value)
}

type entry[ID cmp.Ordered] struct {
	Slot
	id ID
}

func (e entry[ID]) less(f entry[ID]) bool {
	c := e.compare(f.Slot)
	return c < 0 || c == 0 && e.id < f.id
}

// Copy returns an index that changes apart from x. It takes constant time, and x may be read meanwhile.
func (x *Index[ID]) Copy() Index[ID] { return Index[ID]{*x.entries.Copy()} }

// Put files id under a slot.
func (x *Index[ID]) Put(id ID, s Slot) {
	if x.entries.Len() == 0 {
		x.entries = *btree.NewBTreeGOptions(entry[ID].less, btree.Options{Degree: 8, NoLocks: true})
	}
	x.entries.Set(entry[ID]{s, id})
}

// Delete undoes Put.
func (x *Index[ID]) Delete(id ID, s Slot) { x.entries.Delete(entry[ID]{s, id}) }

// Add files a filter, by the field that best tells it from the others.
func (x *Index[ID]) Add(id ID, table string, m Matcher) {
	best := []Slot{anywhere(table)}
	if choices := m.slots(table); len(choices) > 0 {
		best = slices.MinFunc(choices, func(a, b []Slot) int { return x.crowd(a[0]) - x.crowd(b[0]) })
	}
	for _, s := range best {
		x.Put(id, s)
	}
}

// Remove undoes Add.
func (x *Index[ID]) Remove(id ID, table string, m Matcher) {
	x.Delete(id, anywhere(table))
	for _, s := range slices.Concat(m.slots(table)...) {
		x.Delete(id, s)
	}
}

// slots finds each field that m restricts to a list of values, and returns the slots of those values.
func (m Matcher) slots(table string) (choices [][]Slot) {
	for _, n := range m.root.Operands(predicate.And) {
		if values, _ := n.Set.Points(); n.Op == predicate.In && len(values) > 0 {
			slots := make([]Slot, len(values))
			for i, value := range values {
				slots[i] = Slot{table, n.Field, value}
			}
			choices = append(choices, slots)
		}
	}
	return choices
}

// Slots returns slots of which each row that m selects is in one, or nil if there are none such.
// It prefers few, and then those of a field that has many values.
func (m Matcher) Slots(table string) []Slot {
	cost := func(slots []Slot) int {
		if kind := slots[0].Value.Kind(); kind == query.Bool || kind == query.Null {
			return math.MaxInt32
		}
		return len(slots)
	}
	choices := m.slots(table)
	if len(choices) == 0 {
		return nil
	}
	return slices.MinFunc(choices, func(a, b []Slot) int { return cost(a) - cost(b) })
}

// crowd counts the IDs under a slot. It stops at 64, so that choosing a slot stays cheap.
func (x *Index[ID]) crowd(s Slot) (n int) {
	x.under(s, func(ID) bool { n++; return n < 64 })
	return n
}

// Selecting yields every filter that selects a row, among others.
func (x *Index[ID]) Selecting(table string, row *Row) iter.Seq[ID] {
	return x.find(table, func(first Slot) (query.Value, bool) { return row.At(first.Field), true })
}

// Covering yields every filter that m can be proved to imply, among others. If m selects
// nothing, and so implies them all, it yields only some.
func (x *Index[ID]) Covering(table string, m Matcher) iter.Seq[ID] {
	return x.find(table, func(first Slot) (query.Value, bool) {
		values := m.root.Values(first.Field)
		if len(values) == 0 {
			return first.Value, true
		}
		// A filter that m implies is filed under each of m's values, so looking under one is enough.
		return values[0].Lo.Value, values[0].IsPoint()
	})
}

// find looks under one value of each field in use, which pick chooses given the field's first slot.
func (x *Index[ID]) find(table string, pick func(first Slot) (query.Value, bool)) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		s, found := x.from(anywhere(table))
		if found && s.compare(anywhere(table)) == 0 && !x.under(s, yield) {
			return
		}
		for ; found && s.Table == table; s, found = x.from(nextField(s)) {
			value, ok := pick(s)
			if ok && !x.under(Slot{table, s.Field, value}, yield) {
				return
			}
		}
	}
}

// nextField returns the least slot past those of s's field.
func nextField(s Slot) Slot { return Slot{Table: s.Table, Field: append(slices.Clip(s.Field), "")} }

// from returns the first slot in use that is not before s.
func (x *Index[ID]) from(s Slot) (first Slot, found bool) {
	x.entries.Ascend(entry[ID]{Slot: s}, func(e entry[ID]) bool {
		first, found = e.Slot, true
		return false
	})
	return first, found
}

// under yields what is filed under s, and reports whether yield wants more.
func (x *Index[ID]) under(s Slot, yield func(ID) bool) bool {
	more := true
	x.entries.Ascend(entry[ID]{Slot: s}, func(e entry[ID]) bool {
		if e.compare(s) != 0 {
			return false
		}
		more = yield(e.id)
		return more
	})
	return more
}
