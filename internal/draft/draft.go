// Package draft runs a mutator in memory, and keeps its effects.
//
// No transaction is open while the mutator runs. Each of its reads is a snapshot of its
// own, and the draft notes whether they were all of one version.
package draft

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/internal/match"
	"github.com/claimcache/claimcache/internal/read"
	"github.com/claimcache/claimcache/internal/rowjson"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Version is one state of one generation.
type Version struct {
	PhysicalID string
	Number     int64
}

// A Draft is rows with the effects of one mutation after another. It implements [mutate.Tx].
type Draft struct {
	// Read runs fn on a snapshot of the rows under the effects.
	Read func(ctx context.Context, fn func(*read.Snapshot) error) error
	// Earlier, if set, finds effects that lie between those rows and the draft's own.
	Earlier func(*read.Snapshot) (Earlier, error)
	// Version is what has been read, and Torn says that another was read too.
	Version Version
	Torn    bool

	earlier map[[2]string]generation.Checked
	// recalled are the rows, and listed the tables, whose stored effects are in earlier.
	recalled map[[2]string]bool
	listed   map[string]bool
	basis    basis
	own      generation.Batch
	reads    bool
	checks   bool
	unread   error
}

// Earlier is the stored effects of mutations that are ahead of all those in a draft.
type Earlier interface {
	Effects(table, key string) ([]generation.Checked, error)
	Keys(table string) ([]string, error)
}

// An Outcome is what one run of a mutator did.
type Outcome struct {
	Effects []generation.Checked
	Reads   bool  // the effects depend on the rows
	Checks  bool  // they depend on whether some row exists
	Unread  error // a read failed, so the mutator's own result says nothing
}

// Run runs a mutator. If it fails, it has no effects.
func (d *Draft) Run(ctx context.Context, m mutate.Mutator, args []byte) (Outcome, error) {
	d.own, d.reads, d.checks, d.unread = generation.Batch{}, false, false, nil
	d.basis = basis{}
	err := m.Run(ctx, d, args)
	outcome := Outcome{Reads: d.reads, Checks: d.checks, Unread: d.unread}
	if err == nil {
		outcome.Effects = d.own.Changes()
	}
	d.own = generation.Batch{}
	return outcome, err
}

// Keep makes effects visible to the mutators that run later.
func (d *Draft) Keep(effects []generation.Checked) {
	if d.earlier == nil {
		d.earlier = map[[2]string]generation.Checked{}
	}
	for _, e := range effects {
		id := [2]string{e.Table, e.Key}
		if before, ok := d.earlier[id]; ok {
			e = then(before, e)
		}
		d.earlier[id] = e
	}
}

// recall puts the stored effects on some rows under those that have been kept.
func (d *Draft) recall(from Earlier, table string, keys ...string) error {
	if d.recalled == nil {
		d.recalled, d.listed = map[[2]string]bool{}, map[string]bool{}
	}
	for _, key := range keys {
		id := [2]string{table, key}
		if d.recalled[id] {
			continue
		}
		effects, err := from.Effects(table, key)
		if err != nil {
			return err
		}
		if kept, ok := d.earlier[id]; ok {
			effects = append(effects, kept)
			delete(d.earlier, id)
		}
		d.Keep(effects)
		d.recalled[id] = true
	}
	return nil
}

func (d *Draft) recallRow(s *read.Snapshot, table, key string) error {
	if d.Earlier == nil {
		return nil
	}
	from, err := d.Earlier(s)
	if err != nil {
		return err
	}
	return d.recall(from, table, key)
}

func (d *Draft) recallTable(s *read.Snapshot, table string) error {
	if d.Earlier == nil {
		return nil
	}
	from, err := d.Earlier(s)
	if err != nil || d.listed[table] {
		return err
	}
	keys, err := from.Keys(table)
	if err != nil {
		return err
	}
	err = d.recall(from, table, keys...)
	d.listed[table] = err == nil
	return err
}

// then is as the overlay has it: a patch that cannot apply changes nothing.
func then(before, next generation.Checked) generation.Checked {
	if after, err := before.Then(next); err == nil {
		return after
	}
	return before
}

func (d *Draft) effect(table, key string) (c generation.Checked, touched bool) {
	c, touched = d.earlier[[2]string{table, key}]
	own, ownTouched := d.own.Find(table, key)
	switch {
	case !ownTouched:
		return c, touched
	case !touched:
		return own, true
	}
	return then(c, own), true
}

func (d *Draft) read(ctx context.Context, fn func(*read.Snapshot) error) error {
	var at Version
	err := d.Read(ctx, func(s *read.Snapshot) error {
		at = Version{s.PhysicalID(), s.Version}
		return fn(s)
	})
	if err != nil {
		d.unread = err
		return err
	}
	d.Torn = d.Torn || d.Version != Version{} && d.Version != at
	d.Version = at
	return nil
}

// over returns a stored value, or nil, as the effects leave it.
func (d *Draft) over(table, key string, stored []byte) []byte {
	c, touched := d.effect(table, key)
	switch {
	case !touched:
		return stored
	case c.Op != source.Patch:
		return c.Value
	case stored == nil:
		return nil
	}
	return then(generation.PutOf(source.Row{Value: stored}), c).Value
}

