package session

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// alone runs fn while nothing else under the claim works on a hidden area. A row that changed
// between being read and being indexed would get the wrong entries.
func (t Term) alone(ctx context.Context, fn func() error) error {
	select {
	case t.Binding.staging <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-t.Binding.staging }()
	return fn()
}

// Prepare readies a hidden area for more rows, and returns its directory. With a full tail, or
// after another term has staged, that takes long.
func (t Term) Prepare(ctx context.Context, area store.Area) (d *store.Directory, err error) {
	err = t.alone(ctx, func() error {
		d, err = t.prepare(ctx, area)
		return err
	})
	return d, err
}

func (t Term) prepare(ctx context.Context, area store.Area) (d *store.Directory, err error) {
	err = t.Read(ctx, func(w store.Writer) error {
		d, err = w.Directory(area)
		return err
	})
	if err != nil {
		return nil, err
	}
	t.Binding.directories[area].Store(d)
	if !d.Crowded() {
		return d, nil
	}
	if err := t.index(ctx, area); err != nil {
		return nil, err
	}
	d.Thin()
	return d, nil
}

// Stage writes a batch to a hidden area in short steps, and returns how many rows
// changed. The checkpoint, if not nil, goes with the last step.
func (t Term) Stage(ctx context.Context, area store.Area, b *change.Batch, checkpoint []byte) (changed int, err error) {
	rest := b.Sorted()
	if len(rest) == 0 && checkpoint == nil {
		return 0, nil
	}
	err = t.steps(ctx, area, func(w store.Writer) (more bool, err error) {
		var n int
		rest, n, err = w.Stage(area, rest, b.Unique, checkpoint)
		changed += n
		return len(rest) > 0, err
	})
	if err != nil {
		return 0, err
	}
	return changed, nil
}

// steps writes to a hidden area in transactions, for as long as step has more.
func (t Term) steps(ctx context.Context, area store.Area, step func(store.Writer) (more bool, err error)) error {
	return t.alone(ctx, func() error {
		d, err := t.prepare(ctx, area)
		for more := true; more && err == nil; {
			err = t.Write(ctx, func(w store.Writer) (err error) {
				more, err = step(w)
				return err
			})
			if more && err == nil && d.Crowded() {
				_, err = t.prepare(ctx, area)
			}
		}
		return err
	})
}

// FillSpill copies the visible rows that keep accepts to the spill.
func (t Term) FillSpill(ctx context.Context, keep func(number int64) bool) error {
	after := int64(0)
	return t.steps(ctx, store.Spill, func(w store.Writer) (more bool, err error) {
		after, err = w.Copy(after, keep)
		return after != 0, err
	})
}

// Indexed runs fn while every row of an area has its index entries, as a query or a swap needs.
func (t Term) Indexed(ctx context.Context, area store.Area, fn func() error) error {
	if area == store.Visible {
		return fn()
	}
	return t.alone(ctx, func() error {
		// Most areas have no tail, so trying first spares them a transaction.
		err := fn()
		if !errors.Is(err, store.ErrTail) {
			return err
		}
		if err := t.index(ctx, area); err != nil {
			return err
		}
		return fn()
	})
}

// index sorts the entries of an area's tail outside the write lock, and adds them in short steps.
func (t Term) index(ctx context.Context, area store.Area) error {
	for {
		// ErrTail says that an index has been declared meanwhile, so that the entries must be made again.
		if err := t.indexOnce(ctx, area); !errors.Is(err, store.ErrTail) {
			return err
		}
	}
}

func (t Term) indexOnce(ctx context.Context, area store.Area) error {
	var entries *store.Entries
	defer func() { entries.Close() }()
	err := t.Read(ctx, func(w store.Writer) (err error) {
		entries, err = w.TailEntries(area)
		return err
	})
	if err != nil || entries == nil {
		return err
	}
	err = t.Binding.addEntries(ctx, entries, func(a admit.Admission, batch []store.Entry) ([]store.Entry, error) {
		w, err := store.Fence(a, t.Number)
		if err != nil {
			return nil, err
		}
		return w.AddEntries(area, entries, batch)
	})
	if err != nil {
		return err
	}
	return t.Binding.writeQuietly(ctx, t.fenced(func(w store.Writer) error { return w.EndTail(area, entries) }))
}

// Abandon gives up a hidden area.
func (t Term) Abandon(ctx context.Context, area store.Area) error {
	defer t.Binding.Store.Untidy()
	return t.alone(ctx, func() error {
		return t.leave(area, t.Write(ctx, func(w store.Writer) error { return w.Abandon(area) }))
	})
}

// Swap is [Term.Commit] for a transaction that swaps a hidden area in.
func (t Term) Swap(ctx context.Context, area store.Area, f outbox.Findings, fn func(store.Writer) error) error {
	defer t.Binding.Store.Untidy()
	return t.Indexed(ctx, area, func() error { return t.leave(area, t.Commit(ctx, f, fn)) })
}

// leave frees the directory of an area, unless the transaction that ended it has failed.
func (t Term) leave(area store.Area, err error) error {
	if err == nil {
		t.Binding.directories[area].Store(nil)
	}
	return err
}
