package run

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
)

// maxBehind bounds how long live queries keep their last result for a head to catch up.
const maxBehind = 30 * time.Second

// A catchUp is the wait of a run that has recovered from another generation into the head.
// The head may be older than what the run has shown, so its live queries keep their last
// result until the head has got fresh, or has failed to.
type catchUp struct {
	request
	since wall.Time
}

// recoverClaim replaces the dead claim b, and begins the wait if that was not on the head.
func (c *coordinator) recoverClaim(ctx context.Context, b *session.Binding) error {
	if seen := c.observed.Load(); b == c.private || seen != nil && seen.binding == b && seen.Role != generation.Head {
		c.catchUp = catchUp{since: wall.At(wall.Now(c.clock))}
		c.behind.Store(true)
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

func (c *coordinator) awaitCatchUp(ctx context.Context) error {
	if !c.behind.Load() {
		return nil
	}
	b := c.session.Binding()
	fresh, err := c.answered(ctx, b, &c.catchUp.request)
	if err != nil {
		return err
	}
	state, err := b.State(ctx)
	if err != nil {
		return err
	}
	if fresh || state.Failure != "" || !c.catchUp.since.Within(maxBehind, wall.Now(c.clock)) {
		c.behind.Store(false)
		c.readers.wakeAll()
	}
	return nil
}
