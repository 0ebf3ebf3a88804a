package run

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
)

const (
	// probeEvery is how often a follower looks at the leader's lock.
	probeEvery = 250 * time.Millisecond
	// A turn that comes this much later than it was due means that the machine slept.
	jump = 5 * time.Second
)

// A coordinator is the goroutine that looks after a run's claim, lead and demands.
type coordinator struct {
	*Run
	leadership
	move    move
	catchUp catchUp
	private *session.Binding // the last that was on a private generation

	lastTurn time.Time
}

func newCoordinator(r *Run) *coordinator {
	c := &coordinator{Run: r, lastTurn: r.opened}
	c.jumped = make(chan struct{}, 1)
	return c
}

func (c *coordinator) run() {
	defer c.abandonMove()
	var tick <-chan time.Time
	for every := time.Duration(0); c.life.Err() == nil; {
		var anyChange <-chan struct{}
		if !c.hasSource() || c.move.to != nil {
			_, anyChange = c.session.Watch()
		}
		began := wall.Now(c.clock)
		c.noticeJump(began, every)
		c.report(c.turn(c.life))
		c.readers.reconsider(c.outlook) // the observer misses a failure that the file had no room for
		if next := c.interval(); tick == nil || next != every {
			every, tick = next, wall.Until(c.clock, began.Add(next))
		}
		select {
		case <-tick:
			tick = nil
		case <-c.kicks:
		case <-anyChange:
		case <-c.life.Done():
		}
	}
}

func (c *coordinator) interval() time.Duration {
	every := probeEvery
	if c.feeding != nil && c.move.to == nil && c.trouble.Load() == nil {
		every = c.session.Lease / 3
	}
	return max(time.Millisecond, min(every, c.session.Lifetime/3))
}

// noticeJump makes the feeder give up a connection that has probably not survived.
func (c *coordinator) noticeJump(now time.Time, every time.Duration) {
	if gap := now.Sub(c.lastTurn); gap > every+jump || gap < -jump {
		select {
		case c.jumped <- struct{}{}:
		default:
		}
	}
	c.lastTurn = now
}

func (c *coordinator) turn(ctx context.Context) error {
	err := c.tend(ctx)
	if errors.Is(err, claim.ErrExpired) {
		err = c.tend(ctx) // recovers at once
	}
	return err
}

func (c *coordinator) tend(ctx context.Context) error {
	if err := c.keepClaim(ctx); err != nil || c.session.Binding() == nil {
		return err
	}
	if err := c.flushDemands(ctx); err != nil {
		return err
	}
	if !c.hasSource() {
		return c.followNewest(ctx)
	}
	if err := c.awaitCatchUp(ctx); err != nil {
		return err
	}
	target, err := c.seekHead(ctx)
	if err != nil {
		return err
	}
	return c.elect(ctx, target)
}

func (c *coordinator) keepClaim(ctx context.Context) (err error) {
	b := c.session.Binding()
	switch {
	case b != nil && b.Claim.Err() == nil:
		return c.renew(ctx, b)
	case !c.hasSource():
		err = c.follow(ctx)
	default:
		c.session.Log.Info("the claim has expired; recovering")
		err = c.recoverClaim(ctx, b)
	}
	if b != nil && b != c.session.Binding() {
		c.recoveries.Add(1)
	}
	return err
}

func (c *coordinator) renew(ctx context.Context, b *session.Binding) error {
	if wall.Now(c.clock).Before(b.Claim.Interval().RenewAt(c.session.Lifetime)) {
		return nil
	}
	return b.Renew(ctx)
}

// rebind stops the source, takes another claim and has every reader look again.
func (c *coordinator) rebind(ctx context.Context, take func(context.Context) error) error {
	c.stopFeeding()
	c.abandonMove()
	if err := take(ctx); err != nil {
		return err
	}
	c.readers.wakeAll()
	return nil
}

func (c *coordinator) report(err error) {
	before := c.trouble.Load()
	switch {
	case c.life.Err() != nil:
	case err == nil:
		c.trouble.Store(nil)
	case errors.Is(err, generation.ErrRevoked):
		c.stop(err)
	case before == nil:
		c.session.Log.Warn("cannot use the cache file; trying again", "error", err)
		c.trouble.Store(&feed.Failure{Err: err, Since: wall.Now(c.clock)})
		c.readers.wakeWaiting() // for TrySync, which gives up
	default:
		c.trouble.Store(&feed.Failure{Err: err, Since: before.Since})
	}
}
