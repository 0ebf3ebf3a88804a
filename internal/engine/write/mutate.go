package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// maxDrafts is how often a mutator is run again because the rows moved under it. After that the
// mutation is stored as stale, and the rebaser runs it before any read shows it.
const maxDrafts = 8

// ErrNoSender refuses a mutation that nothing could send.
var ErrNoSender = errors.New("the run cannot send mutations; give it a source that pushes, or a Send function")

// Mutate runs a mutator, and stores the mutation and its effects durably.
func (w *Writer) Mutate(ctx context.Context, call mutate.Call) (id int64, err error) {
	if w.route == noRoute {
		return 0, ErrNoSender
	}
	if err := CheckMutator(call.Mutator); err != nil {
		return 0, err
	}
	m := outbox.Mutation{Name: call.Mutator.Name(), SchemaVersion: w.session.Fingerprint.SchemaVersion}
	m.Args, err = encode(call.Args)
	if err != nil {
		return 0, fmt.Errorf("the mutation %.80q: %w", m.Name, err)
	}
	w.mutators.add(call.Mutator)
	rows := w.host.Reader()
	defer rows.Close()
	for drafts := 1; ; drafts++ {
		if id, err = w.tryMutate(ctx, rows, call.Mutator, m, drafts == maxDrafts); !errors.Is(err, outbox.ErrOutdated) {
			return id, err
		}
	}
}

// encode holds arguments to the limits of a row. A server would fail the whole push for them,
// again and again, and so block the mutations behind.
func encode(args any) ([]byte, error) {
	text, err := rowjson.Marshal(args)
	if err != nil {
		return nil, err
	}
	if len(text) > limit.RowBytes {
		return nil, limit.Row()
	}
	object := text
	if text[0] != '{' {
		object = slices.Concat([]byte(`{"":`), text, []byte(`}`))
	}
	_, err = rowjson.Append(nil, object)
	return text, err
}

// checkKeys refuses a key that was not UTF-8 in the arguments. Encoding puts one character in
// place of any such bytes, so two keys would become one.
func checkKeys(args []byte, t outbox.Trial) error {
	if !rowjson.Replaced(args) {
		return nil
	}
	var rows []outbox.Row
	for _, r := range t.Reads {
		rows = append(rows, r.Row)
	}
	for _, e := range t.Effects {
		rows = append(rows, outbox.Row{Table: e.Table, Key: e.Key})
	}
	for _, r := range rows {
		if strings.ContainsRune(r.Table+r.Key, utf8.RuneError) {
			return &source.RowError{Table: r.Table, Key: r.Key, Err: fmt.Errorf("%w: its key or table is not UTF-8", source.ErrInvalidRow)}
		}
	}
	return nil
}

func (w *Writer) tryMutate(ctx context.Context, rows Reader, mutator mutate.Mutator, m outbox.Mutation, last bool) (id int64, err error) {
	d := &draft.Draft{Read: func(ctx context.Context, waits bool, fn func(*read.Copy) error) error {
		return rows.Read(ctx, read.Request{Unrebased: !waits}, func(all read.Copies) error {
			all[""].Awaited = nil // rows that are to be loaded again will do, since a rebase follows that
			return fn(all[""])
		})
	}}
	outcome, failure := d.Run(ctx, mutator, m.Args)
	switch err := cmp.Or(outcome.Unread, checkKeys(m.Args, outcome.Trial)); {
	case err != nil:
		return 0, err
	case failure != nil && outcome.Decided && d.Torn && !last:
		return 0, outbox.ErrOutdated
	case failure != nil:
		return 0, failure
	}
	// The built-in update patches its row if that is there, which the overlay does by itself.
	m.Reads = outcome.Decided || len(outcome.Reads) > 0 && w.route != rowsCall && m.Name != "update"
	err = w.host.Claimed(ctx, func(b *session.Binding) error {
		return w.group.WriteOutbox(ctx, b, sizeOf(m, outcome.Effects), func(a admit.Admission, box outbox.Box) (err error) {
			moved := false
			if m.Reads {
				moved, err = d.Moved(a)
			}
			switch {
			case err != nil:
				return err
			case moved && outcome.Decided && !last:
				return outbox.ErrOutdated
			}
			id, err = w.enqueue(a, box, m, outcome.Trial, moved)
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return id, nil
}

func (w *Writer) enqueue(a admit.Admission, box outbox.Box, m outbox.Mutation, t outbox.Trial, moved bool) (int64, error) {
	if err := box.CheckRoom(w.config.OutboxLimit); err != nil {
		return 0, err
	}
	if !moved {
		t.On = a.PhysicalID()
	}
	fixed := w.route == rowsCall && !moved // or else the rebaser fixes its edits
	m.Reads = m.Reads && !fixed
	id, err := box.Enqueue(&w.session.Store.Author, m, t)
	if err == nil && fixed {
		err = box.Base(a.PhysicalID(), id)
	}
	return id, err
}

func sizeOf(m outbox.Mutation, effects []change.Checked) int {
	bytes := len(m.Args)
	for _, e := range effects {
		bytes += 1024 + len(e.Value) // a row costs far more than its bytes
	}
	return bytes
}

// Move puts a mutation that was made for another server at the end of the run's outbox.
func (w *Writer) Move(ctx context.Context, id int64) (newID int64, err error) {
	if w.route == noRoute {
		return 0, ErrNoSender
	}
	err = w.host.Claimed(ctx, func(b *session.Binding) error {
		return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) (err error) {
			if err = box.CheckRoom(w.config.OutboxLimit); err == nil {
				newID, err = box.Take(&w.session.Store.Author, id)
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return newID, nil
}
