package write

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// Sends reports whether a run with this source can send mutations.
func (c Config) Sends() bool { return c.Send != nil || c.Info.PushBatch > 0 || c.SendsEdits() }

// SendsEdits reports whether they go through a [source.Sender].
func (c Config) SendsEdits() bool {
	_, is := c.Source.(source.Sender)
	return is && c.Send == nil && c.Info.PushBatch == 0
}

// A sender sends an outbox's mutations, in order, whenever it holds the outbox's lease.
type sender struct {
	Config
	w        *Writer
	session  *session.Session
	conn     source.Conn
	toSource func(context.Context, source.Mutation) (source.Receipt, error) // once a Sender is open
	rebase   Rebase

	began   time.Time
	looked  time.Time // when it last planned
	backoff retry.Backoff
	most    int       // mutations in a batch since one was too large, or 0
	offline bool      // the pulls were failing at the last look
	waiting wall.Time // since when a follower has seen mutations that nobody sends
	heldIn  lead      // under which it last took the lease
}

// A lead is one leader's spell in one generation.
type lead struct {
	physicalID string
	term       int64
}

// Rebase runs the mutator of one pending mutation again, if that is due, and maybe others.
type Rebase func(ctx context.Context, b *session.Binding, id int64) error

// Send looks after the outbox of a session's collection until ctx ends.
func (w *Writer) send(ctx context.Context) {
	sess, config, rebase := w.session, w.config, w.rebaseFrom
	s := &sender{w: w, Config: config, session: sess, rebase: rebase, began: wall.Now(config.Env.Clock)}
	for ctx.Err() == nil {
		b, changed := sess.Watch()
		due, err := s.turn(ctx, b)
		if err != nil {
			s.Env.Logger.Debug("cannot use the outbox; trying again", "error", err)
			due = wall.Now(s.Env.Clock).Add(time.Second)
		}
		select {
		case <-wall.Alarm(s.Env.Clock, due):
		case <-changed:
		case <-ctx.Done():
		}
	}
	if s.conn != nil {
		_ = s.conn.Close() // nothing is left to do about it
	}
}

// A plan is what a sender finds to do in one transaction.
type plan struct {
	now     time.Time
	chaseAt time.Time
	batch   []outbox.Mutation
	sendAt  time.Time
	client  string
	version int64
	lead    lead
	rewind  bool // a rival took the lease before the clock stepped back
	unshown bool // the batch is not for a Pusher, and has no effects or no bases yet
	edits   []source.Edit
}

func (s *sender) turn(ctx context.Context, b *session.Binding) (due time.Time, err error) {
	if err := s.w.matches.catchUp(ctx, b); err != nil {
		return wall.Never(), err
	}
	p := plan{chaseAt: wall.Never(), sendAt: wall.Never()}
	err = b.ReadOutbox(ctx, func(a admit.Admission, box outbox.Box) (err error) {
		p, err = s.plan(a, box, 1) // each new mutation wakes this, so it reads no more
		return err
	})
	if err == nil && p.rewind {
		err = b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error { return box.RewindLease(s.session.Lease) })
	}
	if err != nil {
		return wall.Never(), err
	}
	switch s.looked = p.now; {
	case p.rewind:
		return time.Time{}, nil
	case !p.chaseAt.After(p.now):
		return time.Time{}, b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error { return box.Chase() })
	case p.sendAt.After(p.now):
		return wall.Earlier(p.sendAt, p.chaseAt), nil
	}
	var rebased int64
	if p.unshown { // as after a resend, and an attempt ends its rebasing
		if err := s.rebase(ctx, b, p.batch[0].ID); err != nil && s.SendsEdits() { // the app's API can do without
			return wall.Never(), err
		}
		rebased = p.batch[0].ID
	}
	// Once it is on disk that these may have been sent, a crash cannot hide it.
	err = b.WriteOutbox(ctx, true, func(a admit.Admission, box outbox.Box) (err error) {
		if p, err = s.plan(a, box, cmp.Or(s.most, max(1, s.Info.PushBatch))); err != nil || p.sendAt.After(p.now) {
			p.batch = nil
			return err
		}
		if s.SendsEdits() {
			if err := p.addEdits(box, rebased); err != nil || p.batch == nil {
				return err
			}
		}
		if err := box.Hold(a.ClaimID(), s.session.Lease); err != nil {
			return err
		}
		return box.Attempt(p.batch[len(p.batch)-1].ID)
	})
	if err == nil && len(p.batch) > 0 {
		s.heldIn = p.lead
		err = s.deliver(ctx, b, p)
	}
	return time.Time{}, err
}

