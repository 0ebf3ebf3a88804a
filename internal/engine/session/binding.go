package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/resume"
)

var errReleased = fmt.Errorf("the claim was released, so it is %w", sqlite.ErrClosed)

// A Binding is one claim on one generation. Work that captures a Binding can never
// land in another generation.
type Binding struct {
	store.Grant
	Store   *Store
	Subsets demand.Cache

	indexes  []store.Index
	declared atomic.Int64 // when the file was last told of those, in Unix nanoseconds

	lease time.Duration
	topic bell.Topic

	leading  lock.Mutex // owns lock and lockTerm
	lock     *flock.Flock
	lockTerm int64

	staging     chan struct{} // is full while a hidden area is being written or indexed
	directories store.Directories

	leads  atomic.Bool // the last event about the lead said that it was taken
	losing sync.Once   // announces the claim's expiry
}

// Changed returns a channel that is closed at the generation's next change.
func (b *Binding) Changed() <-chan struct{} { return b.Store.Bell.Wait(b.topic) }

// Read runs fn on an admitted snapshot. If it fails, what fn read must not be used.
func (b *Binding) Read(ctx context.Context, fn func(admit.Admission) error) error {
	return Read(ctx, []*Binding{b}, func(a []admit.Admission) error { return fn(a[0]) })
}

// Read runs fn on one snapshot that admits every one of bindings, which share a store.
func Read(ctx context.Context, bindings []*Binding, fn func([]admit.Admission) error) error {
	claims := make([]*admit.Claim, len(bindings))
	for i, b := range bindings {
		claims[i] = b.Claim
	}
	err := admit.Read(ctx, bindings[0].Store.DB, claims, fn)
	for _, b := range bindings {
		err = b.explain(ctx, err)
	}
	return err
}

// Write runs fn in an admitted transaction, and then wakes the generation's peers.
func (b *Binding) Write(ctx context.Context, fn func(admit.Admission) error) error {
	if err := b.writeQuietly(ctx, fn); err != nil {
		return err
	}
	b.Store.Bell.Ring(b.topic)
	return nil
}

func (b *Binding) writeQuietly(ctx context.Context, fn func(admit.Admission) error) error {
	return b.explain(ctx, b.Claim.Write(ctx, b.Store.DB, fn))
}

// explain tells a claim that was revoked from one that expired. Both are missing rows.
func (b *Binding) explain(ctx context.Context, err error) error {
	if !errors.Is(err, claim.ErrExpired) {
		return err
	}
	cause := b.Store.DB.Read(context.WithoutCancel(ctx), func(tx *sqlite.Tx) error { return store.Revoked(tx, b.Generation) })
	if errors.Is(cause, generation.ErrRevoked) {
		return cause
	}
	b.noteExpiry()
	return err
}

// Resume reads what the generation has stored.
func (b *Binding) Resume(ctx context.Context, withRows bool) (s resume.Snapshot, err error) {
	err = b.Read(ctx, func(a admit.Admission) error {
		s, err = store.Resume(a, withRows)
		return err
	})
	if err != nil {
		return resume.Snapshot{}, err
	}
	return s, nil
}

// State reads how the generation stands.
func (b *Binding) State(ctx context.Context) (s store.State, err error) {
	err = b.Read(ctx, func(a admit.Admission) error {
		s, err = store.ReadState(a)
		return err
	})
	return s, err
}

// Ask takes a ticket that the leader answers by getting fresh, or by a resync.
func (b *Binding) Ask(ctx context.Context, resync bool) (ticket int64, err error) {
	err = b.Write(ctx, func(a admit.Admission) error {
		ticket, err = store.Ask(a, resync)
		return err
	})
	return ticket, err
}

// AskFresh takes a ticket that the leader answers with proof that it has all that the server has.
func (b *Binding) AskFresh(ctx context.Context) (ticket int64, err error) {
	err = b.Write(ctx, func(a admit.Admission) error {
		ticket, err = store.AskFresh(a)
		return err
	})
	return ticket, err
}

// Renew extends the claim.
func (b *Binding) Renew(ctx context.Context) error {
	if err := b.Claim.Renew(ctx, b.Store.DB); err != nil {
		return b.explain(ctx, err)
	}
	b.redeclare(ctx)
	return nil
}

// Release gives the claim back. Even if that fails the handle is finished, and the
// row is left to expire.
func (b *Binding) Release(ctx context.Context) error {
	_ = b.Claim.Close(errReleased)
	err := b.Store.DB.Write(ctx, func(tx *sqlite.Tx) error { return store.Leave(tx, b.Grant) })
	b.end()
	return err
}

// end finishes a binding whose claim's row has been deleted.
func (b *Binding) end() {
	b.unlock()
	b.Store.Bell.Ring(b.topic)
	b.Store.Untidy()
}
