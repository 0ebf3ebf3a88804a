package cache

import (
	"context"
	"encoding/json"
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
	State State `json:"state"`
	// Ready says that [Run.WaitReady] would return at once. It can be true in any state.
	Ready bool `json:"ready"`
	// Leader says that this run talks to the source.
	Leader bool `json:"leader"`

	// Rows counts the confirmed rows, without the effects of mutations, and Staged the
	// changes of a load that is under way.
	// While the run is Recovering, Rows is the count that Status last made.
	Rows   int64 `json:"rows"`
	Staged int64 `json:"staged"`
	// Received counts the changes that the source has sent to this run, and Written the
	// rows that they have added, changed or deleted. A follower's Received is its leader's,
	// and lags by up to a quarter of the [Lease].
	Received int64 `json:"received"`
	Written  int64 `json:"written"`
	// Recoveries counts the times that the run's claim has expired and been replaced.
	Recoveries int64 `json:"recoveries"`

	// ConfirmedAt is when the source last called the copy up to date, in any run. It is
	// zero if it never has.
	ConfirmedAt time.Time `json:"confirmed_at,omitzero"`
	// Err is why the run is Offline or Failed, and Since is when that began. An error
	// from another process keeps only its text, and whether it is [source.ErrPermanent].
	Err   error     `json:"-"`
	Since time.Time `json:"since,omitzero"`
	// RetryAt is the end of a wait that the source's server has asked for, or zero. No process
	// calls the source before it, not even for [Run.WaitFresh]. It can be set in any state.
	RetryAt time.Time `json:"retry_at,omitzero"`

	// Unconfirmed counts the mutations that are pending or accepted, and Undecided those
	// that are refused or doubtful. SendErr is why sending fails, if it does.
	Unconfirmed int   `json:"unconfirmed"`
	Undecided   int   `json:"undecided"`
	SendErr     error `json:"-"`
	// Stranded counts the unconfirmed mutations that were made for another server, or under other
	// credentials. The run never sends them. See [Run.Move].
	Stranded int `json:"stranded"`
	// OldestUnconfirmed is when the oldest unconfirmed mutation was made, or zero.
	OldestUnconfirmed time.Time `json:"oldest_unconfirmed,omitzero"`

	// PhysicalID and Version name the generation that the run reads, and its last commit.
	PhysicalID string `json:"physical_id"`
	Version    int64  `json:"version"`
}

// MarshalJSON writes Err and SendErr as text, under "error" and "send_error".
func (s Status) MarshalJSON() ([]byte, error) {
	type fields Status // without this method
	text := func(err error) string {
		if err == nil {
			return ""
		}
		return err.Error()
	}
	return json.Marshal(struct {
		fields
		Err     string `json:"error,omitempty"`
		SendErr string `json:"send_error,omitempty"`
	}{fields(s), text(s.Err), text(s.SendErr)})
}

// Status reports how the run stands. It does not wait for the source. If the rows have changed
// since the last call it counts them, which takes time in proportion to their number.
func (r *Run) Status(ctx context.Context) (Status, error) {
	rep, err := r.run.Report(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Ready: rep.Ready, Leader: rep.Leading, Rows: rep.Rows, Staged: rep.State.Staged, Received: rep.Received, Written: rep.Written,
		ConfirmedAt: rep.State.ConfirmedAt.Time, PhysicalID: rep.PhysicalID, Version: rep.State.Version, Recoveries: rep.Recoveries,
		Unconfirmed: rep.Outbox.Pending + rep.Outbox.Accepted, Undecided: rep.Outbox.Refused + rep.Outbox.Doubtful, SendErr: rep.SendErr,
		OldestUnconfirmed: rep.Outbox.Oldest.Time, RetryAt: rep.RetryAt, Stranded: rep.Stranded,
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
