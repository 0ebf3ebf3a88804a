package write

import (
	"cmp"
	"context"
	"time"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

type sendFunc = func(context.Context, source.Mutation) (source.Receipt, error)

// A sender is the goroutine that sends an outbox's mutations, in order, whenever it holds the
// outbox's lease.
type sender struct {
	w      *Writer
	rules  rules
	memory memory
	// These are opened when first needed.
	conn     source.Conn
	sendRows sendFunc
}

func newSender(w *Writer) *sender {
	return &sender{w: w, rules: rules{route: w.route, lease: w.session.Lease, schemaVersion: w.session.Fingerprint.SchemaVersion, mode: w.session.Fingerprint.Mode}}
}

func (s *sender) run(life context.Context) {
	sess := s.w.session
	for life.Err() == nil {
		b, changed := sess.Watch()
		due, err := s.turn(life, b)
		if err != nil {
			sess.Log.Debug("cannot use the outbox; trying again", "error", err)
			due = wall.Now(sess.Store.Clock).Add(time.Second)
		}
		select {
		case <-wall.Alarm(sess.Store.Clock, due):
		case <-changed:
		case <-life.Done():
		}
	}
	if s.conn != nil {
		_ = s.conn.Close() // nothing is left to do about it
	}
}

// turn does the next thing, and returns when there may be another.
func (s *sender) turn(ctx context.Context, b *session.Binding) (due time.Time, err error) {
	if err := s.w.matches.catchUp(ctx, b); err != nil {
		return due, err
	}
	next := decision{wait, wall.Never()}
	err = b.ReadOutbox(ctx, func(a admit.Admission, box outbox.Box) error {
		at, err := s.look(b, a, box, 1) // each new mutation wakes this, so it reads no more
		if err == nil {
			next, s.memory = s.rules.decide(s.memory, at)
		}
		return err
	})
	if err != nil || next.act == wait {
		return next.until, err
	}
	// It decides again under the write lock. Once it is on disk that a batch may have been sent,
	// a crash cannot hide that.
	var d *delivery
	err = b.WriteOutbox(ctx, next.act == send, func(a admit.Admission, box outbox.Box) (err error) {
		d, err = s.act(b, a, box, next.act)
		return err
	})
	if err == nil && d != nil {
		s.memory.heldIn = d.lead
		err = s.deliver(ctx, b, *d)
	}
	return time.Time{}, err
}

func (s *sender) look(b *session.Binding, a admit.Admission, box outbox.Box, most int) (at look, err error) {
	at = look{now: a.Now(), claimID: a.ClaimID(), box: box, chaseAt: wall.Never()}
	counts, err := box.Tally()
	if err != nil {
		return at, err
	}
	at.awaiting = counts[outbox.Accepted] > 0
	if at.awaiting || counts[outbox.Seen] > 0 {
		at.chaseAt, err = box.Due()
		if err != nil {
			return at, err
		}
	}
	if counts[outbox.Pending] == 0 {
		return at, nil
	}
	at.batch, err = box.Next(most)
	if err != nil || len(at.batch) == 0 {
		return at, err
	}
	if first := at.batch[0]; first.Reads && !s.rules.route.pushes() {
		stale, err := outbox.NextStale(a, b.Generation.Number, s.w.runnable)
		if err != nil {
			return at, err
		}
		at.rebasing = stale != 0 && stale <= first.ID && first.MayRunAgain()
	}
	at.state, err = store.ReadState(a)
	if err != nil {
		return at, err
	}
	at.lead = lead{a.PhysicalID(), at.state.LeaderTerm}
	at.rival, err = box.Rival(a.ClaimID())
	return at, err
}

// act does in the file what has been decided, unless that has lapsed. It returns what is to be delivered.
func (s *sender) act(b *session.Binding, a admit.Admission, box outbox.Box, decided act) (*delivery, error) {
	switch decided {
	case rewind:
		return nil, box.RewindLease(s.rules.lease)
	case chase:
		return nil, box.Chase()
	}
	at, err := s.look(b, a, box, cmp.Or(s.memory.most, max(1, s.w.config.Info.PushBatch)))
	if err != nil {
		return nil, err
	}
	switch next, _ := s.rules.decideSending(s.memory, at); {
	case next.act != decided:
		return nil, nil
	case decided == introduce:
		return nil, box.Introduce(at.batch[0].Client)
	}
	d, err := s.attempt(box, at)
	if d == nil || err != nil {
		return d, err
	}
	if !s.rules.route.pushes() {
		view, err := store.ReadView(a)
		d.subsetsRev = view.SubsetsRev
		return d, err
	}
	tokens, err := store.ReadTokens(a)
	d.token = tokens.Token
	return d, err
}

// attempt takes the lease, and records that a batch may reach the server.
func (s *sender) attempt(box outbox.Box, at look) (*delivery, error) {
	d := &delivery{batch: s.rules.trim(at.batch), group: box.Name, lead: at.lead, version: at.state.Version, ticket: at.state.Asked}
	first, last := d.batch[0], d.batch[len(d.batch)-1]
	proof := outbox.ByNumber
	if !s.rules.route.pushes() {
		proof = "" // the receipt will name it
		if first.Void {
			return nil, box.Refuse(first.ID, outbox.Refusal{})
		}
	}
	if s.rules.route == rowsCall {
		d.repeats = first.Attempted
		switch known, err := d.addEdits(box, first); {
		case err != nil:
			return nil, err
		case !known:
			return nil, box.Refuse(first.ID, outbox.Refusal{Reason: noEdits})
		}
	}
	if err := box.Hold(at.claimID, s.rules.lease); err != nil {
		return nil, err
	}
	return d, box.Attempt(last.ID, proof)
}

const noEdits = "its mutator could not run again; resend it while a run has that mutator and the rows that it reads"

// addEdits reads what a [source.Sender] is to get, and reports whether that is known.
func (d *delivery) addEdits(box outbox.Box, m outbox.Mutation) (known bool, err error) {
	if m.Reads {
		if fixed, err := box.Fix(d.lead.physicalID, m.ID); !fixed {
			return false, err
		}
	}
	edits, err := box.Edits(m.ID)
	for _, e := range edits {
		d.edits = append(d.edits, source.Edit{Table: e.Table, Key: e.Key, Before: rowjson.Restore(e.Base), After: rowjson.Restore(e.After())})
	}
	return !m.Reads || len(edits) > 0, err
}
