package feed

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// This file has the actions that write or read the file without calling the source.

func (w *worker) measure(ctx context.Context, at look) error {
	var bytes int64
	err := w.binding.Term(at.State).Read(ctx, func(g store.Writer) (err error) {
		bytes, err = g.Rows.Bytes()
		return err
	})
	if err == nil {
		w.planner.size = size{bytes, exactly}
	}
	return err
}

func (w *worker) evict(ctx context.Context, at look, e evict) error {
	term := w.binding.Term(at.State)
	write := term.Unsettle
	if len(e.settled) == 0 {
		write = term.Write
	}
	err := write(ctx, func(g store.Writer) error { return demand.Forget(g, e.ids()) })
	if err != nil {
		return err
	}
	for _, id := range e.ids() {
		delete(w.planner.loadBackoff, id)
	}
	return w.release(ctx, at, e.settled)
}

func (w *worker) drop(ctx context.Context, at look, d drop) error {
	w.config.Env.Logger.Warn("dropping subsets that the source cannot follow", "subsets", len(d.ids))
	err := w.binding.Term(at.State).Unsettle(ctx, func(g store.Writer) error {
		if err := demand.Drop(g, d.ids); err != nil {
			return err
		}
		_, err := g.Commit(&change.Batch{}, store.Update{Unsettled: true})
		return err
	})
	if err != nil {
		return err
	}
	return w.release(ctx, at, d.ids)
}

// release gives up the rows of subsets that were settled at a look, and no longer are.
func (w *worker) release(ctx context.Context, at look, ids []int64) (err error) {
	if len(ids) == 0 {
		return nil
	}
	w.subsets = subsetList{}
	var bytes int64
	if !w.config.Info.Holders {
		bytes, err = w.sweep(ctx, at.catalog, ids)
	}
	w.planner.released(bytes)
	return err
}
