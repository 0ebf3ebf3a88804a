package session

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// attachOutbox has a binding that has just been claimed show the session's outbox.
func (s *Session) attachOutbox(tx *sqlite.Tx, b *Binding) error {
	now := b.Claim.Interval().Acquired
	if err := outbox.Attach(tx, b.Generation, s.Server, now); err != nil || !s.Pushes {
		return err
	}
	box, err := outbox.Open(tx, b.Generation.PhysicalID, now) // a pull needs its name
	if err != nil || s.Groups {
		return err
	}
	return box.Expect(&s.Store.Author, b.Claim.ID())
}

// WriteOutbox runs fn on the binding's outbox in an admitted transaction, and then wakes
// every generation that may show it. A durable write survives a power cut.
func (b *Binding) WriteOutbox(ctx context.Context, durable bool, fn func(admit.Admission, outbox.Box) error) error {
	write := b.Store.DB.Write
	if durable {
		write = b.Store.DB.WriteDurably
	}
	if err := write(ctx, b.onOutbox(fn)); err != nil {
		return b.explain(ctx, err)
	}
	b.Store.Bell.Ring(b.topic)
	return nil
}

func (b *Binding) onOutbox(fn func(admit.Admission, outbox.Box) error) func(*sqlite.Tx) error {
	return func(tx *sqlite.Tx) error {
		a, err := b.Claim.Admit(tx)
		if err != nil {
			return err
		}
		box, err := outbox.Open(tx, b.Generation.PhysicalID, a.Now())
		if err != nil {
			return err
		}
		return fn(a, box)
	}
}

// ReadOutbox runs fn on the binding's outbox in an admitted snapshot, if there is one.
func (b *Binding) ReadOutbox(ctx context.Context, fn func(admit.Admission, outbox.Box) error) error {
	return b.Read(ctx, func(a admit.Admission) error {
		box, found, err := outbox.Of(a, b.Generation.PhysicalID, a.Now())
		if !found {
			return err
		}
		return fn(a, box)
	})
}

// Decide runs the app's decision on a mutation. It needs no claim.
func (s *Store) Decide(ctx context.Context, id int64, fn func(outbox.Box, outbox.Mutation) error) error {
	err := s.DB.WriteDurably(ctx, func(tx *sqlite.Tx) error {
		m, box, err := outbox.Get(tx, id, wall.Now(s.Clock))
		if err != nil {
			return err
		}
		return fn(box, m)
	})
	if err == nil {
		s.Bell.RingAll()
	}
	return err
}
