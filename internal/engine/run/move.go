package run

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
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
	phase    movePhase
	to       *session.Binding
	revision int   // of the demands that are stored there
	ticket   int64 // asked at step 2
}

// seekHead advances a move, if one is called for. It returns the claim to lead under.
func (c *coordinator) seekHead(ctx context.Context) (*session.Binding, error) {
	b, seen := c.session.Binding(), c.run.board.read().seen
	if seen.binding != b {
		return b, nil // the observer kicks once it has looked
	}
	switch nextPlace(seen.state, b.Generation.Mode) {
	case rotateAway:
		err := c.leaveDistrusted(ctx)
		return c.session.Binding(), err
	case moveToHead:
		return c.moveFrom(ctx, b)
	default:
		return b, nil
	}
}

// leaveDistrusted rotates. A source that distrusts each new generation in turn is
// given a rest between them.
func (c *coordinator) leaveDistrusted(ctx context.Context) error {
	now := c.now()
	if c.rotated.Within(restFor, now) {
		c.election.resigned = wall.At(now)
	}
	c.rotated = wall.At(now)
	return c.leap(ctx, c.session.Binding() == c.private, c.session.Open)
}

func (c *coordinator) moveFrom(ctx context.Context, from *session.Binding) (*session.Binding, error) {
	here, err := readStanding(ctx, from)
	if err != nil {
		return nil, err
	}
	if c.move.phase == notMoving {
		if here.loading(&c.run.demands) {
			return from, nil
		}
		to, err := c.session.Approach(ctx)
		if err != nil {
			return nil, err
		}
		c.move = move{phase: approaching, to: to, revision: -1}
	}
	target, err := c.advanceMove(ctx, from, here)
	if errors.Is(err, claim.ErrExpired) {
		c.abandonMove()
	}
	return target, err
}

func (c *coordinator) advanceMove(ctx context.Context, from *session.Binding, here standing) (*session.Binding, error) {
	to := c.move.to
	p, err := c.survey(ctx, here)
	if err != nil {
		return nil, err
	}
	switch p.next() {
	case abandonMove:
		c.abandonMove()
		return from, nil
	case waitBehind:
		return from, nil
	case askHead:
		return to, c.askHead(ctx, from)
	case adoptHead:
		return to, c.adoptHead(ctx, p)
	default:
		return to, nil
	}
}

// survey keeps the second claim and its demands up to date, and reads how the head stands.
func (c *coordinator) survey(ctx context.Context, here standing) (passage, error) {
	m := &c.move
	if c.schedule.RenewDue(m.to.Claim.Interval(), c.now()) {
		if err := m.to.Renew(ctx); err != nil {
			return passage{}, err
		}
	}
	if err := m.copyDemands(ctx, &c.run.demands); err != nil {
		return passage{}, err
	}
	there, err := readStanding(ctx, m.to)
	if err != nil {
		return passage{}, err
	}
	p := passage{phase: m.phase, ticket: m.ticket, here: here.state, there: there.state, answers: there.answers(&c.run.demands, here, m.phase)}
	if m.phase == approaching {
		p.vacant, err = m.to.Vacant(ctx)
	}
	return p, err
}

func (c *coordinator) askHead(ctx context.Context, from *session.Binding) error {
	c.stopFeeder()
	if err := from.Resign(ctx); err != nil {
		return err
	}
	here, err := from.State(ctx) // a load may have ended since the survey
	if err != nil {
		return err
	}
	ticket, err := c.move.to.Ask(ctx, c.mayBeAhead(here) && c.toCatchUp() == aResync)
	if err == nil {
		c.move.phase, c.move.ticket = asked, ticket
	}
	return err
}

// mayBeAhead reports whether the run may have shown rows that the head has yet to get.
func (c *coordinator) mayBeAhead(here store.State) bool { return c.ahead || here.Version > 0 }

// adoptHead binds the second claim.
func (c *coordinator) adoptHead(ctx context.Context, p passage) error {
	to, fresh := c.move.to, p.there.Served >= p.ticket
	if fresh && c.mayBeAhead(p.here) {
		if err := c.noteOverdue(ctx, to); err != nil {
			return err
		}
	}
	c.ahead = c.ahead && !fresh
	c.beginCatchUp()
	c.move = move{}
	err := c.session.Adopt(ctx, to)
	c.session.Log.Info("moved to the head", "physical_id", to.Generation.PhysicalID)
	c.run.sleepers.wakeAll()
	c.run.kicks.raise()
	return err
}

func (m *move) copyDemands(ctx context.Context, d *demands) error {
	keys, revision := d.since(m.revision)
	if revision == m.revision {
		return nil
	}
	err := m.to.Write(ctx, func(a admit.Admission) error {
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
		m.revision = revision
	}
	return err
}

func (c *coordinator) abandonMove() {
	if c.move.phase == notMoving {
		return
	}
	to := c.move.to
	if f := c.election.feeder; f != nil && f.binding == to {
		c.stopFeeder()
	}
	_ = to.Release(context.WithoutCancel(c.run.life)) // if this fails, the claim expires
	c.move = move{}
}

// A standing is how far a generation answers the run's demands.
type standing struct {
	state   store.State
	whole   bool
	catalog *demand.Catalog
}

func readStanding(ctx context.Context, b *session.Binding) (s standing, err error) {
	err = b.Read(ctx, func(a admit.Admission) error {
		stored, err := read.Take(a, &b.Subsets)
		if err != nil {
			return err
		}
		state, err := store.ReadState(a)
		s = standing{state, stored.Whole(), stored.Catalog}
		return err
	})
	return s, err
}

// loading reports whether some demand has neither settled nor failed.
func (s standing) loading(d *demands) bool {
	return !s.whole && !d.all(func(key demand.Key) bool {
		subset, _ := s.catalog.Find(key)
		return subset.Settled || subset.Failed > 0
	})
}

// answers reports whether s can answer every demand that other can. Once the run has stopped its own
// source, a refusal is an answer too: waiting on would only freeze its rows.
func (s standing) answers(d *demands, other standing, phase movePhase) bool {
	if s.whole || other.whole {
		return s.whole
	}
	return d.all(func(key demand.Key) bool {
		subset, _ := s.catalog.Find(key)
		return subset.Settled || subset.Refused && phase == asked || !settled(other.catalog, key)
	})
}
