package run

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/source"
)

// An election is what the coordinator remembers about the lead.
type election struct {
	feeder    *feeder // nil unless the run leads
	heartbeat time.Time
	resigned  wall.Time
	// jumps tells the feeder that the clock has jumped, so its connection has probably not survived.
	jumps signal
}

// A feeder is the goroutine that runs [feed.Run] for one spell as the leader.
type feeder struct {
	binding *session.Binding
	cancel  context.CancelFunc
	ended   chan error
}

// elect keeps the lead of b's generation, or takes it if it is vacant.
func (c *coordinator) elect(ctx context.Context, b *session.Binding) error {
	e, now := &c.election, c.now()
	for state := c.leadState(b, now); ; {
		if state == following && c.run.retries.take() {
			e.resigned = wall.Time{}
		}
		standing := candidacy{state, e.heartbeat, e.resigned, c.run.config.Feed.Info.Every}
		switch standing.next(c.schedule, now) {
		case carryOn:
			return nil
		case campaign:
			return c.campaign(ctx, b, now)
		case heartbeat:
			e.heartbeat = now
			if err := b.Heartbeat(ctx, c.run.progress.Tally().Received); !errors.Is(err, generation.ErrFenced) {
				return err
			}
			state = spent
		case resign:
			led := e.feeder.binding
			c.stopFeeder()
			if err := led.Resign(ctx); err != nil {
				return err
			}
			state = following
		}
	}
}

// leadState finds how the run stands towards the lead of b's generation. If the feeder has ended,
// it takes note of why.
func (c *coordinator) leadState(b *session.Binding, now time.Time) leadState {
	f := c.election.feeder
	if f == nil {
		return following
	}
	select {
	case err := <-f.ended:
		if errors.Is(err, source.ErrPermanent) {
			c.election.resigned = wall.At(now)
		}
		return spent
	default:
	}
	switch seen := c.run.board.read().seen; {
	case f.binding != b:
		return spent
	case seen.binding == b && seen.state.Leader != b.Claim.ID():
		return doubted
	default:
		return leading
	}
}

func (c *coordinator) campaign(ctx context.Context, b *session.Binding, now time.Time) error {
	term, err := b.TryLead(ctx)
	if errors.Is(err, generation.ErrFollower) {
		return nil
	}
	if err != nil {
		return err
	}
	c.session.Log.Debug("leading", "physical_id", b.Generation.PhysicalID, "term", term.Number)
	c.election.heartbeat = now
	c.startFeeder(b)
	return nil
}

func (c *coordinator) startFeeder(b *session.Binding) {
	r := c.run
	ctx, cancel := context.WithCancel(r.life)
	f := &feeder{binding: b, cancel: cancel, ended: make(chan error, 1)}
	config := r.config.Feed
	config.Jumped = c.election.jumps
	c.setFeeder(f)
	r.working.Go(func() {
		defer cancel()
		err := feed.Run(ctx, b, config)
		f.ended <- err
		r.noticed(err)
	})
}

// stopFeeder does not wait for the source: whatever it still writes is fenced.
func (c *coordinator) stopFeeder() {
	if f := c.election.feeder; f != nil {
		f.cancel()
		c.setFeeder(nil)
		c.run.sleepers.wakeWaiting()
	}
}

func (c *coordinator) setFeeder(f *feeder) {
	c.election.feeder = f
	c.run.board.post(func(posted *facts) { posted.leading = f != nil })
}
