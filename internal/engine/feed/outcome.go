package feed

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

const (
	// A source that answers this many pulls in a row within idleStep, with nothing, is not really
	// waiting for a change or a proof. It is then pulled once in each idlePause.
	maxIdleSteps = 20
	idleStep     = 100 * time.Millisecond
	idlePause    = time.Second
)

// An ending is how a step ended.
type ending uint8

const (
	upToDate  ending = iota // it committed all that the source had
	early                   // it committed, with more to come
	unproven                // it ended early, though its pull was meant to prove a mutation
	timedOut                // its pace was insistent, and it took longer than its plan allowed
	cancelled               // its worker stopped it, to do something else
	failed
	claimEnded // it failed because the run's own claim is over
)

// An outcome is what a step reports to its worker.
type outcome struct {
	ending ending
	err    error
	now    time.Time
	term   session.Term // that it ended under; a reset begins a new one

	replaced bool  // it replaced every row, or was going to
	advanced bool  // it failed, but the next step goes on from a later page than it did
	written  bool  // the source wrote something
	rows     int   // that it changed
	bytes    int64 // that it wrote
	fetched  int64 // see witness.fetched
}

// A remedy is what a worker does after a step.
type remedy uint8

const (
	carryOn     remedy = iota // nothing
	announce                  // tell the run that the source works
	giveUp                    // hand the error to the loop, as it is not the source's
	distrust                  // mark the generation as incompatible, so that the run rotates
	blameSubset               // record the failure for the step's subset alone
	blameSource               // record it for the source, and for the step's subset if it has one
)

// A verdict is a remedy with the failure that it is for.
type verdict struct {
	remedy remedy
	err    error
	// forgotten says that the outbox needs a new client name first.
	forgotten bool
}

// ends reports whether err leaves a worker nothing to do.
func ends(err error) bool {
	for _, end := range []error{errDeposed, errDistrusted, claim.ErrExpired, generation.ErrRevoked, sqlite.ErrClosed} {
		if errors.Is(err, end) {
			return true
		}
	}
	_, resigned := errors.AsType[resignation](err)
	return resigned
}

// A resignation is a failure after which a peer may do better.
type resignation struct{ error }

func (r resignation) Unwrap() error { return r.error }

// A loadError came from Load, not from the stream.
type loadError struct{ error }

func (e loadError) Unwrap() error { return e.error }

// judge takes note of how a step has ended, and returns what to do about it. at is the look that
// the step was planned on.
func (p *planner) judge(step plan, at look, o outcome) verdict {
	p.tried, p.crowding, p.refused = at.Asked, roomy, nil
	if o.err == nil {
		return p.judgeCommit(step, at, o)
	}
	switch p.stream {
	case current:
		p.stream = unsure
	case behind:
		p.stream = behindUnsure
	}
	if o.ending == timedOut {
		p.unproven++
	}
	if o.ending == cancelled || o.ending == timedOut {
		return verdict{remedy: carryOn}
	}
	return p.judgeFailure(step, at, o)
}

func (p *planner) judgeCommit(step plan, at look, o outcome) verdict {
	p.size = p.size.plus(o.bytes)
	if step.subset != nil {
		delete(p.loadBackoff, step.subset.ID)
	}
	if p.role == sideWorker {
		return verdict{remedy: carryOn}
	}
	p.backoff = retry.Backoff{}
	p.noteIdleness(step, at, o)
	switch {
	case o.ending != unproven:
		p.unproven = 0
	case step.subset == nil || p.unproven == 0: // loads must not use up the turn of an insistent pull
		p.unproven++
	}
	if o.ending != upToDate {
		p.stream = behind
		return verdict{remedy: carryOn}
	}
	p.stream = current
	p.fetched = max(p.fetched, o.fetched)
	p.synced = p.synced || !p.info.Refetch // a source with no stream is synced by its first round
	if p.releasing {
		p.releasing, p.size = false, size{}
	}
	return verdict{remedy: announce}
}

