package feed

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// maxResets bounds how often a source may start over while one step reloads demands.
const maxResets = 3

var (
	errRestless = errors.New("the source keeps starting over")
	errTooEarly = source.Permanent(errors.New("the source returned early from a pull that must end up to date"))
)

// A step takes the source from one commit to the next.
type step struct {
	*lane
	look   look
	subset *demand.Subset // to load, or nil
	wait   bool
	early  bool // its last pull ended before it was up to date
	w      *writer
	token  []byte
	update store.Update
	proof  outbox.Findings
	sieve  *sieve // in a generation of subsets
}

func (l *lane) newStep(at look, subset *demand.Subset, wait bool) *step {
	s := &step{lane: l, look: at, subset: subset, wait: wait, token: at.Token}
	s.w = &writer{term: l.binding.Term(at.State), progress: l.Progress}
	s.update = store.Update{Confirmed: l.pulls, Ticket: at.Served}
	if !l.pulls {
		s.token = nil
		return s
	}
	if !l.Info.Refetch {
		s.update.Ticket = at.Asked
	}
	snapshot := resume.Snapshot{Evidence: at.Evidence}
	if snapshot.Decide(l.Info.Mode) == resume.Reload || at.Resync != 0 || l.startOver {
		s.w.whole, s.token, s.wait = true, nil, false
	}
	resumable := at.Checkpoint != nil || at.Staged == 0 && s.w.whole
	if at.Staging && resumable && at.StagingTicket >= at.Resync && !l.startOver && l.Info.Mode != source.OnDemand {
		s.w.whole, s.w.area, s.w.resumable, s.w.changed = true, store.Staging, at.Checkpoint != nil, int(at.Staged)
		s.token, s.wait = at.Checkpoint, false
	}
	return s
}

// run does the source's work under work, which may be cancelled, and commits under ctx.
func (s *step) run(ctx, work context.Context) (err error) {
	var also func(store.Writer) error
	if s.pulls && s.Info.Mode != source.OnDemand {
		also, err = s.wholeSet(work)
	} else {
		also, err = s.subsets(work)
	}
	if s.w.failed != nil {
		err = s.w.failed // the source has seen it, but beside the wrong row
	}
	if err == nil {
		s.proof.Matched, err = s.w.matched(ctx, s.Match())
	}
	if err == nil {
		if s.update.Token = s.token; s.early {
			s.update.Confirmed, s.update.Ticket = false, s.look.Served
		}
		err = s.w.commit(ctx, s.update, func(g store.Writer) error {
			if err := also(g); err != nil {
				return err
			}
			return confirm(g, s.proof)
		})
	}
	if err != nil {
		s.w.abandon(ctx, err)
	}
	if s.w.whole || err != nil && s.sieve != nil && len(s.sieve.loads) > 0 {
		s.roll = roll{} // it may list what is not stored
	}
	return err
}

func (s *step) pull(ctx context.Context, req source.Request) error {
	req.Token, req.Client = s.token, s.look.outbox.Client
	if s.sieve != nil {
		req.Subsets = s.sieve.queries(&s.roll)
	}
	var err error
	if req.Confirm, err = s.confirms(ctx, req); err != nil {
		return err
	}
	// A stream of urgent rows must not keep a ticket waiting for ever.
	req.Early = !s.w.whole && !s.w.untold && (req.Wait || s.subset != nil || !s.behind && !req.Confirm)
	resets := s.w.resets
	traced, end := s.binding.Trace(ctx, "pull", req.Wait)
	result, err := s.conn.Pull(traced, req, s.w)
	end(err)
	if err != nil {
		return err
	}
	if s.early = result.Early; s.early && (!req.Early || s.w.whole) {
		return errTooEarly
	}
	if s.w.resets != resets {
		s.update.Transactions, s.update.Horizon = nil, nil
	}
	s.token = result.Token
	s.proof.Client, s.proof.Applied = req.Client, max(s.proof.Applied, result.Applied)
	s.proof.Refused = reasons(s.proof.Refused, result.Refused)
	if !req.Wait && !req.Lagging && !s.early {
		s.proof.Fetched = s.look.outbox.Accepted
	}
	s.update.Transactions = append(s.update.Transactions, result.Transactions...)
	if result.Horizon != nil {
		s.update.Horizon = result.Horizon
	}
	return nil
}

