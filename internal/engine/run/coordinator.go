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

// A coordinator is the goroutine that looks after a run's claim, lead and demands. It gathers
// the state that the functions in decide.go take, and does what they say. No other goroutine
// touches its fields.
type coordinator struct {
	run      *Run
	session  *session.Session
	schedule claim.Schedule

	election election
	move     move
	catchUp  *catchUp         // nil unless one is under way
	ahead    bool             // it has shown rows that the head is not known to have reached
	private  *session.Binding // the last that a recovery put on a private generation
	rotated  wall.Time        // when it last left a distrusted generation
}

func newCoordinator(r *Run) *coordinator {
	return &coordinator{run: r, session: r.session, schedule: r.session.Schedule(), election: election{jumps: newSignal()}}
}

func (c *coordinator) now() time.Time { return wall.Now(c.run.clock) }

func (c *coordinator) loop() {
	defer c.abandonMove()
	r := c.run
	var tick <-chan time.Time
	var every time.Duration
	for last := r.opened; r.life.Err() == nil; {
		// These runs wait for another generation, of which the observer tells nothing.
		var anyChange <-chan struct{}
		if !r.hasSource() || c.move.phase != notMoving {
			_, anyChange = c.session.Watch()
		}
		// One turn answers all that is due, whichever of it has ended the wait.
		r.kicks.take()
		select {
		case <-tick:
			tick = nil
		default:
		}
		began := c.now()
		if jumped(began.Sub(last), every) {
			c.election.jumps.raise()
		}
		last = began
		outcome := c.turn(r.life)
		c.noteUser(outcome)
		c.report(outcome)
		r.sleepers.reconsider(r.outlook) // the observer misses a failure that the file had no room for
		if next := c.pace().every(c.schedule); tick == nil || next != every {
			every, tick = next, wall.Until(r.clock, began.Add(next))
		}
		select {
		case <-tick:
			tick = nil
		case <-r.kicks:
		case <-anyChange:
		case <-r.life.Done():
		}
	}
}

func (c *coordinator) pace() pace {
	return pace{leading: c.election.feeder != nil, moving: c.move.phase != notMoving || c.catchUp != nil, troubled: c.run.board.read().trouble != nil}
}

func (c *coordinator) turn(ctx context.Context) error {
	err := c.tend(ctx)
	if errors.Is(err, claim.ErrExpired) {
		err = c.tend(ctx) // the claim is now known to be dead, so this recovers
	}
	return err
}

func (c *coordinator) tend(ctx context.Context) error {
	if err := c.keepClaim(ctx); err != nil || c.session.Binding() == nil {
		return err
	}
	if err := c.run.flushDemands(ctx); err != nil {
		return err
	}
	if !c.run.hasSource() {
		return c.followNewest(ctx)
	}
	if err := c.advanceCatchUp(ctx); err != nil {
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
	t := tenure{state: stateOf(b), hasSource: c.run.hasSource()}
	if b != nil {
		t.interval = b.Claim.Interval()
	}
	switch t.next(c.schedule, c.now()) {
	case leaveClaim:
	case renewClaim:
		err = b.Renew(ctx)
	case followHead:
		err = c.follow(ctx)
	case recoverClaim:
		c.session.Log.Info("the claim has expired; recovering")
		err = c.recoverFrom(ctx, b)
	}
	if b != nil && b != c.session.Binding() {
		c.run.board.post(func(f *facts) { f.recoveries++ })
		c.run.sleepers.wakeWaiting()
	}
	return err
}

func stateOf(b *session.Binding) claimState {
	switch {
	case b == nil:
		return unclaimed
	case b.Claim.Err() != nil:
		return claimDead
	default:
		return claimLive
	}
}

// rebind stops the source, takes another claim and has every reader look again.
func (c *coordinator) rebind(ctx context.Context, take func(context.Context) error) error {
	c.stopFeeder()
	c.abandonMove()
	if err := take(ctx); err != nil {
		return err
	}
	c.run.sleepers.wakeAll()
	return nil
}

// bar has reads fail for a cause, or go on if that is nil.
func (c *coordinator) bar(cause error) {
	before := c.run.board.read().barred
	c.run.board.post(func(f *facts) { f.barred = cause })
	if (before == nil) != (cause == nil) {
		c.run.sleepers.wakeAll()
	}
}

// report posts the outcome of a turn.
func (c *coordinator) report(err error) {
	r := c.run
	before := r.board.read().trouble
	var trouble *feed.Failure
	switch {
	case r.life.Err() != nil, err == nil && before == nil:
		return
	case errors.Is(err, generation.ErrRevoked):
		r.stop(err)
		return
	case before == nil:
		c.session.Log.Warn("cannot use the cache file; trying again", "error", err)
		trouble = &feed.Failure{Err: err, Since: c.now()}
	case err != nil:
		trouble = &feed.Failure{Err: err, Since: before.Since}
	}
	r.board.post(func(f *facts) { f.trouble = trouble })
	if before == nil || err == nil || err.Error() != before.Err.Error() {
		r.sleepers.wakeWaiting() // this changes the status, and TrySync gives up at it
	}
}
