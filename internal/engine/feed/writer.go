package feed

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

const (
	// spillBytes is how much of one commit is kept in memory.
	spillBytes = 12 << 20
	// sortedRows is the most that wait to be staged together.
	sortedRows = 16 << 10
)

// A writer takes one step of a source to one commit. It implements source.Writer.
type writer struct {
	term     session.Term
	progress *Progress

	whole  bool       // the step replaces every row
	untold bool       // it has no token, so it will, but the source has not said how
	resets int        // how often the source has started over
	area   store.Area // where the batch overflows to; Visible until it has
	batch  change.Batch

	// divert takes the changes before the batch does, to compare or to filter them.
	divert  func(context.Context, change.Checked) error
	listing *listing
	partial bool // the generation keeps subsets, not a whole set

	resumable bool // a checkpoint has been staged
	changed   int
	bytes     int64
	busy      atomic.Bool // the source has written, so it is not waiting
	failed    error       // about an earlier change than the one that the source was told of
}

func (w *writer) Write(ctx context.Context, c source.Change) error {
	if w.failed != nil {
		return w.failed
	}
	w.assumeReset(ctx)
	w.busy.Store(true)
	checked, err := change.Check(c)
	if err != nil {
		return err
	}
	w.progress.count(1, 0)
	if w.divert != nil {
		return w.divert(ctx, checked)
	}
	return w.add(ctx, checked)
}

func (w *writer) add(ctx context.Context, c change.Checked) error {
	if err := w.batch.Add(c); err != nil {
		return err
	}
	w.bytes += int64(len(c.Key) + len(c.Value))
	hidden := w.whole || w.area != store.Visible
	// Sorting more rows at once keeps each step to a part of the key's index, which pays when that is large.
	if hidden && w.batch.FillsStep() && len(w.batch.Changes()) >= min(w.changed/8, sortedRows) || w.batch.Bytes() > spillBytes {
		return w.fail(w.flush(ctx, nil))
	}
	return nil
}

func (w *writer) fail(err error) error {
	if w.failed == nil {
		w.failed = err
	}
	return err
}

// assumeReset takes what a source writes with no token for its whole data set.
func (w *writer) assumeReset(ctx context.Context) {
	if w.untold {
		_ = w.Reset(ctx) // only w.failed, which the step sees too
	}
}

func (w *writer) Reset(context.Context) error {
	w.busy.Store(true)
	w.untold = false
	w.resets++
	w.batch.Clear()
	w.batch.Unique = false
	w.whole, w.area, w.resumable, w.changed = true, store.Visible, false, 0
	if w.listing != nil {
		w.listing, w.divert = nil, nil
	}
	return w.failed
}

func (w *writer) Replace(ctx context.Context) error {
	if w.partial {
		return errNotWhole
	}
	w.untold = false
	if !w.whole && !w.busy.Swap(true) {
		w.listing = &listing{w: w}
		w.divert = w.listing.add
		return nil
	}
	var err error
	if !w.whole || w.busy.Load() || w.resumable {
		err = w.Reset(ctx)
	}
	w.batch.Unique = true
	return err
}

func (w *writer) Checkpoint(ctx context.Context, token []byte) error {
	if w.failed != nil || !w.whole || w.partial || w.batch.Unique || token == nil {
		return w.failed
	}
	if err := w.flush(ctx, token); err != nil {
		return w.fail(err)
	}
	w.resumable = true
	return nil
}

// flush moves the batch out of memory, to an area that readers do not see.
func (w *writer) flush(ctx context.Context, checkpoint []byte) error {
	if err := w.hide(ctx, func(int64) bool { return true }); err != nil {
		return err
	}
	changed, err := w.term.Stage(ctx, w.area, &w.batch, checkpoint)
	w.changed += changed
	w.batch.Clear()
	return err
}

// hide begins a hidden area, unless the step has one. A spill gets the rows that
// keep accepts.
func (w *writer) hide(ctx context.Context, keep func(id int64) bool) (err error) {
	if w.area != store.Visible {
		return nil
	}
	// A program that exits after each sync would otherwise outrun its reclaiming.
	if err := w.term.Binding.Store.Drain(ctx); err != nil {
		return err
	}
	if w.whole {
		if w.term, err = w.term.BeginReset(ctx); err == nil {
			w.area = store.Staging
		}
		return err
	}
	if err := w.term.Write(ctx, store.Writer.BeginSpill); err != nil {
		return err
	}
	w.area = store.Spill
	for after := int64(0); ; {
		err := w.term.Write(ctx, func(g store.Writer) (err error) {
			after, err = g.Copy(after, keep)
			return err
		})
		if err != nil || after == 0 {
			return err
		}
	}
}

// commit makes the step visible. also runs in the same transaction.
func (w *writer) commit(ctx context.Context, u store.Update, also func(store.Writer) error) error {
	if w.listing != nil {
		if err := w.listing.finish(ctx); err != nil {
			return err
		}
	}
	if w.whole || w.area != store.Visible {
		defer w.term.Binding.Store.Untidy()
		if err := w.flush(ctx, nil); err != nil {
			return err
		}
	}
	var changed int
	err := w.term.Write(ctx, func(g store.Writer) (err error) {
		switch {
		case w.area == store.Visible:
			changed, err = g.Commit(&w.batch, u)
		case w.area == store.Spill:
			err = g.Swap(w.area, g.Evidence, u)
		case w.partial:
			err = g.Swap(w.area, generation.Unknown, u)
		default:
			err = g.Swap(w.area, generation.Complete, u)
		}
		if err != nil {
			return err
		}
		// Counted ahead of the commit, so whoever it wakes sees the count.
		w.changed += changed
		w.progress.count(0, w.changed)
		changed = w.changed
		return also(g)
	})
	if err != nil {
		w.progress.count(0, -changed)
		return err
	}
	w.term.Committed(w.area == store.Staging, w.changed)
	return nil
}

// abandon gives up what a failed step has hidden, unless a later one can go on from it.
func (w *writer) abandon(ctx context.Context, cause error) {
	staged := w.changed > 0 && (!w.resumable || errors.Is(cause, source.ErrAbsentRow))
	if w.area == store.Spill || w.area == store.Staging && staged {
		_ = w.term.Abandon(ctx, w.area) // or the next term leaves it behind
	}
}
