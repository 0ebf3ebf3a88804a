package run

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Until tests done at each change, under whichever claim the run has by then. If the
// wait ends first, explain turns the reason and the context's error into the result.
func (r *Run) Until(ctx context.Context, explain func(cause, ended error) error, done func(*session.Binding) (bool, error)) error {
	return r.unless(ctx, func() error { return r.health().fatal() }, explain, done)
}

// unless is [Run.Until] for a wait that is over as soon as hopeless gives a reason.
func (r *Run) unless(ctx context.Context, hopeless func() error, explain func(cause, ended error) error, done func(*session.Binding) (bool, error)) error {
	rd := r.newReader()
	rd.await(need{r, anyNews})
	rd.register()
	defer rd.Close()
	for {
		if err := r.Err(); err != nil {
			return err
		}
		reason := hopeless()
		if b := r.session.Binding(); b != nil {
			switch ok, err := done(b); {
			case err == nil && ok:
				return nil
			case err != nil && b.Claim.Err() != nil:
				r.noticed(err)
			case err != nil && ctx.Err() == nil:
				return err
			}
		}
		if reason != nil && hopeless() != nil {
			return explain(reason, nil)
		}
		if err := rd.Wait(ctx); err != nil {
			return explain(r.health().obstacle(), err)
		}
	}
}

// unconfirmed explains a wait for the source that has ended without it.
func (r *Run) unconfirmed(cause, ended error) error {
	return unmet(fmt.Sprintf("collection %q is not confirmed up to date", r.session.Fingerprint.Collection), cause, ended)
}

func unmet(what string, cause, ended error) error {
	if ended != nil {
		cause = fmt.Errorf("%w (%w)", cause, ended)
	}
	return fmt.Errorf("%s: %w", what, cause)
}

// WaitReady returns once the run has what its mode promises, or the source has refused a part of that.
func (r *Run) WaitReady(ctx context.Context) error {
	demandsAt := r.demands.latest()         // later ones might never end
	checked := map[*session.Binding]int64{} // the revision up to which no subset was refused
	return r.Until(ctx, r.notReady, func(b *session.Binding) (ready bool, err error) {
		err = b.Read(ctx, func(a admit.Admission) error {
			s, err := read.Take(a, &b.Subsets)
			if err != nil {
				return err
			}
			ready = r.ready(b, s, demandsAt)
			if ready || b.Generation.Mode != source.OnDemand {
				return nil
			}
			for subset := range s.Catalog.Since(checked[b]) {
				if subset.Refused && !subset.Settled && r.demands.watched(subset.Key) {
					return r.notReady(r.failureOf(subset), nil)
				}
			}
			checked[b] = s.Catalog.Rev
			return nil
		})
		return ready, err
	})
}

// A request is a ticket that is asked again if the run takes another claim.
type request struct {
	wants   wish
	binding *session.Binding
	ticket  int64
}

// A wish is what a request asks of the leader.
type wish uint8

const (
	aStep   wish = iota // that begins after the request
	aProof              // that the rows have all that the server had
	aResync             // of every row
)

// answered asks under b, if it has not yet, and reports whether the leader has answered.
func (req *request) answered(ctx context.Context, r *Run, b *session.Binding) (bool, error) {
	if req.binding != b {
		if err := r.flushDemands(ctx); err != nil {
			return false, err
		}
		ticket, err := req.ask(ctx, b)
		if err != nil {
			return false, err
		}
		req.binding, req.ticket = b, ticket
	}
	state, err := b.State(ctx)
	if err == nil && req.wants == aProof && state.Served >= req.ticket && state.Unprovable != "" {
		return false, r.unconfirmed(fmt.Errorf("%w: %s", source.ErrUnprovable, state.Unprovable), nil)
	}
	return state.Served >= req.ticket && (req.wants != aResync || state.Resync == 0), err
}

func (req *request) ask(ctx context.Context, b *session.Binding) (ticket int64, err error) {
	if req.wants == aProof {
		return b.AskFresh(ctx)
	}
	return b.Ask(ctx, req.wants == aResync)
}

// WaitFresh returns once the source has confirmed the copy in a step that began after the call.
func (r *Run) WaitFresh(ctx context.Context) error { return r.insist(ctx, aProof) }

// Resync is [Run.WaitFresh] for a step that starts over.
func (r *Run) Resync(ctx context.Context) error { return r.insist(ctx, aResync) }

// insist has a source that has failed for good tried again, and waits for the answer to a request.
func (r *Run) insist(ctx context.Context, wants wish) error {
	if r.progress.ClearPermanent() {
		r.retries.raise()
		r.kicks.raise()
	}
	req := &request{wants: wants}
	return r.Until(ctx, r.unconfirmed, func(b *session.Binding) (bool, error) {
		if answered, err := req.answered(ctx, r, b); !answered || err != nil || !r.config.Feed.Info.Refetch {
			return answered, err
		}
		return true, b.Read(ctx, func(a admit.Admission) error { return r.checkRefetched(a, b) })
	})
}

