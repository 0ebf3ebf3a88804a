package feed

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// defaultCommitBytes is how much of one commit is kept in memory, unless the app says otherwise.
const defaultCommitBytes = 12 << 20

// An extent is how much of the stored data a step speaks for.
type extent uint8

const (
	// changes: the step's rows are laid over the stored ones.
	changes extent = iota
	// undeclared: the source has no token, so it will write its whole data set. It has not said
	// yet whether as a listing or as a reset, and a write without either means a reset.
	undeclared
	// everything: the step's rows replace all the stored ones.
	everything
	// checkpointed is everything, with a checkpoint staged from which a later step can go on.
	checkpointed
)

// A writer takes one step's rows to one commit. It implements source.Writer.
//
// Rows collect in a batch, and a small step commits that in one transaction. A step that replaces
// every row, or outgrows memory, moves each full batch to a hidden area, and commits by swapping
// that with the visible rows.
type writer struct {
	term     session.Term
	progress *Progress
	room     int // for the batch, in bytes

	extent extent
	resets int        // how often the source has started over
	area   store.Area // where the batch overflows to; Visible until it has
	batch  change.Batch
	stager stager

	// divert takes the changes before the batch does, to compare or to filter them.
	divert  func(context.Context, change.Checked) error
	listing *listing
	partial bool    // the generation keeps subsets, not a whole set
	paging  *paging // nil unless the source is paged

	// The source has written taken changes. The run's tally has counted, which includes any that wait.
	taken, counted int

	changed int   // rows
	bytes   int64 // that were added to the batch
	// failed is the first error in handling a batch. It ends the step whatever the source makes of it.
	failed error
	// written says that the source is no longer just waiting. The step's worker reads it too.
	written atomic.Bool
}

// replaces reports whether the step's rows replace all the stored ones.
func (w *writer) replaces() bool { return w.extent == everything || w.extent == checkpointed }

// continueStaging takes over the rows that an earlier step has staged.
func (w *writer) continueStaging(rows int, hasCheckpoint bool) {
	w.extent, w.area, w.changed = everything, store.Staging, rows
	if hasCheckpoint {
		w.extent = checkpointed
	}
}

func (w *writer) Write(ctx context.Context, c source.Change) error {
	if w.failed != nil {
		return w.failed
	}
	w.assumeReset(ctx)
	w.written.Store(true)
	checked, err := change.Check(c)
	if err != nil {
		return err
	}
	w.taken++
	w.Waiting(0)
	if w.paging != nil {
		w.paging.checkpoint = nil
		w.noteProgress()
	}
	if w.divert != nil {
		return w.divert(ctx, checked)
	}
	return w.add(ctx, checked)
}

// Waiting implements source.Meter.
func (w *writer) Waiting(changes int) {
	if more := w.taken + changes - w.counted; more > 0 {
		w.counted += more
		w.progress.count(more, 0)
	}
}

func (w *writer) add(ctx context.Context, c change.Checked) error {
	if err := w.batch.Add(c); err != nil {
		return err
	}
	w.bytes += int64(len(c.Key) + len(c.Value))
	hidden := w.replaces() || w.area != store.Visible
	if hidden && w.batch.FillsStep() || w.batch.Bytes() > w.room {
		return w.fail(w.launch(ctx, nil))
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
	if w.extent == undeclared {
		_ = w.Reset(ctx) // it can only return w.failed, which the step checks
	}
}

func (w *writer) Reset(context.Context) error {
	w.written.Store(true)
	w.resets++
	_ = w.land() // it has set w.failed
	w.stager.directory = nil
	w.batch.Clear()
	w.batch.Unique = false
	w.extent, w.area, w.changed = everything, store.Visible, 0
	if w.listing != nil {
		w.listing, w.divert = nil, nil
	}
	return w.failed
}

func (w *writer) Replace(ctx context.Context) error {
	if w.partial {
		return errNotWhole
	}
	if !w.replaces() && !w.written.Load() {
		w.written.Store(true)
		w.extent = changes
		w.listing = &listing{w: w}
		w.divert, w.batch.Unique = w.listing.add, true
		return nil
	}
	var err error
	if w.written.Load() || w.extent == checkpointed {
		err = w.Reset(ctx)
	}
	w.batch.Unique = true
	return err
}

func (w *writer) Checkpoint(ctx context.Context, token []byte) error {
	if w.paging != nil && w.failed == nil && !w.partial && token != nil {
		return w.endPage(ctx, token)
	}
	if w.failed != nil || !w.replaces() || w.partial || w.batch.Unique || token == nil {
		return w.failed
	}
	if err := w.flush(ctx, token); err != nil {
		return w.fail(err)
	}
	w.extent = checkpointed
	return nil
}

// hide begins a hidden area, unless the step has one. A spill gets the rows that
// keep accepts.
func (w *writer) hide(ctx context.Context, keep func(number int64) bool) (err error) {
	if w.area != store.Visible {
		return nil
	}
	// A program that exits after each sync would otherwise outrun its reclaiming.
	if err := w.term.Binding.Store.Drain(ctx); err != nil {
		return err
	}
	if w.replaces() {
		w.term, err = w.term.BeginReset(ctx)
		if err == nil {
			w.area = store.Staging
		}
		return err
	}
	if err := w.term.Write(ctx, store.Writer.BeginSpill); err != nil {
		return err
	}
	w.area = store.Spill
	return w.term.FillSpill(ctx, keep)
}

// commit makes the step visible. also runs in the same transaction.
func (w *writer) commit(ctx context.Context, u store.Update, f outbox.Findings, also func(store.Writer) error) error {
	if err := w.finishListing(ctx); err != nil {
		return err
	}
	commit := w.term.Commit
	if w.replaces() || w.area != store.Visible {
		if err := w.flush(ctx, nil); err != nil {
			return err
		}
		commit = func(ctx context.Context, f outbox.Findings, fn func(store.Writer) error) error {
			return w.term.Swap(ctx, w.area, f, fn)
		}
	}
	var changed int
	err := commit(ctx, f, func(g store.Writer) (err error) {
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
		// The rows are counted before the commit, so that whoever it wakes sees the count.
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
	_ = w.land() // the step has failed already
	staged := w.changed > 0 && (w.extent != checkpointed || errors.Is(cause, source.ErrAbsentRow))
	if w.area == store.Spill || w.area == store.Staging && staged {
		_ = w.term.Abandon(ctx, w.area) // if this fails, the next term leaves the area behind
	}
}
