package cache

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/source"
)

// A State sums up how a run stands.
type State string

const (
	// Loading means that rows which the run needs are on their way.
	Loading State = "loading"
	// Stored means that it serves rows which the source has not confirmed since it began.
	Stored State = "stored"
	// Live means that the source has confirmed the rows and has not failed since.
	Live State = "live"
	// Offline means that the source or the file is failing, and is being tried again.
	Offline State = "offline"
	// Failed means that the source fails in a way that retrying cannot mend.
	Failed State = "failed"
	// Recovering means that the claim has expired and the run is taking another.
	Recovering State = "recovering"
)

// Status is how a run stands. A follower sees its leader's errors and what it has staged.
type Status struct {
	State State
	// Ready says that [Run.WaitReady] would return at once. It can be true in any state.
	Ready bool
	// Leader says that this run talks to the source.
	Leader bool

	// Rows counts the visible rows, and Staged the changes of a load that is under way.
	// While the run is Recovering, Rows is the count that Status last made.
	Rows, Staged int64
	// Received counts the changes that the source has sent to this run, and Written the
	// rows that they have added, changed or deleted. A follower's Received is its leader's,
	// and lags by up to a quarter of the [Lease].
	Received, Written int64
	// Recoveries counts the times that the run's claim has expired and been replaced.
	Recoveries int64

	// ConfirmedAt is when the source last called the copy up to date, in any run. It is
	// zero if it never has.
	ConfirmedAt time.Time
	// Err is why the run is Offline or Failed, and Since is when that began. An error
	// from another process keeps only its text, and whether it is [source.ErrPermanent].
	Err   error
	Since time.Time

	// Unconfirmed counts the mutations that are pending or accepted, and Undecided those
	// that are refused or doubtful. SendErr is why sending fails, if it does.
	Unconfirmed, Undecided int
	SendErr                error
	// OldestUnconfirmed is when the oldest unconfirmed mutation was made, or zero.
	OldestUnconfirmed time.Time

	// PhysicalID and Version name the generation that the run reads, and its last commit.
	PhysicalID string
	Version    int64
}

// Status reports how the run stands. It does not wait for the source.
func (r *Run) Status(ctx context.Context) (Status, error) {
	rep, err := r.run.Report(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Ready: rep.Ready, Leader: rep.Leading, Rows: rep.Rows, Staged: rep.Staged, Received: rep.Received, Written: rep.Written,
		ConfirmedAt: rep.ConfirmedAt.Time, PhysicalID: rep.PhysicalID, Version: rep.Version, Recoveries: rep.Recoveries,
		Unconfirmed: rep.Outbox.Pending + rep.Outbox.Accepted, Undecided: rep.Outbox.Refused + rep.Outbox.Doubtful, SendErr: rep.SendErr,
		OldestUnconfirmed: rep.Outbox.Oldest.Time,
	}
	if rep.Failure != nil {
		s.Err, s.Since = rep.Failure.Err, rep.Failure.Since
	}
	switch {
	case errors.Is(s.Err, source.ErrPermanent):
		s.State = Failed
	case s.Err != nil:
		s.State = Offline
	case !rep.Claimed && rep.PhysicalID != "":
		s.State = Recovering
	case rep.Fresh:
		s.State = Live
	case rep.Ready:
		s.State = Stored
	default:
		s.State = Loading
	}
	return s, nil
}
