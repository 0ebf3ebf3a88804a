package electric

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/pushdown"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// Electric's "up to date" says nothing of how far it lags behind Postgres. So a pull that is to
// confirm writes first asks Postgres for its present snapshot, by a subset of no rows. That
// snapshot is a goal, and the copy is proven to hold it in one of three ways:
//
//  1. The rows began with a snapshot that covers it.
//  2. The log has got so near the goal's LSN that no other commit fits in between.
//  3. The log has stood still for long, and the rows are read from Postgres again. Electric
//     reports only the commits that change a table which it follows, so from outside an idle
//     database looks the same as replication that has stopped.

const (
	// commitBytes is the least that one commit takes in Postgres's log. Electric reports where the
	// last commit starts, and a snapshot says where the log ends.
	commitBytes = 40

	// stalledAfter is how long the log may stand still short of a goal before the rows are read again.
	stalledAfter = 20 * time.Second
	// A gap over backlogBytes is more likely a backlog than Postgres's own bookkeeping. A server
	// in that state is spared the reading for backlogFor.
	backlogBytes = 1 << 20
	backlogFor   = 10 * time.Minute
)

// A goal is what Postgres had committed when the engine asked for a proof.
type goal struct {
	accepted int64 // from the request
	snapshot wire.Snapshot
}

// near reports whether a log that has the commit at lsn has every commit of the goal.
func (g goal) near(lsn wire.Number) bool {
	return lsn != 0 && g.snapshot.LSN != 0 && lsn+2*commitBytes > g.snapshot.LSN
}

// goals are the proofs that a conn owes. Only its pulls use them.
type goals struct {
	// open has the oldest goal and the newest. Keeping the oldest lets some writes be confirmed
	// although others keep coming.
	open []goal

	lsn     wire.Number // how far Electric had read at the last pull
	movedAt time.Time   // when that changed, or the first of the open goals was set
	warned  bool
}

func (gs *goals) has(accepted int64) bool {
	return slices.ContainsFunc(gs.open, func(g goal) bool { return g.accepted == accepted })
}

func (gs *goals) add(g goal, now time.Time) {
	if len(gs.open) == 0 {
		gs.movedAt = now
	}
	gs.open = append(gs.open[:min(len(gs.open), 1)], g)
}

// stalled notes how far Electric has read, and reports whether waiting for more is of no use.
func (gs *goals) stalled(lsn wire.Number, now time.Time) bool {
	nearing := lsn > gs.lsn && !gs.open[0].near(gs.lsn)
	if nearing || now.Before(gs.movedAt) {
		gs.movedAt = now
	}
	gs.lsn = lsn
	if gs.open[0].snapshot.LSN > lsn+backlogBytes {
		return now.Sub(gs.movedAt) >= backlogFor
	}
	return now.Sub(gs.movedAt) >= stalledAfter
}

// take returns the newest goal that is met, and forgets it and any before it.
func (gs *goals) take(met func(goal) bool) (goal, bool) {
	for i, g := range slices.Backward(gs.open) {
		if met(g) {
			gs.open = gs.open[i+1:]
			return g, true
		}
	}
	return goal{}, false
}

// errHasRows ends the reading of a subset of which only the snapshot is wanted.
var errHasRows = errors.New("the subset has rows")

// setGoal asks Postgres for its snapshot. If that is refused, rows must still flow, so the pull
// goes on with no goal and confirms nothing.
func (s *step) setGoal(ctx context.Context, accepted int64) error {
	snapshot, err := s.probe(ctx)
	_, gone := errors.AsType[*goneError](err)
	switch {
	case gone: // the next request for the log starts over
	case err == nil:
		s.goals.add(goal{accepted, snapshot}, wall.Now(s.env.Clock))
	case ctx.Err() != nil, retry.After(err) > 0:
		return err
	case !s.goals.warned:
		s.goals.warned = true
		s.env.Logger.WarnContext(ctx, "electric: without subset requests, a write is confirmed only by its transaction ID in the log",
			"error", s.client.Redact(err))
	}
	return nil
}