// addEdits reads what a [source.Sender] is to get. It empties the batch if that is not
// known, and refuses the mutation if a rebase has failed to find out.
func (p *plan) addEdits(box outbox.Box, rebased int64) error {
	id := p.batch[0].ID
	if p.unshown {
		if p.batch = nil; id != rebased {
			return nil
		}
		return box.Refuse(id, "its mutator could not run again; resend it while a run has that mutator and the rows that it reads")
	}
	edits, err := box.Edits(id)
	for _, e := range edits {
		p.edits = append(p.edits, source.Edit{Table: e.Table, Key: e.Key, Before: rowjson.Restore(e.Base), After: rowjson.Restore(e.After())})
	}
	return err
}

func (s *sender) plan(a admit.Admission, box outbox.Box, most int) (p plan, err error) {
	p = plan{now: a.Now(), chaseAt: wall.Never(), sendAt: wall.Never(), client: box.Client}
	if due, found, err := box.Due(); err != nil {
		return p, err
	} else if found {
		p.chaseAt = due
	}
	// A mutation from a newer version of the app waits for a sender that knows it.
	p.batch, err = box.Next(most)
	if err != nil || len(p.batch) == 0 || p.batch[0].SchemaVersion > s.session.SchemaVersion {
		s.waiting, s.backoff, s.most = wall.Time{}, retry.Backoff{}, 0
		return p, err
	}
	if first := p.batch[0]; s.SendsEdits() {
		p.unshown = first.Reads && !first.Void
	} else if s.Send != nil && first.Reads && !first.Attempted {
		shown, err := box.HasEffects(first.ID)
		if p.unshown = !shown; err != nil {
			return p, err
		}
	}
	state, err := store.ReadState(a)
	if err != nil {
		return p, err
	}
	if s.offline && state.Failure == "" {
		s.backoff = retry.Backoff{}
	}
	s.offline, p.version = state.Failure != "", state.Version
	p.lead = lead{a.PhysicalID(), state.LeaderTerm}

	rival, err := box.Rival(a.ClaimID())
	switch leads := state.Leader == a.ClaimID(); {
	// Only a new leader takes a lease that has not lapsed, since its holder has probably died.
	case rival.PhysicalID != "" && (!leads || rival.PhysicalID != a.PhysicalID() || s.heldIn == p.lead):
		p.sendAt, s.waiting = box.Lease.Time, wall.Time{}
		// A lease's start is not stored, and its holder's may be longer than this run's. So
		// only a time that has gone by, and is now ahead, shows that the clock has stepped back.
		p.rewind = p.now.Before(wall.Later(s.looked, rival.ClaimedAt.Time)) && p.sendAt.After(p.now.Add(s.session.Lease))
	case leads && s.awaitsPull(state):
		p.sendAt = p.now.Add(time.Second)
	case leads || box.Sender == a.ClaimID():
		p.sendAt = s.backoff.Due(p.now)
	default: // a follower steps in for a leader that cannot send
		if s.waiting.IsZero() || s.waiting.After(p.now) {
			s.waiting = wall.At(p.now)
		}
		p.sendAt = s.waiting.Add(s.session.Lease)
	}
	return p, err
}

// awaitsPull holds back a run's first push until a pull has shown which numbers the server
// has used. If the file has been restored from a backup, it may be more than it knows of.
func (s *sender) awaitsPull(state store.State) bool {
	stale := state.ConfirmedAt.IsZero() || s.MaxAge == 0 && state.ConfirmedAt.Before(s.began)
	return s.Info.PushBatch > 0 && stale && !s.w.host.Synced()
}

// deliver sends a batch and records what came of it.
func (s *sender) deliver(ctx context.Context, b *session.Binding, p plan) error {
	work, stop := s.keepLease(ctx, b)
	send := s.call
	if s.Info.PushBatch > 0 {
		send = s.push
	}
	record, err := send(work, b, p)
	stop()
	if ctx.Err() != nil && err != nil {
		return err
	}
	if err != nil {
		return s.failed(ctx, b, p, err)
	}
	s.backoff = retry.Backoff{}
	// Even as the run closes: what is not recorded would be sent again.
	return b.WriteOutbox(context.WithoutCancel(ctx), false, func(_ admit.Admission, box outbox.Box) error {
		if err := box.Fail(""); err != nil || box.Client != p.client {
			return err
		}
		return record(box)
	})
}

