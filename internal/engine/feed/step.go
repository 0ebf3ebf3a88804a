package feed

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var errTooEarly = source.Permanent(errors.New("the source returned early from a pull that must end up to date"))

// A step takes the source from one commit to the next. It may call the source several times.
type step struct {
	plan    plan
	at      look // what the file said when the step was planned
	role    role
	config  Config
	binding *session.Binding

	conn    source.Conn
	subsets *subsetList
	side    *sideLoads

	w       *writer
	filter  *subsetFilter // nil unless the step stores subsets
	token   []byte        // where the next call begins
	ending  ending        // of the last pull: upToDate, early or unproven
	pause   time.Duration // the longest that the source has asked for
	update  store.Update
	witness witness
	ahead   bool // a pull has set [source.Result.Ahead]

	tables map[string][]string // the last [source.Result.Tables], if a pull has given any

	unprovable string // why the last pull could not answer [source.Request.Fresh], if it could not

	suspended bool // it has failed, and the next step can go on from its writer
}

func (w *worker) newStep(p plan, at look) *step {
	s := &step{
		plan: p, at: at, role: w.planner.role, config: w.config, binding: w.binding,
		conn: w.conn, subsets: &w.subsets, side: w.side,
		w:       &writer{term: w.binding.Term(at.State), progress: w.config.Progress, room: cmp.Or(w.config.CommitBytes, defaultCommitBytes)},
		witness: witness{outbox: at.outbox, earlier: w.planner.fetched},
	}
	switch {
	case s.role == sideWorker: // its loads stand apart from the stream
	case p.start == fromToken:
		s.token = at.tokens.Token
	case p.start == fromNothing:
		s.w.extent = everything
	case p.start == fromStaging:
		s.token = at.tokens.Checkpoint
		s.w.continueStaging(int(at.Staged), s.token != nil)
	}
	if w.config.Info.Paged && w.config.Info.Mode != source.OnDemand && s.role == mainWorker {
		s.goOn(w.suspended)
	}
	return s
}

// run calls the source under work, which may be cancelled, and commits under ctx.
func (s *step) run(ctx, work context.Context) outcome {
	fetch := s.fetchSubsets
	if s.role == mainWorker && s.config.Info.Mode != source.OnDemand {
		fetch = s.fetchWholeSet
	}
	s.w.stager.ctx = ctx
	updateSubsets, err := fetch(work)
	_ = s.w.land() // it has set s.w.failed
	if s.w.failed != nil {
		err = s.w.failed // the source may have reported it as the fault of a later row
	}
	if err == nil {
		err = s.commit(ctx, updateSubsets)
	} else {
		s.suspended = s.suspends(err)
	}
	if !s.suspended && s.w.paging != nil {
		s.w.progress.hold(0)
	}
	if err != nil && !s.suspended {
		s.w.abandon(ctx, err)
	}
	if s.w.replaces() || err != nil && s.filter != nil && len(s.filter.loads) > 0 {
		*s.subsets = subsetList{} // it may now list subsets that are not stored
	}
	return s.outcome(err)
}

// fetchWholeSet pulls from an eager or a progressive source. It returns what the commit must do
// to the stored subsets.
func (s *step) fetchWholeSet(ctx context.Context) (func(store.Writer) error, error) {
	info := s.config.Info
	if info.Mode == source.Progressive && info.Subsets&source.Buffering != 0 && s.at.Evidence != generation.Complete {
		return demand.Clear, s.pullBehindSubsets(ctx)
	}
	if s.token == nil && !s.w.replaces() {
		s.w.extent = undeclared
	}
	err := s.pull(ctx, source.Request{Wait: s.plan.pace == waiting})
	s.w.assumeReset(ctx) // a source that had no token and wrote nothing has no rows
	return func(store.Writer) error { return nil }, err
}

// pullBehindSubsets stages a first whole set while the side worker serves subsets.
func (s *step) pullBehindSubsets(ctx context.Context) error {
	// A reset begins a new term. Beginning it now keeps that from fencing the first loads.
	if err := s.w.hide(ctx, nil); err != nil {
		return err
	}
	s.side.start(s.conn)
	if err := s.pull(ctx, source.Request{}); err != nil {
		return err
	}
	s.side.stop()

	// The whole set must be no older than any subset that it replaces.
	var served [][]byte
	err := s.binding.Read(ctx, func(a admit.Admission) (err error) {
		served, err = demand.Tokens(a)
		return err
	})
	if err != nil || len(served) == 0 {
		return err
	}
	return s.pull(ctx, source.Request{Served: served})
}

