package feed

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// This file has the actions that write or read the file without calling the source.

func (w *worker) invalidate(ctx context.Context, at look) error {
	var ids []int64
	for subset := range at.catalog.Since(0) {
		ids = append(ids, subset.ID)
	}
	err := w.binding.Term(at.State).Write(ctx, func(g store.Writer) error { return demand.Invalidate(g.Admission(), ids) })
	if err == nil {
		w.planner.invalidated = at.Asked
	}
	return err
}

func (w *worker) answerTickets(ctx context.Context, at look) error {
	fetch := proof{outbox: at.outbox}
	fetch.noteFetch()
	err := w.binding.Term(at.State).Commit(ctx, fetch.findings, func(g store.Writer) error {
		_, err := g.Commit(&change.Batch{}, store.Update{Ticket: at.Asked})
		return err
	})
	if err == nil {
		w.planner.synced = true
		w.config.Progress.markSynced()
	}
	return err
}

func (w *worker) measure(ctx context.Context, at look) error {
	var bytes int64
	err := w.binding.Term(at.State).Read(ctx, func(g store.Writer) (err error) {
		bytes, err = g.Bytes()
		return err
	})
	if err == nil {
		w.planner.size = size{bytes, exactly}
	}
	return err
}

func (w *worker) evict(ctx context.Context, at look, e evict) error {
	if len(e.settled) > 0 {
		w.subsets = subsetList{}
	}
	err := w.binding.Term(at.State).Write(ctx, func(g store.Writer) error { return demand.Forget(g, e.ids()) })
	if err != nil {
		return err
	}
	w.planner.evicted(e)
	if len(e.settled) == 0 || w.config.Info.Holders {
		return nil
	}
	return w.sweep(ctx)
}

// sweep deletes the rows that no subset holds, in short steps. No query reads those,
// so one that is left behind by a crash does no harm until the next sweep.
func (w *worker) sweep(ctx context.Context) error {
	at, err := w.look(ctx)
	if err != nil {
		return err
	}
	term := w.binding.Term(at.State)
	defer w.binding.Store.Untidy()
	for after := int64(0); ; {
		var page []store.Stored
		err := term.Read(ctx, func(g store.Writer) (err error) {
			page, err = g.Page(after)
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		var batch change.Batch
		for _, stored := range page {
			if !held(at.catalog, stored) {
				_ = batch.Add(change.Deletion(stored.Table, stored.Key)) // each key comes once
			}
			after = stored.ID
		}
		if len(batch.Changes()) == 0 {
			continue
		}
		err = term.Write(ctx, func(g store.Writer) error {
			_, err := g.Commit(&batch, store.Update{Evicts: true})
			return err
		})
		if err != nil {
			return err
		}
	}
}

func held(c *demand.Catalog, stored store.Stored) bool {
	for range c.Holding(stored.Table, &match.Row{Key: stored.Key, Value: stored.Value}) {
		return true
	}
	return false
}