// keepLease renews the lease while a request is out, and cancels the request if it is lost.
func (s *sender) keepLease(ctx context.Context, b *session.Binding) (work context.Context, stop func()) {
	work, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer cancel()
		for err := error(nil); !errors.Is(err, generation.ErrFenced) && b.Claim.Err() == nil; {
			select {
			case <-work.Done():
				return
			case <-s.Env.Clock.After(s.session.Lease / 3):
			}
			err = b.WriteOutbox(work, false, func(a admit.Admission, box outbox.Box) error {
				if box.Sender != a.ClaimID() {
					return generation.ErrFenced
				}
				return box.Hold(a.ClaimID(), s.session.Lease)
			})
		}
	})
	return work, func() {
		cancel()
		renewing.Wait()
	}
}

func outgoing(m outbox.Mutation, client string) source.Mutation {
	out := source.Mutation{Key: m.Key, Client: client, Number: m.Number, SchemaVersion: m.SchemaVersion, CreatedAt: m.CreatedAt.Time, Void: m.SentVoid()}
	if !out.Void {
		out.Name, out.Args = m.Name, m.Args
	}
	return out
}

func (s *sender) push(ctx context.Context, b *session.Binding, p plan) (record func(outbox.Box) error, err error) {
	if s.conn == nil {
		conn, err := s.Source.Open(context.WithoutCancel(ctx), s.Env)
		if err != nil {
			return nil, err
		}
		s.conn = conn
	}
	pusher, ok := s.conn.(source.Pusher)
	if !ok {
		return nil, source.Permanent(errors.New("the source declares pushes, but its Conn has no Push method"))
	}
	batch := make([]source.Mutation, len(p.batch))
	for i, m := range p.batch {
		batch[i] = outgoing(m, p.client)
	}
	traced, end := b.Trace(ctx, "push", false)
	result, err := pusher.Push(traced, batch)
	end(err)
	return func(box outbox.Box) error {
		if err := box.RefuseNumbers(reasons(nil, result.Refused)); err != nil {
			return err
		}
		return box.Accept(p.batch[0].ID, p.batch[len(p.batch)-1].ID, outbox.ByNumber, 0)
	}, err
}

// open returns the app's function, or else the source's.
func (s *sender) open() (send func(context.Context, source.Mutation) (source.Receipt, error), err error) {
	if s.Send != nil {
		return s.Send, nil
	}
	if s.toSource == nil {
		if send, err = s.Source.(source.Sender).OpenSender(s.Env); err != nil {
			return nil, err
		}
		s.toSource = send
	}
	return s.toSource, nil
}

func (s *sender) call(ctx context.Context, b *session.Binding, p plan) (record func(outbox.Box) error, err error) {
	m := p.batch[0]
	if m.Void {
		return func(box outbox.Box) error { return box.Refuse(m.ID, "") }, nil
	}
	send, err := s.open()
	if err != nil {
		return nil, err
	}
	out := outgoing(m, p.client)
	out.Edits = p.edits
	traced, end := b.Trace(ctx, "push", false)
	receipt, err := send(traced, out)
	end(err)
	if errors.Is(err, source.ErrPermanent) && retry.BlamesRequest(err) {
		reason := retry.Reason(err)
		return func(box outbox.Box) error { return box.Refuse(m.ID, reason) }, nil
	}
	proof := outbox.ByFetch
	switch {
	case receipt.Transaction != 0:
		proof = outbox.ByTransaction
	case receipt.Match != nil:
		proof = outbox.ByMatch
	}
	return func(box outbox.Box) error {
		if proof == outbox.ByMatch {
			s.w.matches.set(m.ID, awaited{receipt.Match, b.PhysicalID, p.version})
		}
		return box.Accept(m.ID, m.ID, proof, receipt.Transaction)
	}, err
}

func (s *sender) failed(ctx context.Context, b *session.Binding, p plan, cause error) error {
	s.Env.Logger.Warn("cannot send mutations", "error", cause)
	if s.Info.PushBatch > 0 && (retry.HasStatus(cause, http.StatusRequestEntityTooLarge) || errors.Is(cause, source.ErrBadMutation)) {
		if len(p.batch) > 1 {
			s.most = len(p.batch) / 2
			return nil
		}
		if m := p.batch[0]; !m.SentVoid() {
			return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error { return box.Waive(m.ID, retry.Reason(cause)) })
		}
	}
	now := wall.Now(s.Env.Clock)
	s.backoff = s.backoff.Failed(now).AtLeast(now, retry.After(cause))
	s.w.failure.Store(&cause)
	if errors.Is(cause, source.ErrForgotten) && s.Info.PushBatch > 0 {
		return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error { return box.Forget(p.client, retry.Reason(cause)) })
	}
	return b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error { return box.Fail(retry.Reason(cause)) })
}