// confirms reports whether a pull may be the proof of an accepted mutation.
func (s *step) confirms(ctx context.Context, req source.Request) (pending bool, err error) {
	if req.Wait || s.look.outbox.Accepted <= max(s.fetched, s.proof.Fetched) {
		return false, nil
	}
	err = s.binding.Read(ctx, func(a admit.Admission) error {
		view, err := store.ReadView(a)
		pending = view.Overlaid()
		return err
	})
	return pending, err
}

func (s *step) wholeSet(ctx context.Context) (func(store.Writer) error, error) {
	nothing := func(store.Writer) error { return nil }
	if !s.buffers(s.look) {
		s.w.untold = s.token == nil && !s.w.whole
		defer s.w.assumeReset(ctx)
		return nothing, s.pull(ctx, source.Request{Wait: s.wait})
	}
	// Beginning the reset now keeps its new term from fencing the first loads.
	if err := s.w.hide(ctx, nil); err != nil {
		return nil, err
	}
	s.startLoads()
	if err := s.pull(ctx, source.Request{}); err != nil {
		return nil, err
	}
	s.stopLoads()
	var served [][]byte
	err := s.binding.Read(ctx, func(a admit.Admission) (err error) {
		served, err = demand.Tokens(a)
		return err
	})
	if err == nil && len(served) > 0 {
		err = s.pull(ctx, source.Request{Served: served})
	}
	return demand.Clear, err
}

// subsets loads the step's subset, if it has one, and brings the stream up to date.
func (s *step) subsets(ctx context.Context) (func(store.Writer) error, error) {
	follows := s.pulls && !s.Info.Refetch
	sieve := newSieve(s.w, s.look.catalog, follows, follows && s.Info.Holders)
	s.sieve = sieve
	if follows && (s.token == nil && !sieve.open || s.subset == nil) {
		if err := s.pull(ctx, source.Request{Wait: s.wait}); err != nil {
			return nil, err
		}
	}
	for reloaded := -1; reloaded != s.w.resets; {
		if reloaded = s.w.resets; reloaded > maxResets {
			return nil, errRestless
		}
		queue, err := s.queue(ctx)
		if err != nil {
			return nil, err
		}
		if len(queue) == 0 {
			break
		}
		if err := s.loadAll(ctx, sieve, queue); err != nil {
			return nil, err
		}
		if follows && reloaded == s.w.resets {
			lagging := s.pulled && !s.w.whole && !s.subset.Settled && s.look.Asked == s.look.Served
			if err := s.pull(ctx, source.Request{Lagging: lagging}); err != nil {
				return nil, err
			}
		}
	}
	if s.w.whole && !s.pulls {
		return nil, errRestless // only the whole set's own pull can start a progressive run over
	}
	s.update.Settled = len(sieve.current()) > 0
	return sieve.settle, nil
}

// queue returns the step's subset and, in a reset, every settled one that is demanded.
func (s *step) queue(ctx context.Context) (queue []demand.Subset, err error) {
	if s.subset != nil {
		queue = append(queue, *s.subset)
	}
	if !s.w.whole {
		return queue, nil
	}
	at, err := s.feeder.look(ctx) // demands come and go during a long poll
	if err != nil {
		return nil, err
	}
	for _, subset := range at.catalog.Subsets {
		if subset.Settled && at.demands(subset) {
			queue = append(queue, subset)
		}
	}
	return queue, nil
}

func (s *step) loadAll(ctx context.Context, sieve *sieve, queue []demand.Subset) error {
	loader, ok := s.conn.(source.Loader)
	if !ok {
		return source.Permanent(errors.New("the source declares subsets, but its Conn has no Load method"))
	}
	phase := source.Buffering
	if s.pulls {
		phase = source.Streaming
	}
	for resets := s.w.resets; len(queue) > 0 && s.w.resets == resets; queue = queue[1:] {
		subset := queue[0]
		if sieve.loaded(subset.Key) {
			continue
		}
		result, contested, err := sieve.load(ctx, loader, subset, source.LoadRequest{Phase: phase, Token: s.token, Client: s.look.outbox.Client})
		switch own := s.subset != nil && s.subset.ID == subset.ID; {
		case err == nil:
		case s.w.whole && !own && retry.BlamesRequest(err):
			continue // it is left unsettled, so that one bad query cannot hold up a reset
		default:
			return loadError{err}
		}
		if sieve.follows {
			s.token = result.Token
		}
		queue = append(queue, contested...)
	}
	return nil
}

// A loadError came from Load, not from the stream.
type loadError struct{ error }

func (e loadError) Unwrap() error { return e.error }
