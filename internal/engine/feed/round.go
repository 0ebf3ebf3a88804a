package feed

import (
	"context"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A round is how a source with no stream gets fresh:
//
//  1. If a ticket is waiting, every subset is invalidated.
//  2. Those that are demanded are loaded again, once each.
//  3. The tickets and the accepted mutations from before step 1 are answered.
//
// A ticket that is asked meanwhile waits for the next round, so that it cannot put off this one for ever.
type round struct {
	began   look
	owed    []demand.Subset // as they were then, without some that need no load any more
	hurried int64           // the last ticket that has cut the pauses short
}

func newRound(at look) *round {
	return &round{began: at, owed: slices.Collect(at.catalog.Since(0)), hurried: at.Asked}
}

// needsRound reports whether a round should begin. A new leader's first one needs no ticket, and
// makes way for one that has.
func (p *planner) needsRound(at look) bool {
	switch {
	case !p.info.Refetch:
		return false
	case p.round == nil:
		return at.Asked > at.Served || !p.synced
	}
	return at.Asked > at.Served && p.round.began.Asked <= at.Served
}

// updateRound strikes off subsets until it meets one that is still owed.
func (p *planner) updateRound(at look) {
	r := p.round
	for len(r.owed) > 0 && !p.owes(at, r.owed[0]) {
		r.owed = r.owed[1:]
	}
	// Somebody has just begun to wait, and should not sit out a backoff.
	if at.Asked > r.hurried && len(p.loadBackoff) > 0 {
		for id, backoff := range p.loadBackoff {
			p.loadBackoff[id] = backoff.Cut()
		}
		p.queue.order = nil
	}
	r.hurried = at.Asked
}

// owes reports whether the round must still load a subset, now or after its backoff.
func (p *planner) owes(at look, before demand.Subset) bool {
	s, _ := at.catalog.Find(before.Key)
	unloaded := s.ID == before.ID && s.Served == before.Served && s.LoadedAt.Equal(before.LoadedAt.Time)
	// One that is refused, or has no rows and fails while the source works, holds up only those who need it.
	hopeless := s.Refused || !s.Settled && s.Failed == s.Asked && s.Failure != at.Failure
	return unloaded && at.demands(s) && !hopeless && !p.staleAt(at, s).After(at.now)
}

// nextRefetch returns the next action for a source with no stream.
func (p *planner) nextRefetch(at look) action {
	subset, wake := p.nextLoad(at)
	if p.round != nil && len(p.round.owed) == 0 {
		if !at.now.Before(at.heldUntil()) {
			return endRound{}
		}
		wake = wall.Earlier(wake, at.heldUntil())
	}
	if subset != nil {
		return p.planStep(at, subset)
	}
	return sleep{wake}
}

func (w *worker) beginRound(ctx context.Context, at look) error {
	if at.Asked > at.Served {
		var ids []int64
		for subset := range at.catalog.Since(0) {
			ids = append(ids, subset.ID)
		}
		err := w.binding.Term(at.State).Write(ctx, func(g store.Writer) error { return demand.Invalidate(g.Admission(), ids) })
		if err != nil {
			return err
		}
	}
	w.planner.round = newRound(at)
	return nil
}

func (w *worker) endRound(ctx context.Context, at look) error {
	began := w.planner.round.began
	fetch := witness{outbox: began.outbox}
	fetch.noteFetch()
	err := w.binding.Term(at.State).Commit(ctx, fetch.findings, func(g store.Writer) error {
		_, err := g.Commit(&change.Batch{}, store.Update{Ticket: began.Asked})
		return err
	})
	if err == nil {
		w.planner.round, w.planner.synced = nil, true
		w.config.Progress.markSynced()
	}
	return err
}
