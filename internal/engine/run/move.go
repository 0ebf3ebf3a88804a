package run

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A move takes a run from a private or retired generation to the head, without showing
// its readers anything older or emptier on the way:
//
//  1. It takes a second claim, on the head, and stores its demands there.
//  2. Once those have settled it stops its own source, and asks the head to get fresh.
//  3. Once that is answered it binds the second claim.
//
// If nobody leads the head, it skips to 2 and leads it.
type move struct {
	to       *session.Binding
	revision int   // of the demands that are stored there
	ticket   int64 // asked at step 2
}

// seekHead advances a move, if one is called for. It returns the claim to lead under.
func (c *coordinator) seekHead(ctx context.Context) (*session.Binding, error) {
	b := c.session.Binding()
	seen := c.observed.Load()
	switch {
	case seen == nil || seen.binding != b:
		return b, nil
	case seen.Evidence == generation.Incompatible:
		err := c.leaveDistrusted(ctx)
		return c.session.Binding(), err
	case seen.Role == generation.Head:
		return b, nil
	}
	here, err := c.standing(ctx, b)
	if err != nil {
		return nil, err
	}
	if c.move.to == nil {
		if c.loading(here) {
			return b, nil
		}
		if c.move.to, err = c.session.Approach(ctx); err != nil {
			return nil, err
		}
		c.move.revision = -1
	}
	target, err := c.advanceMove(ctx, b, here)
	if errors.Is(err, claim.ErrExpired) {
		c.abandonMove()
	}
	return target, err
}

// leaveDistrusted rotates. A source that distrusts each new generation in turn is
// given a rest between them.
func (c *coordinator) leaveDistrusted(ctx context.Context) error {
	now := wall.Now(c.clock)
	if c.distrusted.Within(restFor, now) {
		c.resigned = wall.At(now)
	}
	c.distrusted = wall.At(now)
	return c.rebind(ctx, c.session.Open)
}

func (c *coordinator) advanceMove(ctx context.Context, from *session.Binding, here standing) (*session.Binding, error) {
	m := &c.move
	if err := c.renew(ctx, m.to); err != nil {
		return nil, err
	}
	if err := c.copyDemands(ctx); err != nil {
		return nil, err
	}
	there, err := c.standing(ctx, m.to)
	if err != nil {
		return nil, err
	}
	if there.Role != generation.Head || there.Evidence == generation.Incompatible {
		c.abandonMove() // the head has moved on; the next turn goes after it
		return from, nil
	}
	ready := c.answers(there, here)
	if m.ticket == 0 {
		vacant, err := m.to.Vacant(ctx)
		if err != nil || !ready && !vacant {
			return from, err
		}
		c.stopFeeding()
		if err := from.Resign(ctx); err != nil {
			return nil, err
		}
		m.ticket, err = m.to.Ask(ctx, false)
		return m.to, err
	}
	// Offline, a generation that has loaded nothing is worse than the head as it stands.
	stranded := here.Version == 0 && there.Failure != ""
	if !ready || there.Served < m.ticket && !stranded {
		return m.to, nil
	}
	to := m.to
	c.move = move{}
	err = c.session.Adopt(ctx, to)
	c.session.Log.Info("moved to the head", "physical_id", to.PhysicalID)
	c.readers.wakeAll()
	c.kick()
	return to, err
}

func (c *coordinator) copyDemands(ctx context.Context) error {
	keys, revision := c.demands.since(c.move.revision)
	if revision == c.move.revision {
		return nil
	}
	err := c.move.to.Write(ctx, func(a admit.Admission) error {
		if err := demand.RemoveAll(a); err != nil {
			return err
		}
		for _, key := range keys {
			if _, err := demand.Add(a, key, false); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		c.move.revision = revision
	}
	return err
}

func (c *coordinator) abandonMove() {
	if to := c.move.to; to != nil {
		if c.feeding != nil && c.feeding.binding == to {
			c.stopFeeding()
		}
		_ = to.Release(context.WithoutCancel(c.life)) // or it expires
	}
	c.move = move{}
}

// A standing is how far a generation answers the run's demands.
type standing struct {
	store.State
	whole   bool
	catalog *demand.Catalog
}

func (c *coordinator) standing(ctx context.Context, b *session.Binding) (s standing, err error) {
	err = b.Read(ctx, func(a admit.Admission) error {
		snapshot, err := read.Take(a, &b.Subsets)
		if err != nil {
			return err
		}
		s = standing{whole: snapshot.Whole(), catalog: snapshot.Catalog}
		s.State, err = store.ReadState(a)
		return err
	})
	return s, err
}

// loading reports whether some demand has neither settled nor failed.
func (c *coordinator) loading(s standing) bool {
	return !s.whole && !c.demands.all(func(key demand.Key) bool {
		subset, _ := s.catalog.Find(key)
		return subset.Settled || subset.Failed > 0
	})
}

// answers reports whether s can answer every demand that other can.
func (c *coordinator) answers(s, other standing) bool {
	if s.whole || other.whole {
		return s.whole
	}
	return c.demands.all(func(key demand.Key) bool { return settled(s.catalog, key) || !settled(other.catalog, key) })
}

// followNewest moves a run that has no source to the newest head of its scope.
func (c *coordinator) followNewest(ctx context.Context) error {
	b := c.session.Binding()
	head, found, err := c.newest(ctx)
	if err != nil || !found || head.PhysicalID == b.PhysicalID {
		return err
	}
	if !head.Readable {
		if state, err := b.State(ctx); err != nil || state.Version > 0 {
			return err
		}
	}
	return c.follow(ctx)
}

// follow claims the newest head, if there is one, without taking the write lock if not.
func (c *coordinator) follow(ctx context.Context) error {
	if _, found, err := c.newest(ctx); !found && c.session.Binding() == nil {
		return err
	}
	if err := c.rebind(ctx, c.session.Follow); !errors.Is(err, session.ErrNoHead) {
		return err
	}
	return nil
}

func (r *Run) newest(ctx context.Context) (head store.Candidate, found bool, err error) {
	err = r.session.Store.DB.Read(ctx, func(tx *sqlite.Tx) error {
		head, found, err = store.Newest(tx, r.session.Collection, r.session.Scope)
		return err
	})
	return head, found, err
}
