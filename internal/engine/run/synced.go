package run

import (
	"cmp"
	"context"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/source"
)

// TrySync is [Run.WaitSynced], but does not wait through a failure.
func (r *Run) TrySync(ctx context.Context) error {
	req := &request{}
	hopeless := func() error { return cmp.Or(r.health().fatal(), r.whyUnclaimed(ctx)) }
	return r.unless(ctx, hopeless, r.unconfirmed, func(b *session.Binding) (bool, error) {
		if synced, err := r.synced(ctx, b, req); synced || err != nil {
			return synced, err
		}
		state, err := b.State(ctx)
		if err != nil {
			return false, err
		}
		if cause := r.health().at(state).setback(); cause != nil {
			return false, r.unconfirmed(cause, nil)
		}
		return false, nil
	})
}

// whyUnclaimed returns why the run has no live claim, unless it is about to get one.
func (r *Run) whyUnclaimed(ctx context.Context) error {
	b := r.session.Binding()
	switch trouble := r.board.read().trouble; {
	case b != nil && b.Claim.Err() == nil:
	case trouble != nil:
		return trouble.Err
	case b == nil:
		if _, found, err := r.session.Newest(ctx); !found {
			return cmp.Or(err, session.ErrNoHead)
		}
	}
	return nil
}

// synced reports whether the source has confirmed the copy in a step that began after the
// run did, or lately enough. A leader's first step counts, so it asks for no second one.
func (r *Run) synced(ctx context.Context, b *session.Binding, req *request) (bool, error) {
	if r.progress.Tally().Synced {
		return true, nil
	}
	state, err := b.State(ctx)
	if err != nil {
		return false, err
	}
	usable := b.Generation.Mode == source.OnDemand || state.Evidence == generation.Complete
	if usable && state.Resync == 0 && state.ConfirmedAt.Within(r.config.Feed.MaxAge, wall.Now(r.clock)) {
		return true, nil
	}
	if resigned := r.health().fatal() != nil; req.binding == nil && (r.board.read().leading || resigned) {
		return false, nil //nolint:nilerr // Until reports a fatal failure
	}
	return req.answered(ctx, r, b)
}
