package run

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/draft"
	"github.com/claimcache/claimcache/internal/feed"
	"github.com/claimcache/claimcache/internal/outbox"
	"github.com/claimcache/claimcache/internal/read"
	"github.com/claimcache/claimcache/internal/session"
)

// keepRebased runs pending mutators again whenever the rows under them have changed.
func (r *Run) keepRebased() {
	for r.life.Err() == nil {
		b, changed := r.session.Watch()
		var retry <-chan time.Time
		if err := r.rebase(r.life, b); err != nil && !errors.Is(err, errMoved) {
			retry = r.clock.After(time.Second)
		}
		select {
		case <-changed:
		case <-retry:
		case <-r.life.Done():
		}
	}
}

// canRun leaves a mutation from another version of the app with the effects that it has,
// since a mutator of the same name may now mean something else.
func (r *Run) canRun(name string, schemaVersion int) bool {
	_, known := r.mutators.find(name)
	return known && schemaVersion == r.session.SchemaVersion
}

// mayHaveLanded reports whether the confirmed rows may hold a mutation's change with
// nothing to say so. Running it again on those would show it twice.
func (r *Run) mayHaveLanded(m outbox.Mutation) bool {
	return m.Attempted && r.config.Feed.Send != nil && m.Proof != outbox.ByTransaction
}

func (r *Run) rebase(ctx context.Context, b *session.Binding) error {
	d := &draft.Draft{Read: func(ctx context.Context, fn func(*read.Snapshot) error) error {
		return b.Read(ctx, func(a claim.Admission) error {
			s, err := read.Take(a, &b.Subsets)
			if err != nil {
				return err
			}
			s.View = s.Confirmed()
			return fn(s)
		})
	}}
	var stale, changed []outbox.Replay
	var upsets int64
	err := b.ReadOutbox(ctx, func(a claim.Admission, box outbox.Box) (err error) {
		if stale, err = box.Stale(b.PhysicalID, r.canRun); len(stale) == 0 || err != nil {
			return err
		}
		if upsets, err = box.Upsets(b.PhysicalID); err != nil {
			return err
		}
		view, err := generation.ReadView(a)
		d.Version = draft.Version{PhysicalID: b.PhysicalID, Number: view.Version}
		return err
	})
	if err != nil || len(stale) == 0 {
		return err
	}
	edits := r.config.Feed.SendsEdits()
	for _, m := range stale {
		if mutator, _ := r.mutators.find(m.Name); m.Reads && r.canRun(m.Name, m.SchemaVersion) && !r.mayHaveLanded(m.Mutation) {
			outcome, failure := d.Run(ctx, mutator, m.Args) // one that fails shows nothing, and the server decides
			switch {
			case d.Torn:
				return errMoved
			case errors.Is(outcome.Unread, read.ErrMissing): // its rows are not stored, so its effects stand
			case outcome.Unread != nil:
				return outcome.Unread
			case edits || !slices.EqualFunc(outcome.Effects, m.Effects, sameEffect):
				m.Effects, m.Failure = outcome.Effects, failure
				changed = append(changed, m)
			}
		}
		d.Keep(m.Effects)
	}
	return b.WriteOutbox(ctx, false, func(a claim.Admission, box outbox.Box) error {
		moved, movedErr := hasMoved(a, d)
		now, upsetsErr := box.Upsets(b.PhysicalID)
		if err := errors.Join(movedErr, upsetsErr); err != nil {
			return err
		}
		if moved || now != upsets {
			return errMoved
		}
		if err := box.Rebased(b.PhysicalID, changed); err != nil || !edits {
			return err
		}
		return base(box, b.PhysicalID, changed)
	})
}

// base fixes the edits of mutations that had none yet, as after a resend. One whose
// mutator has failed is refused, since the server would get nothing to decide on.
func base(box outbox.Box, physicalID string, changed []outbox.Replay) (err error) {
	for _, m := range changed {
		switch {
		case err != nil:
		case m.Failure != nil:
			err = box.Refuse(m.ID, feed.Reason(m.Failure))
		default:
			err = box.Base(physicalID, m.ID)
		}
	}
	return err
}

func sameEffect(a, b generation.Checked) bool {
	return a.Op == b.Op && a.Table == b.Table && a.Key == b.Key && bytes.Equal(a.Value, b.Value)
}
