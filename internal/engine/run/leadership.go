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

// restFor is how long a run stays out of the lead after a failure that retrying cannot
// mend. Someone may mend it meanwhile.
const restFor = time.Minute

// leadership is the coordinator's part in elections.
type leadership struct {
	feeding    *feeding
	jumped     chan struct{}
	heartbeat  wall.Time
	resigned   wall.Time
	distrusted wall.Time
}

// A feeding is one spell as the leader.
type feeding struct {
	binding *session.Binding
	cancel  context.CancelFunc
	ended   chan error
}

// elect keeps the lead of b's generation, or takes it if it is vacant.
func (c *coordinator) elect(ctx context.Context, b *session.Binding) error {
	now := wall.Now(c.clock)
	if c.feeding != nil {
		if err := c.keepLead(ctx, b, now); err != nil || c.feeding != nil {
			return err
		}
	}
	if c.retry.Swap(false) {
		c.resigned = wall.Time{}
	}
	if c.resigned.Within(c.rest(), now) {
		return nil
	}
	if vacant, err := b.Vacant(ctx); !vacant {
		return err
	}
	term, err := b.Lead(ctx)
	if errors.Is(err, generation.ErrFollower) {
		return nil
	}
	if err == nil {
		c.session.Log.Debug("leading", "physical_id", b.PhysicalID, "term", term.Number)
		c.heartbeat = wall.At(now)
		c.startFeeding(b)
	}
	return err
}

func (c *coordinator) rest() time.Duration {
	if every := c.config.Feed.Info.Every; every > 0 {
		return min(every, restFor)
	}
	return restFor
}

func (c *coordinator) keepLead(ctx context.Context, b *session.Binding, now time.Time) error {
	f := c.feeding
	select {
	case err := <-f.ended:
		c.feedEnded(err, now)
	default:
		if f.binding != b {
			break
		}
		if c.heartbeat.Within(c.session.Lease/4, now) && !c.deposed(b) {
			return nil
		}
		c.heartbeat = wall.At(now)
		if err := b.Heartbeat(ctx, c.progress.Tally().Received); !errors.Is(err, generation.ErrFenced) {
			return err
		}
	}
	c.stopFeeding()
	return f.binding.Resign(ctx)
}

// deposed reports whether the observer has seen another run lead.
func (c *coordinator) deposed(b *session.Binding) bool {
	seen := c.observed.Load()
	return seen != nil && seen.binding == b && seen.Leader != b.Claim.ID()
}

func (c *coordinator) feedEnded(err error, now time.Time) {
	if errors.Is(err, source.ErrPermanent) {
		c.resigned = wall.At(now)
	}
}

// stopFeeding does not wait for the source: whatever it still writes is fenced.
func (c *coordinator) stopFeeding() {
	if c.feeding != nil {
		c.feeding.cancel()
		c.feeding = nil
		c.leading.Store(false)
		c.readers.wakeWaiting()
	}
}

func (c *coordinator) startFeeding(b *session.Binding) {
	ctx, cancel := context.WithCancel(c.life)
	f := &feeding{binding: b, cancel: cancel, ended: make(chan error, 1)}
	config := c.config.Feed
	config.Jumped = c.jumped
	c.feeding = f
	c.leading.Store(true)
	c.working.Go(func() {
		defer cancel()
		err := feed.Run(ctx, b, config)
		f.ended <- err
		c.noticed(err)
	})
}
