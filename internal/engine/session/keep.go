package session

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
)

// ProbeEvery is how often a follower looks at the leader's lock. A leader that dies rings no bell.
const ProbeEvery = 250 * time.Millisecond

// TryLead is [Binding.Lead] for a caller that asks often: while another run leads, it takes no
// write lock.
func (b *Binding) TryLead(ctx context.Context) (Term, error) {
	vacant, err := b.Vacant(ctx)
	switch {
	case err != nil:
		return Term{}, err
	case !vacant:
		return Term{}, generation.ErrFollower
	}
	return b.Lead(ctx)
}

// WaitLead returns a term once the session leads.
func (s *Session) WaitLead(ctx context.Context) (Term, error) {
	var probe <-chan time.Time
	for {
		if probe == nil {
			probe = s.Store.Clock.After(ProbeEvery)
		}
		b, changed := s.Watch()
		if term, err := b.TryLead(ctx); !errors.Is(err, generation.ErrFollower) {
			return term, err
		}
		select {
		case <-probe:
			probe = nil
		case <-changed:
		case <-ctx.Done():
			return Term{}, ctx.Err()
		}
	}
}

// KeepLead starts the lease again if the binding leads. If it has never led, or knows that it has
// lost the lead or its claim, it runs no SQL.
func (b *Binding) KeepLead(ctx context.Context) error {
	b.leading.Lock()
	defer b.leading.Unlock()
	if !b.leads.Load() || b.Claim.Err() != nil {
		return nil
	}
	err := b.Heartbeat(ctx, 0)
	if errors.Is(err, generation.ErrFenced) {
		b.noteLeadEnded()
		return nil
	}
	return err
}

// Pulse shows that the process is not frozen: until stop is called, it keeps whatever lead the
// session takes. It does not renew the claim.
func (s *Session) Pulse() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-s.Store.Clock.After(s.Schedule().Every()):
			case <-ctx.Done():
				return
			}
			if err := s.Binding().KeepLead(ctx); err != nil && ctx.Err() == nil {
				s.Log.Warn("cannot keep the lead", "error", err)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
