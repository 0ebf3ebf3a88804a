package view

import (
	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
)

// An Emit takes one row.
type Emit func(name store.Name, value []byte) error

// Whole emits every row of v.
func Whole(tx *store.Tx, v *View, emit Emit) error {
	d := newDiff(tx, New(), v, emit)
	return d.compare()
}

// Diff emits the patch from the rows of old at a kept version to those of next now. It names
// each row once, and deletes only rows that old selected. Those come with the values that they had then.
//
// Filter queries that both views have cost one look at each changed row. Any other query is
// answered twice, then and now, but only if a changed row passes one of its filters, or the
// condition on one of its tables has changed.
func Diff(tx *store.Tx, since int64, old, next *View, put, del Emit) error {
	d := newDiff(tx, old, next, put)
	if err := tx.Changes(since, d.change); err != nil {
		return err
	}
	if err := d.compare(); err != nil {
		return err
	}
	if err := d.applyConditions(); err != nil {
		return err
	}
	return d.deleteLeavers(del)
}

// A leaver is a row that a query has lost.
type leaver struct{ then, now []byte }

type diff struct {
	old, next map[string]*Selection
	again     map[string]bool // the queries of next to answer whole, though old has them
	then, now Rows            // the rows at the two versions; then is right only for the queries in watched
	emit      Emit

	held, wanted filters            // the filter queries of old and of next
	watched      map[string]filters // the queries of old that may have to be answered as of then
	touched      map[string]bool    // those of them that a change may matter to

	// Where a table's condition has changed, the filter queries that both views have gain and lose
	// rows that nobody wrote.
	gained, lost filters
	written      map[store.Name]bool // the rows in lost that were written all the same

	current map[store.Name][]byte // the values now of the rows replaced in then
	leavers map[store.Name]leaver
	settled map[store.Name]bool // rows that are known to stay, and whether they have been put
	read    map[string]bool     // the queries of next whose rows are all in settled
}

func newDiff(tx *store.Tx, old, next *View, emit Emit) *diff {
	d := &diff{
		old: old.selections, next: next.selections, again: next.again, emit: emit,
		then: Rows{Tx: tx, Replaced: map[store.Name][]byte{}, conditions: old.conditions}, now: Rows{Tx: tx, conditions: next.conditions},
		held: newFilters(old.conditions), wanted: newFilters(next.conditions), watched: map[string]filters{}, touched: map[string]bool{},
		gained: newFilters(conditions{}), lost: newFilters(conditions{}), written: map[store.Name]bool{},
		current: map[store.Name][]byte{}, leavers: map[store.Name]leaver{}, settled: map[store.Name]bool{}, read: map[string]bool{},
	}
	for text, q := range d.old {
		if _, kept := d.next[text]; kept && q.isFilter() {
			d.held.add(q)
		} else {
			d.watched[text] = newFilters(old.conditions).add(q)
			d.touched[text] = !old.conditions.same(next.conditions, q.Query)
		}
	}
	for table, kept := range d.held.byTable {
		if !old.conditions.same(next.conditions, kept[0].Query) {
			kept = outermost(kept, nil)
			d.gained.restrict(kept, next.conditions.less(old.conditions, table))
			d.lost.restrict(kept, old.conditions.less(next.conditions, table))
		}
	}
	for _, q := range d.next {
		if q.isFilter() {
			d.wanted.add(q)
		}
	}
	return d
}

func (d *diff) put(name store.Name, value []byte) error {
	if d.settled[name] {
		return nil
	}
	d.settled[name] = true
	return d.emit(name, value)
}

func (d *diff) keep(name store.Name) {
	if _, ok := d.settled[name]; !ok {
		d.settled[name] = false
	}
}

func (d *diff) change(before, after store.Row) error {
	for text, f := range d.watched {
		if f.match(before) || f.match(after) {
			d.touched[text] = true
			d.then.Replaced[before.Name], d.current[after.Name] = before.Value, after.Value
		}
	}
	if d.lost.match(after) {
		d.written[after.Name] = true
	}
	if d.wanted.match(after) {
		return d.put(after.Name, after.Value)
	}
	if d.held.match(before) {
		d.leavers[after.Name] = leaver{before.Value, after.Value}
	}
	return nil
}

