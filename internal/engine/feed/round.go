package feed

import (
	"context"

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
// What is asked meanwhile waits for the next round, so that it cannot put off this one for ever.
type round struct{ began look }

// needsRound reports whether a round should begin. A new leader's first one needs no ticket.
func (p *planner) needsRound(at look) bool {
	return p.info.Refetch && p.round == nil && (at.Asked > at.Served || !p.synced)
}

// nextRefetch returns the next action for a source with no stream.
func (p *planner) nextRefetch(at look) action {
	subset, loadDue := p.nextLoad(at)
	if p.round != nil && (subset == nil || !p.owes(at, *subset)) && !p.owesAny(at) {
		heldUntil := at.heldUntil()
		if !at.now.Before(heldUntil) {
			return endRound{}
		}
		loadDue = wall.Earlier(loadDue, heldUntil)
	}
	switch {
	case subset != nil:
		return p.planStep(at, subset)
	case p.round != nil && at.Asked > p.round.began.Asked:
		return beginRound{} // somebody has just begun to wait, and should not sit out a backoff
	}
	return sleep{loadDue}
}

// owes reports whether the round must still load a subset, now or after its backoff.
func (p *planner) owes(at look, s demand.Subset) bool {
	before, _ := p.round.began.catalog.Find(s.Key)
	unloaded := s.ID == before.ID && s.Served == before.Served && s.LoadedAt.Equal(before.LoadedAt.Time)
	// One that has no rows and fails while the source works holds up nothing but its own reads.
	hopeless := !s.Settled && s.Failed == s.Asked && s.Failure != at.Failure
	return unloaded && at.demands(s) && !hopeless && !p.staleAt(at, s).After(at.now)
}

func (p *planner) owesAny(at look) bool {
	for s := range at.catalog.Since(0) {
		if p.owes(at, s) {
			return true
		}
	}
	return false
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
	w.planner.round = &round{began: at}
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
