package run

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var (
	errLoading  = errors.New("the source has not finished answering")
	errNoLeader = errors.New("no run with a source is open")
)

// A Report is how a run stands.
type Report struct {
	store.State
	PhysicalID        string
	Claimed           bool
	Ready, Fresh      bool
	Leading           bool
	Rows              int64
	Received, Written int64
	Recoveries        int64
	Failure           *feed.Failure
	Outbox            outbox.Counts
	SendErr           error
}

// A count is the number of rows at a version, which takes a scan to find.
type count struct {
	physicalID    string
	version, rows int64
}

// Report reads the run's status. It does not wait for a claim.
func (r *Run) Report(ctx context.Context) (Report, error) {
	for {
		// The outcome of a step must not be told beside a snapshot from before that step.
		failure, synced := r.progress.Tally().Failure, r.progress.Tally().Synced
		rep, err := r.report(ctx)
		if err != nil || failure == r.progress.Tally().Failure && synced == r.progress.Tally().Synced {
			return rep, err
		}
	}
}

func (r *Run) report(ctx context.Context) (rep Report, err error) {
	if err := r.Err(); err != nil {
		return Report{}, err
	}
	b := r.session.Binding()
	if b != nil {
		err = b.Read(ctx, func(a admit.Admission) error { return r.fill(&rep, b, a) })
		rep.PhysicalID, rep.Claimed = b.PhysicalID, err == nil
	}
	if err != nil {
		if r.noticed(err); !errors.Is(err, claim.ErrExpired) {
			return Report{}, err
		}
		rep = Report{PhysicalID: b.PhysicalID, State: r.lastState()}
		if c := r.counted.Load(); c != nil && c.physicalID == b.PhysicalID {
			rep.Rows = c.rows
		}
	}
	rep.Leading = rep.Claimed && rep.Leader == b.Claim.ID()
	rep.Received, rep.Written = r.progress.Tally().Received, r.progress.Tally().Written
	if rep.Claimed && !rep.Leading && rep.Leader != "" {
		rep.Received = rep.State.Received
	}
	rep.Recoveries = r.recoveries.Load()
	rep.Failure = r.failure(rep.State)
	rep.Fresh = rep.Ready && rep.Failure == nil && r.confirmed(rep.State)
	return rep, nil
}

func (r *Run) fill(rep *Report, b *session.Binding, a admit.Admission) (err error) {
	s, err := read.Take(a, &b.Subsets)
	if err != nil {
		return err
	}
	rep.Ready = r.ready(b.Mode, s)
	if c := r.counted.Load(); c != nil && c.physicalID == b.PhysicalID && c.version == s.Version {
		rep.Rows = c.rows
	} else if rep.Rows, err = s.Len(); err != nil {
		return err
	}
	r.counted.Store(&count{b.PhysicalID, s.Version, rep.Rows})
	if rep.State, err = store.ReadState(a); err != nil {
		return err
	}
	box, found, err := outbox.Of(a, b.PhysicalID, a.Now())
	if found {
		rep.SendErr = r.writer.SendFailure(box)
		rep.Outbox, err = box.Counts()
	}
	return err
}

// ready is what the mode promises: the whole set, or every active demand.
func (r *Run) ready(mode source.Mode, s *read.Copy) bool {
	if mode != source.OnDemand || s.Evidence != generation.Unknown {
		return s.Evidence == generation.Complete
	}
	return r.demands.all(func(key demand.Key) bool { return settled(s.Catalog, key) })
}

func settled(c *demand.Catalog, key demand.Key) bool {
	subset, _ := c.Find(key)
	return subset.Settled
}

// confirmed reports whether the source has vouched for the copy since the run began.
func (r *Run) confirmed(state store.State) bool {
	return r.progress.Tally().Synced || r.sinceOpen(state.ConfirmedAt)
}

func (r *Run) sinceOpen(t wall.Time) bool {
	return !t.IsZero() && !t.Before(r.opened) && !t.After(wall.Now(r.clock))
}

func (r *Run) lastState() store.State {
	if seen := r.observed.Load(); seen != nil {
		return seen.State
	}
	return store.State{}
}

// failure returns why the copy is not being kept up to date, or nil.
func (r *Run) failure(state store.State) *feed.Failure {
	if trouble := r.trouble.Load(); trouble != nil {
		return trouble
	}
	own, since := r.progress.Tally().Failure, state.FailingSince.Time
	switch {
	case own != nil && retry.Reason(own.Err) == state.Failure:
		return &feed.Failure{Err: own.Err, Since: since}
	case own != nil && !r.ledByPeer(state) && !overtaken(own.Since, state):
		return own
	case state.Failure == "":
		return nil
	case state.Permanent:
		return &feed.Failure{Err: source.Permanent(errors.New(state.Failure)), Since: since}
	default:
		return &feed.Failure{Err: errors.New(state.Failure), Since: since}
	}
}

func overtaken(failedAt time.Time, state store.State) bool {
	return !state.ConfirmedAt.IsZero() && state.ConfirmedAt.After(failedAt)
}

func (r *Run) ledByPeer(state store.State) bool {
	b := r.session.Binding()
	return state.Leader != "" && b != nil && state.Leader != b.Claim.ID()
}

// fatal returns this run's own failure, if retrying cannot mend it and no peer is
// trying. A wait that went on would be a wait for nothing.
func (r *Run) fatal() error {
	own := r.progress.Tally().Failure
	if own == nil || !errors.Is(own.Err, source.ErrPermanent) || r.ledByPeer(r.lastState()) {
		return nil
	}
	return own.Err
}

// canLoad reports whether a demand would reach a source.
func (r *Run) canLoad() bool {
	return r.fatal() == nil && (r.hasSource() || r.lastState().Leader != "")
}

// obstacle returns the best known reason why a wait has not ended.
func (r *Run) obstacle() error {
	b, state := r.session.Binding(), r.lastState()
	switch failure := r.failure(state); {
	case failure != nil:
		return failure.Err
	case b == nil:
		return session.ErrNoHead
	case b.Claim.Err() != nil:
		return errors.New("the run is recovering from an expired claim")
	case !r.hasSource() && state.Leader == "":
		return errNoLeader
	}
	return errLoading
}

func (r *Run) notReady(cause, ended error) error {
	return &read.NotReadyError{Collection: r.session.Collection, Cause: cause, Ended: ended}
}