// noteIdleness slows down a source that keeps returning at once, with nothing, from pulls that
// are followed by another at once.
func (p *planner) noteIdleness(step plan, at look, o outcome) {
	repeats := step.pace == waiting || step.subset == nil && o.ending != upToDate
	broughtNews := o.written && !o.replaced
	if !repeats || broughtNews || o.now.Sub(at.now) >= idleStep {
		p.idleSteps = 0
		return
	}
	p.idleSteps++
	if p.idleSteps > maxIdleSteps {
		p.backoff = p.backoff.AtLeast(o.now, idlePause)
	}
}

func (p *planner) judgeFailure(step plan, at look, o outcome) verdict {
	err, forgotten := o.err, false
	hadPosition := at.tokens.Token != nil || at.tokens.Checkpoint != nil
	switch {
	case errors.Is(err, generation.ErrFenced):
		return verdict{remedy: giveUp, err: err}
	case errors.Is(err, source.ErrIncompatible) && hadPosition:
		return verdict{remedy: distrust, err: err}
	case errors.Is(err, source.ErrAbsentRow):
		p.stream = broken
		if !o.replaced {
			return verdict{remedy: carryOn, err: err} // starting over mends it, unless that is what has just failed
		}
	case errors.Is(err, source.ErrForgotten) && p.info.PushBatch > 0:
		// The new name comes with a ticket, which would cut the backoff short, and a server may
		// forget every client.
		p.hold, p.stream, forgotten = p.backoff, broken, true
	case o.ending == claimEnded:
		return verdict{remedy: giveUp, err: err}
	}

	if p.role == mainWorker && p.servesSubsets() && p.shedSubsets(step, at, err) {
		return verdict{remedy: carryOn}
	}
	load, inLoad := errors.AsType[loadError](err)
	if inLoad {
		err = load.error
	}
	if retry.Permanent(err) {
		err = source.Permanent(err)
	}
	if step.subset != nil {
		p.loadBackoff[step.subset.ID] = p.loadBackoff[step.subset.ID].Failed(o.now)
	}
	if p.role == sideWorker || inLoad && retry.BlamesRequest(err) || step.subset != nil && unfit(*step.subset, err) {
		return verdict{blameSubset, err, forgotten}
	}
	if o.advanced {
		p.backoff = retry.Backoff{} // or a long list would wait ever longer at each failure
	}
	p.backoff = p.backoff.Failed(o.now)
	return verdict{blameSource, err, forgotten}
}

// shedSubsets reports whether giving up stored subsets may mend a failure, and plans that if so.
// Each time leaves fewer, so the step can be tried again at once.
func (p *planner) shedSubsets(step plan, at look, err error) bool {
	if errors.Is(err, source.ErrTooManySubsets) {
		p.crowding = noRoomForPull
		if step.subset != nil && !step.subset.Settled {
			p.crowding = noRoomForLoad
		}
		_, stored := newestSettled(at)
		return len(p.queue.idle) > 0 || stored && p.crowding == noRoomForPull
	}
	p.refused = refusedKeys(err)
	if _, inLoad := errors.AsType[loadError](err); inLoad && p.refused == nil && step.subset != nil && withdrawn(err) {
		p.refused = []demand.Key{step.subset.Key}
	}
	return len(settledAmong(at, p.refused)) > 0
}

// withdrawn reports whether a load's answer says that the user may no longer have the subset.
func withdrawn(err error) bool {
	return retry.Permanent(err) &&
		(retry.HasStatus(err, http.StatusForbidden) || retry.HasStatus(err, http.StatusNotFound) || retry.HasStatus(err, http.StatusGone))
}

func refusedKeys(err error) (keys []demand.Key) {
	if refusal, ok := errors.AsType[*source.SubsetError](err); ok {
		for _, q := range refusal.Subsets {
			keys = append(keys, demand.KeyOf(q))
		}
	}
	return keys
}

// unfit reports whether the pull after a subset's load has failed because of that subset.
func unfit(subset demand.Subset, err error) bool {
	return errors.Is(err, source.ErrTooManySubsets) || slices.Contains(refusedKeys(err), subset.Key)
}

// unrecorded takes note that a failure could not be written down, nor the pause that its server
// asked for. The file then still shows a load as untried, which would start it again at once.
func (p *planner) unrecorded(now time.Time, pause time.Duration) {
	p.hold = p.hold.AtLeast(now, max(pause, retry.Shortest))
}
