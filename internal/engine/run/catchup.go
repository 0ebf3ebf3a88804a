package run

import (
	"context"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
)

// A catchUp is the wait of a run that has recovered from another generation into the head.
// The head may be older than what the run has shown, so its live queries keep their last
// result until the head has got fresh, or has failed to.
type catchUp struct {
	request request
	since   wall.Time
}

// recoverFrom replaces the dead claim b, and begins a catch-up if that was not on the head.
func (c *coordinator) recoverFrom(ctx context.Context, b *session.Binding) error {
	seen := c.run.board.read().seen
	if b == c.private || seen.binding == b && seen.state.Role != generation.Head {
		c.setCatchUp(&catchUp{since: wall.At(c.now())})
	}
	if err := c.rebind(ctx, c.session.Recover); err != nil {
		return err
	}
	// The observer may not get to look before this claim expires too.
	b = c.session.Binding()
	state, err := b.State(ctx)
	if state.Role == generation.Private {
		c.private = b
	}
	return err
}

func (c *coordinator) setCatchUp(wait *catchUp) {
	c.catchUp = wait
	c.run.board.post(func(f *facts) { f.catchingUp = wait != nil })
}

func (c *coordinator) advanceCatchUp(ctx context.Context) error {
	if c.catchUp == nil {
		return nil
	}
	b := c.session.Binding()
	fresh, err := c.catchUp.request.answered(ctx, c.run, b)
	if err != nil {
		return err
	}
	state, err := b.State(ctx)
	if err != nil {
		return err
	}
	if caughtUp(fresh, state, c.catchUp.since, c.now()) {
		c.setCatchUp(nil)
		c.run.sleepers.wakeAll()
	}
	return nil
}
