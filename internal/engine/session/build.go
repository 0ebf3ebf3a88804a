package session

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// buildIndexes builds the generation's new indexes in short steps. Reads are right without them, so it
// fails only if the context or the claim has ended.
func (b *Binding) buildIndexes(ctx context.Context) error {
	err := b.build(ctx)
	if err == nil || ctx.Err() != nil || b.Claim.Err() != nil {
		return err
	}
	b.Store.Log.Warn("cannot build an index; queries do without it until a run that declares it starts", "collection", b.Generation.Collection, "error", err)
	return nil
}

func (b *Binding) build(ctx context.Context) error {
	var build store.Build
	defer build.Close()
	if err := b.Read(ctx, build.Begin); err != nil {
		return err
	}
	for _, entries := range build.Entries {
		err := b.addEntries(ctx, entries, func(a admit.Admission, batch []store.Entry) ([]store.Entry, error) {
			return build.Add(a, entries, batch)
		})
		if err != nil {
			return err
		}
	}
	return b.writeQuietly(ctx, build.End)
}

// redeclare says once a day that the run still has its indexes, however long it lasts.
func (b *Binding) redeclare(ctx context.Context) {
	now := wall.Now(b.Store.Clock)
	if len(b.indexes) == 0 || now.Sub(time.Unix(0, b.declared.Load())) < 25*time.Hour {
		return
	}
	if b.writeQuietly(ctx, func(a admit.Admission) error { return store.Redeclare(a, b.indexes) }) == nil { // or the next renewal tries
		b.declared.Store(now.UnixNano())
	}
}

// addEntries gives all the entries to step, in as many transactions as that needs. Nothing that a peer
// can see changes, so the bell stays quiet.
func (b *Binding) addEntries(ctx context.Context, entries *store.Entries, step func(admit.Admission, []store.Entry) (rest []store.Entry, err error)) error {
	return entries.Batches(func(batch []store.Entry) (err error) {
		for len(batch) > 0 && err == nil {
			err = b.writeQuietly(ctx, func(a admit.Admission) (err error) {
				batch, err = step(a, batch)
				return err
			})
		}
		return err
	})
}

// A builder is the [claim.Holder] of a claim that does not lead yet.
type builder struct {
	binding  *Binding
	schedule claim.Schedule
}

func (h builder) Standing() claim.Standing {
	b := h.binding
	return claim.Standing{Clock: b.Store.Clock, Schedule: h.schedule, Interval: b.Claim.Interval(), Ended: b.Claim.Err() != nil}
}

func (h builder) Renew(ctx context.Context) error { return h.binding.Renew(ctx) }

func (builder) Heartbeat(context.Context) error { return nil }