// lookup returns a row's value, or nil. Unless sure is set it does not wait for rows, and
// then reports whether an absent row is known to be so.
func (d *Draft) lookup(ctx context.Context, table, key string, sure bool) (value []byte, known bool, err error) {
	d.checks = true
	if c, touched := d.effect(table, key); touched && c.Op != source.Patch {
		return c.Value, true, nil
	}
	err = d.read(ctx, func(s *read.Snapshot) (err error) {
		if err := d.recallRow(s, table, key); err != nil {
			return err
		}
		if c, touched := d.effect(table, key); touched && c.Op != source.Patch {
			known = true
			return nil
		}
		if known = sure || s.Whole(); sure {
			value, err = s.Get(table, key)
		} else {
			value, err = s.Rows.Get(table, key)
		}
		d.basis.add(s, table, key, value)
		return err
	})
	return d.over(table, key, value), known, err
}

// Get implements [mutate.Tx].
func (d *Draft) Get(ctx context.Context, table, key string, row any) error {
	d.reads = true
	value, _, err := d.lookup(ctx, table, key, true)
	switch {
	case err != nil:
		return err
	case value == nil:
		return fault(table, key, mutate.ErrNotFound)
	}
	return json.Unmarshal(rowjson.Restore(value), row)
}

// Find implements [mutate.Tx].
func (d *Draft) Find(ctx context.Context, q query.Query, rows any) error {
	d.reads, d.basis.unknown = true, true
	if err := q.Validate(); err != nil {
		return err
	}
	if len(q.Related) > 0 {
		return fmt.Errorf("%w: a mutator cannot read relations", query.ErrInvalid)
	}
	var found []*match.Row
	err := d.read(ctx, func(s *read.Snapshot) (err error) {
		found, err = d.candidates(s, q)
		return err
	})
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *match.Row) int { return match.Compare(q.Order, a.Position(q.Order), b.Position(q.Order)) })
	found = found[min(q.Skip, len(found)):]
	if q.Take != nil {
		found = found[:min(*q.Take, len(found))]
	}
	list := []byte{'['}
	for i, row := range found {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, rowjson.Restore(row.Value)...)
	}
	return json.Unmarshal(append(list, ']'), rows)
}

// candidates returns at least the rows of q, in no order.
func (d *Draft) candidates(s *read.Snapshot, q query.Query) (rows []*match.Row, err error) {
	if err := d.recallTable(s, q.Table); err != nil {
		return nil, err
	}
	touched := map[string]bool{}
	for id := range d.earlier {
		touched[id[1]] = touched[id[1]] || id[0] == q.Table
	}
	for _, c := range d.own.Changes() {
		touched[c.Key] = touched[c.Key] || c.Table == q.Table
	}
	wider := q.Offset(0)
	if wider.Take = nil; q.Take != nil && *q.Take <= math.MaxInt32 && q.Skip <= math.MaxInt32 {
		wider = wider.Limit(q.Skip + *q.Take + len(touched))
	}
	_, err = s.Select(wider, func(key string, value []byte) error {
		if !touched[key] {
			rows = append(rows, &match.Row{Key: key, Value: slices.Clone(value)})
		}
		return nil
	})
	matcher := match.Compile(q.Filter)
	for key, here := range touched {
		if err != nil || !here {
			continue
		}
		row := &match.Row{Key: key}
		row.Value, err = s.Rows.Get(q.Table, key)
		if row.Value = d.over(q.Table, key, row.Value); row.Value == nil || !matcher.Matches(row) {
			continue
		}
		if q.Start == nil || match.Compare(q.Order, row.Position(q.Order), *q.Start) > 0 {
			rows = append(rows, row)
		}
	}
	return rows, err
}

// Insert implements [mutate.Tx]. Like Patch it judges by what is stored, and leaves the
// rest to the server, so it works offline on a cold copy.
func (d *Draft) Insert(ctx context.Context, table, key string, row any) error {
	value, _, err := d.lookup(ctx, table, key, false)
	switch {
	case err != nil:
		return err
	case value != nil:
		d.reads = true
		return fault(table, key, mutate.ErrExists)
	}
	return d.Put(ctx, table, key, row)
}

// Put implements [mutate.Tx].
func (d *Draft) Put(_ context.Context, table, key string, row any) error {
	return d.write(source.Put, table, key, row)
}

// Patch implements [mutate.Tx].
func (d *Draft) Patch(ctx context.Context, table, key string, fields any) error {
	value, known, err := d.lookup(ctx, table, key, false)
	switch {
	case err != nil:
		return err
	case value == nil && known:
		d.reads = true
		return fault(table, key, mutate.ErrNotFound)
	}
	return d.write(source.Patch, table, key, fields)
}

// Delete implements [mutate.Tx].
func (d *Draft) Delete(_ context.Context, table, key string) error {
	return d.write(source.Delete, table, key, nil)
}

func (d *Draft) write(op source.Op, table, key string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return fault(table, key, err)
	}
	c, err := generation.Check(source.Change{Op: op, Table: table, Key: key, Value: text})
	if err != nil {
		return err
	}
	return d.own.Add(c)
}

func fault(table, key string, err error) error {
	return &source.RowError{Table: table, Key: key, Err: err}
}