// compare deals with the queries that are new, dropped or touched.
func (d *diff) compare() error {
	for text, q := range d.next {
		var err error
		if _, had := d.old[text]; !had {
			d.read[text] = true
			err = d.now.each(d.lacking(q), d.put)
		} else if d.touched[text] {
			d.read[text] = true
			err = d.refresh(q)
		}
		if _, had := d.old[text]; had && d.again[text] && err == nil {
			err = d.now.each(d.lacking(q), d.put)
		}
		if err != nil {
			return err
		}
	}
	var kept, dropped []*Selection
	for text, q := range d.old {
		if d.next[text] != nil {
			kept = append(kept, q)
		} else {
			dropped = append(dropped, q)
		}
	}
	for _, q := range outermost(dropped, kept) {
		if err := d.then.each(q, d.leave); err != nil {
			return err
		}
	}
	return nil
}

// lacking returns the part of a query that a whole answer must have. It leaves out the first rows
// only if the cookie was given for a query that has them, and the client still lists that.
func (d *diff) lacking(q *Selection) *Selection {
	if q.rest == nil {
		return q
	}
	for text, other := range d.next {
		if _, had := d.old[text]; had && other.leadsTo(q) {
			return q.rest
		}
	}
	return q
}

// applyConditions deals with the rows that only a new condition has shown or hidden.
func (d *diff) applyConditions() error {
	if err := d.gained.each(d.now.Tx, d.put); err != nil {
		return err
	}
	return d.lost.each(d.now.Tx, func(name store.Name, value []byte) error {
		if !d.written[name] { // the client may never have had that one
			d.leavers[name] = leaver{value, value}
		}
		return nil
	})
}

func (d *diff) refresh(q *Selection) error {
	had, err := d.then.answer(q.Query)
	if err != nil {
		return err
	}
	err = d.now.each(q, func(name store.Name, value []byte) error {
		_, changed := d.current[name]
		if had[name] == nil || changed {
			return d.put(name, value)
		}
		d.keep(name)
		return nil
	})
	for name, value := range had {
		_ = d.leave(name, value) // it cannot fail
	}
	return err
}

// leave takes a row as it was then.
func (d *diff) leave(name store.Name, value []byte) error {
	now, changed := d.current[name]
	if !changed {
		now = value
	}
	d.leavers[name] = leaver{value, now}
	return nil
}

// deleteLeavers deletes the rows that one query has lost and no other selects.
func (d *diff) deleteLeavers(del Emit) error {
	for name, l := range d.leavers {
		if _, stays := d.settled[name]; stays || d.wanted.match(store.Row{Name: name, Value: l.now}) {
			delete(d.leavers, name)
		}
	}
	for text, q := range d.next {
		if d.read[text] || q.isFilter() || !d.mayHoldLeaver(d.watched[text]) {
			continue
		}
		if err := d.now.each(q, func(name store.Name, _ []byte) error { delete(d.leavers, name); return nil }); err != nil {
			return err
		}
	}
	for name, l := range d.leavers {
		if err := del(name, l.then); err != nil {
			return err
		}
	}
	return nil
}

func (d *diff) mayHoldLeaver(f filters) bool {
	for name, l := range d.leavers {
		if f.match(store.Row{Name: name, Value: l.now}) {
			return true
		}
	}
	return false
}

// each calls fn with each row that q selects. Those of a filter query are not kept in memory.
func (r Rows) each(q *Selection, fn Emit) error {
	if q.isFilter() {
		return r.scan(q, store.All, func(row store.Row, _ *match.Row) error { return fn(row.Name, row.Value) })
	}
	rows, err := r.answer(q.Query)
	if err != nil {
		return err
	}
	for name, value := range rows {
		if err := fn(name, value); err != nil {
			return err
		}
	}
	return nil
}