// pull completes a request, has the source write its answer to s.w, and takes note of the result.
func (s *step) pull(ctx context.Context, req source.Request) error {
	req.Token, req.Fresh = s.token, s.wantsProof()
	if s.filter != nil {
		req.Subsets = s.filter.queries()
	}
	if err := s.witness.preparePull(ctx, s.binding, &req); err != nil {
		return err
	}
	req.Early = s.w.extent == changes && s.plan.pace != insistent && (s.plan.pace != strict || req.Confirm)
	// The first pages of a load that goes on from the file may be too old to call up to date.
	resumed := s.w.paging != nil && s.w.extent == checkpointed
	req.Early = req.Early || resumed

	resets := s.w.resets
	traced, end := s.binding.Trace(ctx, "pull", req.Wait)
	result, err := s.conn.Pull(traced, req, s.w)
	end(err)
	switch {
	case err != nil:
		return err
	case !result.Early:
		s.ending = upToDate
	case !resumed && (!req.Early || s.w.replaces()):
		return errTooEarly
	case req.Confirm:
		s.ending = unproven
	default:
		s.ending = early
	}

	s.token, s.pause = result.Token, max(s.pause, result.Pause)
	s.ahead = s.ahead || result.Ahead
	s.witness.notePull(req, result)
	if result.Tables != nil {
		s.tables = result.Tables
	}
	s.unprovable = ""
	if result.Unprovable != nil {
		s.unprovable = retry.Reason(result.Unprovable)
	}
	if s.w.resets != resets {
		s.update.Transactions, s.update.Horizon = nil, nil
	}
	s.update.Transactions = append(s.update.Transactions, result.Transactions...)
	if result.Horizon != nil {
		s.update.Horizon = result.Horizon
	}
	return nil
}

// wantsProof reports whether the step will answer a ticket of WaitFresh.
func (s *step) wantsProof() bool { return s.at.Fresh > s.at.Served }

// commit makes the rows, the token, the subsets and the confirmed mutations visible together.
func (s *step) commit(ctx context.Context, updateSubsets func(store.Writer) error) error {
	// A loaded row may be ahead of the rest, so it proves nothing. The sender has a fetch confirm its mutation.
	if !s.update.Settled && !s.ahead {
		if err := s.witness.noteMatches(ctx, s.w, s.config.Match()); err != nil {
			return err
		}
	}
	u := s.update
	u.Token, u.Ticket = s.token, s.at.Served
	u.Confirmed = s.role == mainWorker && s.ending == upToDate
	if u.Confirmed && !s.config.Info.Refetch {
		u.Ticket = s.at.Asked
	}
	return s.w.commit(ctx, u, s.witness.findings, func(g store.Writer) error {
		if err := updateSubsets(g); err != nil {
			return err
		}
		if s.ahead { // The sender, which may be in another process, then treats the commit as a load's.
			if err := store.ReviseSubsets(g.Admission(), false); err != nil {
				return err
			}
		}
		if s.tables != nil {
			if err := g.Describe(s.tables); err != nil {
				return err
			}
		}
		if u.Confirmed && s.wantsProof() && s.unprovable != s.at.Unprovable {
			if err := g.SetUnprovable(s.unprovable); err != nil {
				return err
			}
		}
		return g.Pause(min(s.pause, retry.LongestAsked))
	})
}

func (s *step) outcome(err error) outcome {
	o := outcome{
		ending: s.ending, err: err, now: wall.Now(s.config.Env.Clock), term: s.w.term,
		replaced: s.w.replaces(), written: s.w.written.Load(), rows: s.w.changed, bytes: s.w.bytes, fetched: s.witness.fetched(),
	}
	switch {
	case err == nil:
	case ends(err) && s.binding.Claim.Err() != nil:
		o.ending = claimEnded
	default:
		o.ending, o.advanced = failed, s.advanced(err)
	}
	return o
}
