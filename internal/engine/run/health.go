package run

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var (
	errLoading    = errors.New("the source has not finished answering")
	errNoLeader   = errors.New("no run with a source is open")
	errRecovering = errors.New("the run is recovering from an expired claim")
)

// A health is all that a run knows, at one moment, of whether its copy is being kept up to date.
// Its methods are pure.
type health struct {
	now       time.Time
	hasSource bool
	claim     claimState
	claimID   string
	state     store.State   // has the text of the leader's failure, whichever run that is
	own       *feed.Failure // the last failure of this run's source
	trouble   *feed.Failure // why the coordinator cannot use the file
}

// health returns the run's health, with the generation's state as the observer last saw it.
func (r *Run) health() health {
	posted, b := r.board.read(), r.session.Binding()
	h := health{now: wall.Now(r.clock), hasSource: r.hasSource(), claim: stateOf(b), state: posted.seen.state, own: r.progress.Tally().Failure, trouble: posted.trouble}
	if b != nil {
		h.claimID = b.Claim.ID()
	}
	return h
}

// at returns h with a state that the caller has just read.
func (h health) at(state store.State) health {
	h.state = state
	return h
}

// failure returns why the copy is not being kept up to date, or nil. The file has only the text of
// an error, so the run's own is preferred, which errors.Is can look into.
func (h health) failure() *feed.Failure {
	stored, since := h.state.Failure, h.state.FailingSince.Time
	switch {
	case h.trouble != nil:
		return h.trouble
	case h.own != nil && retry.Reason(h.own.Err) == stored:
		return &feed.Failure{Err: h.own.Err, Since: since}
	case h.own != nil && !h.ledByPeer() && !h.confirmedSinceFailure():
		return h.own // the file had no room for it
	case stored == "":
		return nil
	case h.state.Permanent:
		return &feed.Failure{Err: source.Permanent(errors.New(stored)), Since: since}
	default:
		return &feed.Failure{Err: errors.New(stored), Since: since}
	}
}

func (h health) confirmedSinceFailure() bool {
	return !h.state.ConfirmedAt.IsZero() && h.state.ConfirmedAt.After(h.own.Since)
}

func (h health) ledByPeer() bool {
	return h.state.Leader != "" && h.claim != unclaimed && h.state.Leader != h.claimID
}

// unled reports whether no run is there to ask a source.
func (h health) unled() bool { return !h.hasSource && h.state.Leader == "" }

// fatal returns this run's own failure, if retrying cannot mend it and no peer is
// trying. A wait that went on would be a wait for nothing. So would one with no copy to follow.
func (h health) fatal() error {
	if h.trouble != nil && session.IsUserError(h.trouble.Err) {
		return h.trouble.Err
	}
	if h.own == nil || !errors.Is(h.own.Err, source.ErrPermanent) || h.ledByPeer() {
		return nil
	}
	return h.own.Err
}

// canLoad reports whether a demand would reach a source.
func (h health) canLoad() bool { return h.fatal() == nil && !h.unled() }

// pause returns an error while the source's server has asked to be left alone.
func (h health) pause() error {
	until := h.state.RetryAt(h.now)
	if until.IsZero() {
		return nil
	}
	return fmt.Errorf("the server has asked not to be called before %s", until.UTC().Format(time.RFC3339))
}

// obstacle returns the best known reason why a wait has not ended.
func (h health) obstacle() error {
	switch failure := h.failure(); {
	case failure != nil:
		return failure.Err
	case h.claim == unclaimed:
		return session.ErrNoHead
	case h.claim == claimDead:
		return errRecovering
	case h.unled():
		return errNoLeader
	}
	return cmp.Or(h.pause(), errLoading)
}

// setback returns why the copy cannot be confirmed just now. A failure that a former
// leader left in the file does not count, since the present one has yet to try, unless it may not.
func (h health) setback() error {
	switch failure := h.failure(); {
	case h.unled():
		return errNoLeader
	case failure != nil && (h.own != nil || h.trouble != nil || h.ledByPeer() || h.pause() != nil):
		return failure.Err
	}
	return h.pause()
}