// checkRefetched fails if the run needs stored rows that the source has refused to load again. The
// leader answers a ticket without them, so that they hold up nobody else.
func (r *Run) checkRefetched(a admit.Admission, b *session.Binding) error {
	s, err := read.Take(a, &b.Subsets)
	if err != nil {
		return err
	}
	for subset := range s.Catalog.Since(0) {
		if subset.Settled && subset.WasRefused && r.demands.watched(subset.Key) {
			return r.unconfirmed(r.failureOf(subset), nil)
		}
	}
	return nil
}

// WaitSynced returns once the source has confirmed the copy in a step that began after
// the run did. A leader's first step counts, so it asks for no second one.
func (r *Run) WaitSynced(ctx context.Context) error {
	req := &request{}
	return r.Until(ctx, r.unconfirmed, func(b *session.Binding) (bool, error) { return r.synced(ctx, b, req) })
}

// WaitTransaction returns once the effects of a server transaction are visible.
func (r *Run) WaitTransaction(ctx context.Context, id uint64) error {
	explain := func(cause, ended error) error {
		return unmet(fmt.Sprintf("transaction %d has not been seen in collection %q", id, r.session.Fingerprint.Collection), cause, ended)
	}
	return r.Until(ctx, explain, func(b *session.Binding) (visible bool, err error) {
		err = b.Read(ctx, func(a admit.Admission) error {
			visible, err = store.HasTransaction(a, id)
			return err
		})
		return visible, err
	})
}

// Invalidate asks for every subset that may share a row with q to be loaded again.
func (r *Run) Invalidate(ctx context.Context, q query.Query) error {
	return r.Until(ctx, r.notReady, func(b *session.Binding) (bool, error) {
		return true, b.Write(ctx, func(a admit.Admission) error {
			s, err := read.Take(a, &b.Subsets)
			if err != nil {
				return err
			}
			if s.Whole() {
				_, err := store.Ask(a, false)
				return err
			}
			var ids []int64
			for _, subset := range s.Catalog.Subsets {
				if subset.Query.Table == q.Table && !match.Disjoint(subset.Query.Filter, q.Filter) {
					ids = append(ids, subset.ID)
				}
			}
			return demand.Invalidate(a, ids)
		})
	})
}

// Fresh reports whether the stored rows of q are all there and have been vouched for
// since the run began. It demands nothing.
func (r *Run) Fresh(ctx context.Context, q query.Query) (fresh bool, err error) {
	b := r.session.Binding()
	if err := r.Err(); err != nil || b == nil {
		return false, err
	}
	err = b.Read(ctx, func(a admit.Admission) error {
		fresh, err = r.fresh(a, b, q)
		return err
	})
	if errors.Is(err, claim.ErrExpired) {
		r.noticed(err)
		return false, nil
	}
	return fresh && err == nil, err
}

func (r *Run) fresh(a admit.Admission, b *session.Binding, q query.Query) (bool, error) {
	s, err := read.Take(a, &b.Subsets)
	if err != nil {
		return false, err
	}
	state, err := store.ReadState(a)
	if err != nil || r.health().at(state).failure() != nil {
		return false, err
	}
	subset, covered := s.Catalog.Cover(q)
	info := r.config.Feed.Info
	switch {
	case !s.Whole() && (!covered || subset.Wanted()):
		return false, nil
	case s.Whole(), b.Generation.Mode == source.OnDemand && !info.Refetch:
		return r.confirmed(state), nil
	}
	return r.sinceOpen(subset.LoadedAt) && (info.Every == 0 || subset.LoadedAt.Within(info.Every, a.Now())), nil
}

// Claimed runs fn under a live claim, which it waits for if the run is recovering.
func (r *Run) Claimed(ctx context.Context, fn func(*session.Binding) error) error {
	rd := r.newReader()
	rd.register()
	defer rd.Close()
	for {
		if err := r.Err(); err != nil {
			return err
		}
		err := fn(r.session.Binding())
		if errors.Is(err, generation.ErrRevoked) || errors.Is(err, claim.ErrExpired) {
			r.noticed(err)
		}
		if !errors.Is(err, claim.ErrExpired) {
			return err
		}
		if err := rd.Wait(ctx); err != nil {
			return r.notReady(r.health().obstacle(), err)
		}
	}
}

// Barrier implements [write.Host].
func (r *Run) Barrier(ctx context.Context) func(*session.Binding) (bool, error) {
	req := &request{}
	return func(b *session.Binding) (bool, error) { return req.answered(ctx, r, b) }
}

// CanLoad implements [write.Host].
func (r *Run) CanLoad() bool {
	h := r.health()
	return h.canLoad() && h.pause() == nil
}
