package run

import (
	"context"
	"errors"
	"sync"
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

// A Report is how a run stands.
type Report struct {
	State             store.State
	PhysicalID        string
	Claimed           bool
	Ready, Fresh      bool
	Leading           bool
	Rows              int64
	Received, Written int64
	Recoveries        int64
	Failure           *feed.Failure
	RetryAt           time.Time
	Outbox            outbox.Counts
	Stranded          int
	SendErr           error
}

// A rowCounter remembers the number of rows at one version, which takes a scan to find.
type rowCounter struct {
	mu            sync.Mutex
	physicalID    string
	version, rows int64
}

// last returns the last count that was made of a generation, and the version that it was made at.
func (c *rowCounter) last(physicalID string) (rows, version int64, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.physicalID != physicalID {
		return 0, 0, false
	}
	return c.rows, c.version, true
}

func (c *rowCounter) count(s *read.Copy) (int64, error) {
	if rows, version, found := c.last(s.PhysicalID()); found && version == s.Version {
		return rows, nil
	}
	rows, err := s.Rows.Len()
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.physicalID, c.version, c.rows = s.PhysicalID(), s.Version, rows
	return rows, nil
}

// Report reads the run's status. It does not wait for a claim.
func (r *Run) Report(ctx context.Context) (Report, error) {
	for {
		// The outcome of a step must not be told beside a snapshot from before that step.
		before := r.progress.Tally()
		rep, err := r.report(ctx)
		if after := r.progress.Tally(); err != nil || after.Failure == before.Failure && after.Synced == before.Synced {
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
		rep.PhysicalID, rep.Claimed = b.Generation.PhysicalID, err == nil
	}
	if err != nil {
		r.noticed(err)
		if !errors.Is(err, claim.ErrExpired) {
			return Report{}, err
		}
		rep = Report{PhysicalID: b.Generation.PhysicalID, State: r.board.read().seen.state}
		rep.Rows, _, _ = r.rows.last(b.Generation.PhysicalID)
	}
	rep.Leading = rep.Claimed && rep.State.Leader == b.Claim.ID()
	tally := r.progress.Tally()
	rep.Received, rep.Written = tally.Received, tally.Written
	if rep.Leading {
		rep.State.Staged = max(rep.State.Staged, tally.Held)
	}
	if rep.Claimed && !rep.Leading && rep.State.Leader != "" {
		rep.Received = rep.State.Received
	}
	rep.Recoveries = r.board.read().recoveries
	rep.Failure = r.health().at(rep.State).failure()
	rep.RetryAt = rep.State.RetryAt(wall.Now(r.clock))
	rep.Fresh = rep.Ready && rep.Failure == nil && r.confirmed(rep.State)
	return rep, nil
}

func (r *Run) fill(rep *Report, b *session.Binding, a admit.Admission) (err error) {
	s, err := read.Take(a, &b.Subsets)
	if err != nil {
		return err
	}
	rep.Ready = r.ready(b, s, r.demands.latest())
	rep.Rows, err = r.rows.count(s)
	if err != nil {
		return err
	}
	rep.State, err = store.ReadState(a)
	if err != nil {
		return err
	}
	server, err := store.ServerOf(a, b.Generation)
	if err != nil {
		return err
	}
	rep.Stranded, err = outbox.Stranded(a, b.Generation.Collection, b.Generation.Scope, server)
	if err != nil {
		return err
	}
	box, found, err := outbox.Of(a, b.Generation.PhysicalID, a.Now())
	if found {
		rep.SendErr = r.writer.SendFailure(box)
		rep.Outbox, err = box.Counts()
	}
	return err
}

// ready is what the mode promises: the whole set, or every demand that was held at a revision and still is.
func (r *Run) ready(b *session.Binding, s *read.Copy, demandsAt int) bool {
	if withheld, _ := r.withholds(b); withheld {
		return false
	}
	if b.Generation.Mode != source.OnDemand || s.Evidence != generation.Unknown {
		return s.Evidence == generation.Complete
	}
	return r.demands.allAt(demandsAt, func(key demand.Key) bool { return settled(s.Catalog, key) })
}

// failureOf returns why a subset's load has failed: the run's own error if it made that load, and
// otherwise the text that the leader has stored.
func (r *Run) failureOf(subset demand.Subset) error {
	if own := r.progress.Tally().LoadFailure; own != nil && retry.Reason(own.Err) == subset.Failure {
		return own.Err
	}
	return errors.New(subset.Failure)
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

func (r *Run) notReady(cause, ended error) error {
	return &read.NotReadyError{Collection: r.session.Fingerprint.Collection, Cause: cause, Ended: ended}
}
