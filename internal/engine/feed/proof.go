package feed

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// confirm retires the mutations that the rows being committed reflect.
func confirm(g store.Writer, e outbox.Findings) error {
	if !g.Pending && e.Applied == 0 {
		return nil
	}
	a := g.Admission()
	box, found, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	return box.Confirm(a.PhysicalID(), e)
}

func reasons(all map[int64]string, refusals []source.Refusal) map[int64]string {
	for _, r := range refusals {
		if all == nil {
			all = map[int64]string{}
		}
		all[r.Number] = retry.Reason(errors.New(r.Reason))
	}
	return all
}

func forget(ctx context.Context, b *session.Binding, client string, cause error) error {
	return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error { return box.Forget(client, retry.Reason(cause)) })
}

// matched returns the last mutation whose change a step is about to commit, or 0.
func (w *writer) matched(ctx context.Context, match func(source.Change) int64) (last int64, err error) {
	if match == nil {
		return 0, nil
	}
	if w.listing != nil {
		if err := w.listing.finish(ctx); err != nil {
			return 0, err
		}
		w.listing = nil
	}
	for _, c := range w.batch.Changes() {
		row, found, err := w.Lookup(ctx, c.Table, c.Key)
		if err != nil {
			return 0, err
		}
		whole := source.Change{Op: source.Delete, Table: c.Table, Key: c.Key}
		if found {
			whole.Op, whole.Value = source.Put, row.Value
		}
		last = max(last, match(whole))
	}
	return last, nil
}