func (s *step) probe(ctx context.Context) (wire.Snapshot, error) {
	resp, err := s.subset(ctx, pushdown.Nothing())
	if err != nil {
		return wire.Snapshot{}, err
	}
	defer resp.Body.Close()
	snapshot, err := wire.ReadSubset(resp.Body, s.schema, func(wire.Snapshot, *wire.Message) error { return errHasRows })
	if errors.Is(err, errHasRows) { // a proxy's own where has an OR, which Electric does not bracket
		err = nil
	}
	return snapshot, err
}

// prove ends a pull that is up to date, with the newest goal that the rows now hold.
func (s *step) prove(ctx context.Context, req source.Request) (source.Result, error) {
	if req.Confirm && !s.goals.has(req.Accepted) {
		if err := s.setGoal(ctx, req.Accepted); err != nil {
			return source.Result{}, err
		}
	}
	met, found, err := s.meetGoal(ctx, req.Confirm)
	if err != nil {
		return source.Result{}, err
	}
	result := s.at.result()
	result.Ahead = s.outran
	if found {
		result.Proven = met.accepted
		if result.Horizon == nil || met.snapshot.Covers(*s.at.Base) {
			result.Horizon = horizonOf(met.snapshot)
		}
	}
	result.Unproven = req.Confirm && (!found || met.accepted != req.Accepted)
	return result, nil
}

func (s *step) meetGoal(ctx context.Context, asked bool) (met goal, found bool, err error) {
	var delivered wire.Number // the step has every change up to here
	holds := func(g goal) bool {
		return s.at.Base != nil && s.at.Base.Covers(g.snapshot) || g.near(max(delivered, s.at.lsn()))
	}
	// While Electric fetches the rows of a move-in, it holds back changes that it has read.
	promised := func(g goal) bool { return !holds(g) && !s.subqueries && !s.at.Tagged && g.near(s.read) }
	if len(s.goals.open) == 0 {
		return goal{}, false, nil
	}
	if asked && !holds(s.goals.open[len(s.goals.open)-1]) && !slices.ContainsFunc(s.goals.open, promised) {
		if err := s.catchUp(ctx, false); err != nil { // replication may have needed only a moment
			return goal{}, false, err
		}
	}
	if slices.ContainsFunc(s.goals.open, promised) {
		// Electric finds the log's end before it looks how far it has read, so only a later
		// response is sure to have all that this one has promised.
		delivered = s.read
		if err := s.catchUp(ctx, false); err != nil {
			return goal{}, false, err
		}
	}
	now := wall.Now(s.env.Clock)
	if s.goals.stalled(s.read, now) && asked && !slices.ContainsFunc(s.goals.open, holds) {
		s.goals.movedAt = now // so that a failure is not repeated at once
		if err := s.reread(ctx, s.goals.open[len(s.goals.open)-1].snapshot); err != nil {
			return goal{}, false, err
		}
	}
	met, found = s.goals.take(holds)
	return met, found, nil
}

// reread replaces the rows by those that Postgres has now, which is no earlier than latest. The
// log goes on from where it is, less the transactions that the new rows hold.
func (s *step) reread(ctx context.Context, latest wire.Snapshot) error {
	s.env.Logger.InfoContext(ctx, "electric: the log does not show whether it has a write; reading the rows again")
	if err := s.w.Reset(ctx); err != nil {
		return err
	}
	if !s.onDemand() { // on demand, the engine loads the subsets again
		var err error
		if latest, err = s.putAll(ctx); err != nil {
			return err
		}
	}
	s.at.Base, s.at.Floor = &latest, &latest
	s.at.Ahead, s.at.Answers, s.at.Forgotten = nil, nil, 0
	s.at.Reported = false
	return nil
}

func (s *step) putAll(ctx context.Context) (wire.Snapshot, error) {
	resp, err := s.subset(ctx, pushdown.Everything())
	if err != nil {
		return wire.Snapshot{}, err
	}
	defer resp.Body.Close()
	return s.readRows(resp.Body, func(_ wire.Snapshot, m *wire.Message) error {
		return s.w.Write(ctx, insertion(m, rowMeta{}))
	})
}
