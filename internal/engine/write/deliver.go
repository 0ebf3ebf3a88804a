package write

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A delivery is a batch that has been recorded as attempted.
type delivery struct {
	batch []outbox.Mutation
	group string

	// These are of its one mutation, for a source that sends rows.
	edits   []source.Edit
	repeats bool

	// These are of the generation when it was recorded.
	lead            lead
	version, ticket int64
	subsetsRev      int64
	token           []byte // only for a source that pushes
}

func (d delivery) outgoing() []source.Mutation {
	all := make([]source.Mutation, len(d.batch))
	for i, m := range d.batch {
		all[i] = source.Mutation{
			Key: m.Key, Client: m.Client, Number: m.Number, Group: d.group, Edits: d.edits, Token: d.token, Attempted: d.repeats,
			SchemaVersion: m.SchemaVersion, CreatedAt: m.CreatedAt.Time, Void: m.SentVoid(),
		}
		if !m.SentVoid() {
			all[i].Name, all[i].Args = m.Name, m.Args
		}
	}
	return all
}

var errHung = errors.New("the Send function did not return in time, and was cancelled")

// deliver sends a batch and records what came of it.
func (s *sender) deliver(ctx context.Context, b *session.Binding, d delivery) error {
	call := s.call
	if s.rules.route.pushes() {
		call = s.push
	}
	work, stop := s.supervise(ctx, b)
	record, err := call(work, b, d)
	if err != nil && errors.Is(context.Cause(work), errHung) {
		err = fmt.Errorf("%w after %v: %w", errHung, s.memory.patience(), err)
	}
	stop()
	switch {
	case err != nil && ctx.Err() != nil:
		return err
	case err != nil:
		return s.failed(ctx, b, d, err)
	}
	s.memory.backoff, s.memory.hangs = retry.Backoff{}, 0
	// This is written even as the run closes, since what is not recorded would be sent again.
	return b.WriteOutbox(context.WithoutCancel(ctx), false, func(a admit.Admission, box outbox.Box) error {
		if err := box.Fail(""); err != nil || box.Name != d.group {
			return err
		}
		if !s.rules.route.pushes() && box.Sender != a.ClaimID() {
			return nil // the server may have restarted since it answered, so the mutation is sent again
		}
		return record(box)
	})
}

// supervise renews the lease while a call is out. It cancels the call if the lease is lost, or if
// the app's function hangs. A source times its own requests, since it can see their progress.
func (s *sender) supervise(ctx context.Context, b *session.Binding) (work context.Context, stop func()) {
	clock, lease := b.Store.Clock, s.rules.lease
	var cancel context.CancelFunc
	if s.rules.route == appCall {
		work, cancel = wall.WithTimeout(ctx, clock, s.memory.patience(), errHung)
	} else {
		work, cancel = context.WithCancel(ctx)
	}
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer cancel()
		for err := error(nil); !errors.Is(err, generation.ErrFenced) && b.Claim.Err() == nil; {
			select {
			case <-work.Done():
				return
			case <-clock.After(lease / 3):
			}
			err = b.WriteOutbox(work, false, func(a admit.Admission, box outbox.Box) error {
				if box.Sender != a.ClaimID() {
					return generation.ErrFenced
				}
				return box.Hold(a.ClaimID(), lease)
			})
		}
	})
	return work, func() {
		cancel()
		renewing.Wait()
	}
}

// push hands a batch to a [source.Pusher]. It returns what records the answer.
func (s *sender) push(ctx context.Context, b *session.Binding, d delivery) (record func(outbox.Box) error, err error) {
	if s.conn == nil {
		conn, err := s.w.config.Source.Open(context.WithoutCancel(ctx), s.w.config.Env)
		if err != nil {
			return nil, err
		}
		s.conn = conn
	}
	pusher, ok := s.conn.(source.Pusher)
	if !ok {
		return nil, source.Permanent(errors.New("the source declares pushes, but its Conn has no Push method"))
	}
	traced, end := b.Trace(ctx, "push", false)
	result, err := pusher.Push(traced, d.outgoing())
	end(err)
	first, last := d.batch[0], d.batch[len(d.batch)-1]
	return func(box outbox.Box) error {
		if err := box.RefuseNumbers(outbox.OfClient(first.Client, result.Refused)); err != nil {
			return err
		}
		return box.Accept(first.ID, last.ID, outbox.ByNumber, 0)
	}, err
}

