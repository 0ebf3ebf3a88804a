package postgres

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

const (
	// checkEvery is the longest time between views. Each moves the slot on, and notices changes to
	// the tables of which the stream says nothing.
	checkEvery = 10 * time.Second
	// pingEvery keeps the server from ending a view as idle while the stream is far behind it.
	pingEvery = time.Minute
	// A waiting pull that has written manyChanges is behind, so it asks the server where to stop.
	manyChanges = 10_000
	// maxUnseen is the length at which a token's list of unseen transactions is pruned.
	maxUnseen = 256

	endOfLog lsn = math.MaxUint64
)

// A step is one Pull or Load.
type step struct {
	*conn
	w        source.Writer
	at       token
	result   source.Result
	subsets  []query.Query // those that are stored, in a Pull
	loading  *query.Query  // in a Load
	obstacle *obstacle     // the first that a Load has met
	// sharing says that the view has served an earlier Load, so it must outlive a refusal of this one.
	sharing bool

	written   int
	doubts    spool.Queue[doubt]
	suspects  bool // a table may have changed, so only a view can end the step
	diverged  bool // the server's history is not the one that the step began in
	truncated bool // the rows will be read again, so changes are passed over
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	// With no token, now or earlier, nothing tells whether this is the server that gave the receipts.
	unvouched := req.Awaiting && c.boot == ""
	result, err := c.run(ctx, req.Token, w, func(s *step) error {
		s.subsets = req.Subsets
		return s.pull(ctx, req.Wait)
	})
	result.Restarted = result.Restarted || unvouched
	return result, err
}

func (s *step) pull(ctx context.Context, wait bool) error {
	if s.at.View == "" {
		s.dropView() // one is open only if a step has failed after its load
	}
	if err := s.attach(ctx); err != nil {
		return err
	}
	if err := s.upkeep(ctx, s.at.resume()); err != nil {
		return err
	}
	repeats := s.at.Reached < s.stream.returned // the engine has not committed the last pull

	var settled bool
	var err error
	if wait && s.checkedAt.Within(checkEvery, s.now()) {
		settled, err = s.await(ctx)
	}
	if err == nil && !settled {
		err = s.catchUp(ctx)
	}
	if err != nil {
		return err
	}
	s.stream.returned, s.stream.trusted = s.at.Reached, true
	if !repeats {
		s.stream.idle.Store(0)
	}
	return nil
}

// await applies transactions as they come. It reports whether the step can end without a view.
func (s *step) await(ctx context.Context) (settled bool, err error) {
	backlog, due := s.stream.backlog, wall.Until(s.env.Clock, s.checkedAt.Add(checkEvery))
	for !s.suspects && s.doubts.Len() == 0 && s.written < manyChanges && s.checkedAt.Within(checkEvery, s.now()) {
		if s.written > 0 && !backlog.ready() {
			return s.undisturbed(ctx)
		}
		e, _, err := backlog.take(ctx, endOfLog, due)
		if errors.Is(err, errAlarm) {
			break
		} else if err != nil {
			return false, err
		}
		if err := s.applyTransaction(ctx, e); err != nil {
			return false, err
		}
	}
	return false, nil
}

// applyTransaction applies the transaction that an event begins, and moves the token past it.
func (s *step) applyTransaction(ctx context.Context, e event) (err error) {
	written, skip := s.written, s.at.has(e.commit)
	for {
		if err := s.handle(ctx, e, skip); err != nil {
			return err
		}
		if commit, ok := e.message.(*pglogrepl.CommitMessage); ok {
			s.at.Reached = max(s.at.Reached, commit.TransactionEndLSN)
			s.at.Deferred = slices.DeleteFunc(s.at.Deferred, func(deferred lsn) bool { return deferred == e.commit })
			break
		}
		if e, _, err = s.stream.backlog.take(ctx, endOfLog, nil); err != nil {
			return err
		}
	}
	if skip {
		return nil
	}
	if s.written > written {
		s.result.Transactions = append(s.result.Transactions, uint64(e.xid))
	}
	// Even one that wrote nothing is now behind the token, so no later view may lack it.
	s.at.Unseen = append(s.at.Unseen, e.xid)
	if len(s.at.Unseen)%maxUnseen != 0 {
		return nil
	}
	present, err := s.present(ctx)
	s.at.Unseen = slices.DeleteFunc(s.at.Unseen, present.holds)
	return err
}

// catchUp brings the rows to exactly what a view has.
func (s *step) catchUp(ctx context.Context) error {
	v, err := s.openView(ctx)
	if err != nil {
		return err
	}
	if v.boot != s.stream.boot {
		s.disconnect()
		return errors.New("the server has restarted, or the URL leads to more than one")
	}
	if err := s.flush(ctx, v); err != nil {
		return err
	}
	storage := v.tables.digests(s.at.Publication).Storage
	s.truncated = s.truncated || storage != s.at.Storage

	deferred, err := s.applyVisible(ctx, v)
	if err != nil {
		return err
	}
	s.at.Reached, s.at.Deferred, s.at.Storage = max(s.at.Reached, v.end), deferred, storage
	s.at.Boot, s.at.Unseen = v.boot, nil

	if !s.truncated {
		err = s.resolveDoubts(ctx)
	} else if err = s.replaceRows(ctx, true); err == nil {
		err = s.readTables(ctx)
	}
	if err != nil {
		return err
	}
	return s.closeView(ctx)
}

// applyVisible applies the transactions that a view holds, and returns the others before its end.
func (s *step) applyVisible(ctx context.Context, v *view) (deferred []lsn, err error) {
	for due := s.env.Clock.After(pingEvery); ; {
		e, found, err := s.stream.backlog.take(ctx, v.end, due)
		switch {
		case errors.Is(err, errAlarm):
			due = s.env.Clock.After(pingEvery)
			err = v.sql.Ping(ctx)
		case !found:
			return deferred, err
		default:
			applied, visible := s.at.has(e.commit), v.snapshot.holds(e.xid)
			if _, begins := e.message.(*pglogrepl.BeginMessage); begins && !applied && !visible {
				deferred = append(deferred, e.commit)
			}
			err = s.handle(ctx, e, applied || !visible)
		}
		if err != nil {
			return nil, err
		}
	}
}

// handle acts on one event. With skip, it changes no row.
func (s *step) handle(ctx context.Context, e event, skip bool) error {
	switch m := e.message.(type) {
	case *pglogrepl.RelationMessage:
		// The server describes a relation only once, and again after anything has been done to it.
		s.suspects = true
		_, err := s.stream.layoutsOf(m)
		return err
	case *pglogrepl.CommitMessage:
		if e.commit > s.at.Last.Commit {
			s.at.Last = landmark{e.commit, m.CommitTime.UnixMicro()}
		}
	}
	if skip || s.truncated {
		return nil
	}
	switch m := e.message.(type) {
	case *pglogrepl.InsertMessage:
		return s.change(ctx, e.relation, change{after: m.Tuple, inserts: true})
	case *pglogrepl.UpdateMessage:
		return s.change(ctx, e.relation, change{before: m.OldTuple, after: m.NewTuple})
	case *pglogrepl.DeleteMessage:
		return s.change(ctx, e.relation, change{before: m.OldTuple})
	case *pglogrepl.TruncateMessage:
		if slices.ContainsFunc(m.RelationIDs, s.stream.catalog.hasRelation) {
			s.truncated, s.suspects = true, true
		}
	}
	return nil
}
