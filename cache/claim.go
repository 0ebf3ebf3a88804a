package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/notice"
)

// A Claim is the way in for a sync client that has its own loop. Run the loop in [claim.Keep],
// or call [Claim.Renew]: nothing else renews it. Once it has expired its calls return
// [ErrExpired]: release it and take another. Query it with [View].
type Claim struct {
	db        *DB
	session   *session.Session
	peek      read.Peek
	stopPulse func()
}

var _ claim.Holder = (*Claim)(nil)

// Claim claims the head of a collection, whose source the app names with identity. It
// creates the head if there is none, and rotates it if its evidence is incompatible.
func (db *DB) Claim(ctx context.Context, collection, identity string, options ...Option) (*Claim, error) {
	s, err := resolve(collection, options)
	if err != nil {
		return nil, err
	}
	s.Fingerprint.Identity = cmp.Or(s.Fingerprint.Identity, identity)
	if s.Fingerprint.Identity == "" {
		return nil, fmt.Errorf("%w: a claim needs a source identity", ErrInvalidOption)
	}
	c := &Claim{db: db, peek: db.peek(s), stopPulse: func() {}}
	c.session, err = session.New(db.store, s.Config)
	if err == nil {
		err = c.session.Open(ctx)
	}
	if err == nil && !db.ownClock {
		c.stopPulse = c.session.Pulse()
	}
	if err == nil {
		err = db.track(releaser{c})
	}
	if err != nil {
		return nil, fmt.Errorf("claim %q: %w", collection, err)
	}
	return c, nil
}

type releaser struct{ *Claim }

func (r releaser) Close() error { return r.Release(context.Background()) }

func (c *Claim) origin() read.Origin { return read.Claimed{Session: c.session, Peek: c.peek} }

// Generation returns the generation that the claim is on.
func (c *Claim) Generation() Generation { return c.session.Binding().Generation }

// Interval returns when the claim was taken and when it expires.
func (c *Claim) Interval() Interval { return c.session.Binding().Claim.Interval() }

// Resume returns where the generation stands, without reading a row.
func (c *Claim) Resume(ctx context.Context) (Snapshot, error) {
	return c.session.Binding().Resume(ctx, false)
}

// ResumeWithRows also returns every row, from the same snapshot.
func (c *Claim) ResumeWithRows(ctx context.Context) (Snapshot, error) {
	return c.session.Binding().Resume(ctx, true)
}

// Renew extends a live claim to its [Lifetime] from now.
func (c *Claim) Renew(ctx context.Context) error { return c.session.Binding().Renew(ctx) }

// Heartbeat starts the [Lease] again if the claim leads, and otherwise does nothing.
// [claim.Keep] calls it.
func (c *Claim) Heartbeat(ctx context.Context) error { return c.session.Binding().KeepLead(ctx) }

// Standing returns what [claim.Keep] decides by.
func (c *Claim) Standing() claim.Standing {
	held := c.session.AfterMove().Claim
	return claim.Standing{Clock: c.db.store.Clock, Schedule: c.session.Schedule(), Interval: held.Interval(), Ended: held.Err() != nil}
}

// Rotate moves the claim to a new, empty generation, and leaves the old one to its other
// claims. The new one becomes the head if this claim was live and on the head. Otherwise
// it is private, and is reclaimed when the claim ends.
func (c *Claim) Rotate(ctx context.Context) error { return c.session.Rotate(ctx) }

// Release gives the claim back, and the lead if it has it.
func (c *Claim) Release(ctx context.Context) error {
	defer c.db.untrack(releaser{c})
	c.stopPulse()
	return c.session.Release(ctx)
}

// Notices yields a notice for each commit and reset of the claim's generation, by any
// process, from when the claim was taken or rotated. Each is yielded once, so have one
// loop at a time. An error is the last item, as is the end of ctx.
func (c *Claim) Notices(ctx context.Context) iter.Seq2[Notice, error] {
	return func(yield func(Notice, error) bool) {
		var expiry time.Time
		var expired <-chan time.Time
		for {
			changed, notices, err := c.unrouted(ctx)
			if err != nil {
				yield(Notice{}, err)
				return
			}
			for _, n := range notices {
				news := c.session.Router.Route(n, func(routed notice.Notice) { n = routed })
				if news && !yield(n, nil) {
					return
				}
			}
			if next := c.Interval().Expiry; expired == nil || !next.Equal(expiry) {
				expiry, expired = next, wall.Until(c.db.store.Clock, next)
			}
			select {
			case <-expired:
				expired = nil
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (c *Claim) unrouted(ctx context.Context) (changed <-chan struct{}, notices []notice.Notice, err error) {
	for {
		var b *session.Binding
		b, changed = c.session.Watch()
		err = b.Read(ctx, func(a admit.Admission) (err error) {
			_, notices, err = c.session.Unrouted(a)
			return err
		})
		if !errors.Is(err, ErrExpired) || c.session.AfterMove() == b {
			return changed, notices, err
		}
	}
}