// call hands one mutation to the app's function, or else the source's. It returns what records the answer.
func (s *sender) call(ctx context.Context, b *session.Binding, d delivery) (record func(outbox.Box) error, err error) {
	send, err := s.function()
	if err != nil {
		return nil, err
	}
	id := d.batch[0].ID
	traced, end := b.Trace(ctx, "push", false)
	receipt, err := callOrAbandon(traced, b.Store.Clock, send, d.outgoing()[0])
	end(err)
	if refuses(err) && ctx.Err() == nil { // a call that was cut short says nothing of the mutation
		why := outbox.RefusalOf(err)
		return func(box outbox.Box) error { return box.Refuse(id, why) }, nil
	}
	proof := proofOf(receipt, s.w.config.Info)
	return func(box outbox.Box) error {
		if proof == outbox.ByMatch {
			s.w.matches.set(id, awaited{receipt.Match, b.Generation.PhysicalID, d.version, d.subsetsRev})
		}
		return box.Accept(id, id, proof, receipt.Transaction)
	}, err
}

// abandonAfter is how long a function may take to return once it has been cancelled.
const abandonAfter = 2 * time.Second

// callOrAbandon calls send, and leaves it behind if it ignores the end of its context. The
// mutation's key makes it safe to repeat the call beside it.
func callOrAbandon(ctx context.Context, clock wall.Clock, send sendFunc, m source.Mutation) (source.Receipt, error) {
	var receipt source.Receipt
	var err error
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		receipt, err = send(ctx, m)
	}()
	select {
	case <-returned:
		return receipt, err
	case <-ctx.Done():
	}
	grace, cancel := wall.WithTimeout(context.WithoutCancel(ctx), clock, abandonAfter, nil)
	defer cancel()
	select {
	case <-returned:
		return receipt, err
	case <-grace.Done():
		return source.Receipt{}, ctx.Err()
	}
}

// refuses reports whether the error of a call is a verdict on its mutation.
func refuses(err error) bool { return errors.Is(err, source.ErrPermanent) && retry.BlamesRequest(err) }

func proofOf(receipt source.Receipt, info source.Info) outbox.Proof {
	switch {
	case receipt.Transaction != 0 && !info.Confirms:
		return outbox.ByTransaction
	case receipt.Match != nil:
		return outbox.ByMatch
	}
	return outbox.ByFetch
}

func (s *sender) function() (send sendFunc, err error) {
	rows, sendsRows := s.w.config.Source.(source.Sender)
	if s.rules.route == appCall || !sendsRows {
		return s.w.config.Send, nil
	}
	if s.sendRows == nil {
		if send, err = rows.OpenSender(s.w.config.Env); err != nil {
			return nil, err
		}
		s.sendRows = send
	}
	return s.sendRows, nil
}

func (s *sender) failed(ctx context.Context, b *session.Binding, d delivery, cause error) error {
	s.w.session.Log.Warn("cannot send mutations", "error", cause)
	var next remedy
	next, s.memory = s.rules.failed(s.memory, d.batch, cause, wall.Now(b.Store.Clock))
	s.memory.ticket = d.ticket
	reason := retry.Reason(cause)
	switch next {
	case halve:
		return nil
	case waive:
		return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error { return box.Waive(d.batch[0].ID, reason) })
	}
	s.w.failure.Store(&cause)
	if next == report {
		return b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error { return box.Fail(reason) })
	}
	return b.WriteOutbox(ctx, true, func(a admit.Admission, box outbox.Box) error {
		if err := box.Forget(d.group, reason); err != nil {
			return err
		}
		// Forgetting asks for tickets, which must not cut the pause short: a server may forget every client.
		state, err := store.ReadState(a)
		s.memory.ticket = state.Asked
		return err
	})
}
