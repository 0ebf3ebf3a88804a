// Package draft runs a mutator in memory, and keeps its effects.
//
// No transaction is open while the mutator runs. Each of its reads is a snapshot of its
// own, and the draft notes whether they were all of one version.
package draft

import (
	"context"
	"encoding/json"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// A Version is one state of one generation.
type Version struct {
	PhysicalID string
	Number     int64
}

// A Draft is rows with the effects of one mutation after another. It implements [mutate.Tx].
type Draft struct {
	// Read runs fn on a snapshot of the rows under the effects. Unless waits is set it must not
	// wait for anything, not even for a rebase.
	Read func(ctx context.Context, waits bool, fn func(*read.Copy) error) error
	// Earlier, if set, finds effects that lie between those rows and the draft's own.
	Earlier func(*read.Copy) (Earlier, error)
	// Version is what has been read, and Torn says that another was read too.
	Version Version
	Torn    bool

	earlier  map[[2]string]change.Checked
	recalled map[[2]string]bool // the rows whose stored effects are in earlier
	ledgers  map[string]*ledger // by table
	inputs   inputs
	own      change.Batch
	reads    []outbox.Read
	decided  bool
	unread   error
}

// Earlier is the stored effects of mutations that are ahead of all those in a draft.
type Earlier interface {
	Effects(table, key string) ([]change.Checked, error)
	// Keys returns the rows that those from a mutation on have written, and where to go on from.
	Keys(table string, from int64) (keys []string, next int64, err error)
}

// An Outcome is what one run of a mutator did.
type Outcome struct {
	outbox.Trial
	Decided bool  // it has acted on what it read, beyond the checks of an insert or a patch that passed
	Unread  error // a read failed, so the mutator's own result says nothing
}

// Run runs a mutator. If it fails, it has no effects.
func (d *Draft) Run(ctx context.Context, m mutate.Mutator, args []byte) (Outcome, error) {
	d.own, d.reads, d.decided, d.unread = change.Batch{}, nil, false, nil
	d.inputs = inputs{}
	err := m.Run(ctx, d, args)
	outcome := Outcome{Trial: outbox.Trial{Reads: d.reads}, Decided: d.decided, Unread: d.unread}
	if err == nil {
		outcome.Effects = d.own.Changes()
	}
	d.own = change.Batch{}
	return outcome, err
}

// Keep makes effects visible to the mutators that run later.
func (d *Draft) Keep(effects []change.Checked) {
	for _, e := range effects {
		d.keep(e)
		if l := d.ledgers[e.Table]; l != nil {
			l.stale[e.Key] = true
		}
	}
}

func (d *Draft) keep(e change.Checked) {
	if d.earlier == nil {
		d.earlier = map[[2]string]change.Checked{}
	}
	id := [2]string{e.Table, e.Key}
	if before, ok := d.earlier[id]; ok {
		e = then(before, e)
	}
	d.earlier[id] = e
}

// Follow lets d begin with what a draft of earlier mutations has learnt. The effects that were
// kept there must have been stored since, and nothing else changed under them.
func (d *Draft) Follow(before *Draft) { d.ledgers = before.ledgers }

// recall puts the stored effects on a row under those that have been kept.
func (d *Draft) recall(s *read.Copy, table, key string) error {
	if d.Earlier == nil {
		return nil
	}
	id := [2]string{table, key}
	from, err := d.Earlier(s)
	if err != nil || d.recalled[id] {
		return err
	}
	effects, err := from.Effects(table, key)
	if err != nil {
		return err
	}
	if kept, ok := d.earlier[id]; ok {
		effects = append(effects, kept)
		delete(d.earlier, id)
	}
	for _, e := range effects {
		d.keep(e)
	}
	if d.recalled == nil {
		d.recalled = map[[2]string]bool{}
	}
	d.recalled[id] = true
	return nil
}

// then is as the overlay has it: a patch that cannot apply changes nothing.
func then(before, next change.Checked) change.Checked {
	if after, err := before.Then(next); err == nil {
		return after
	}
	return before
}

func (d *Draft) effect(table, key string) (c change.Checked, touched bool) {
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

func (d *Draft) read(ctx context.Context, waits bool, fn func(*read.Copy) error) error {
	if d.unread != nil { // the run counts for nothing now, so it must not wait again
		return d.unread
	}
	var at Version
	err := d.Read(ctx, waits, func(s *read.Copy) error {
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
	if c, touched := d.effect(table, key); touched {
		return change.Over(stored, c)
	}
	return stored
}

// A need is how sure a mutator must be of a row.
type need int

const (
	glance  need = iota // whether it is stored, with no wait
	recheck             // whether it is stored, after any rebase that is due
	sure                // its value, for which the row is loaded if need be
)

// lookup returns a row's value, or nil, and reports whether an absent row is known to be so.
func (d *Draft) lookup(ctx context.Context, table, key string, n need) (value []byte, known bool, err error) {
	if own, touched := d.own.Find(table, key); !touched || own.Op == source.Patch {
		d.reads = append(d.reads, outbox.Read{Row: outbox.Row{Table: table, Key: key}, Exists: n != sure})
	}
	if c, touched := d.effect(table, key); touched && c.Op != source.Patch {
		return c.Value, true, nil
	}
	err = d.read(ctx, n != glance, func(s *read.Copy) (err error) {
		if err := d.recall(s, table, key); err != nil {
			return err
		}
		if c, touched := d.effect(table, key); touched && c.Op != source.Patch {
			known = true
			return nil
		}
		known = n == sure || s.Whole()
		if n == sure {
			value, err = s.Get(table, key)
		} else {
			value, err = s.Rows.Get(table, key)
		}
		d.inputs.add(s, table, key, value)
		return err
	})
	return d.over(table, key, value), known, err
}

// Get implements [mutate.Tx].
func (d *Draft) Get(ctx context.Context, table, key string, row any) error {
	d.decided = true
	value, _, err := d.lookup(ctx, table, key, sure)
	switch {
	case err != nil:
		return err
	case value == nil:
		return fault(table, key, mutate.ErrNotFound)
	}
	return json.Unmarshal(rowjson.Restore(value), row)
}

// Insert implements [mutate.Tx]. Like Patch it judges by what is stored, and leaves the
// rest to the server, so it works offline on a cold copy.
func (d *Draft) Insert(ctx context.Context, table, key string, row any) error {
	value, _, err := d.lookup(ctx, table, key, glance)
	if value != nil && err == nil {
		value, _, err = d.lookup(ctx, table, key, recheck)
	}
	switch {
	case err != nil:
		return err
	case value != nil:
		d.decided = true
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
	value, known, err := d.lookup(ctx, table, key, glance)
	if value == nil && known && err == nil {
		value, known, err = d.lookup(ctx, table, key, recheck)
	}
	switch {
	case err != nil:
		return err
	case value == nil && known:
		d.decided = true
		return fault(table, key, mutate.ErrNotFound)
	}
	return d.write(source.Patch, table, key, fields)
}

// Delete implements [mutate.Tx].
func (d *Draft) Delete(_ context.Context, table, key string) error {
	return d.write(source.Delete, table, key, nil)
}

func (d *Draft) write(op source.Op, table, key string, value any) error {
	text, err := rowjson.Marshal(value)
	if err != nil {
		return fault(table, key, err)
	}
	c, err := change.Check(source.Change{Op: op, Table: table, Key: key, Value: text})
	if err != nil {
		return err
	}
	return d.own.Add(c)
}

func fault(table, key string, err error) error {
	return &source.RowError{Table: table, Key: key, Err: err}
}
