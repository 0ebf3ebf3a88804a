package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
)

const moveLifetime = 6 * time.Second

// beginSlowMove retires a run's generation when its claim is a second old. It returns once the run
// has claimed the new head and asked for its rows, which lack card 1. The turnstile holds that call.
func beginSlowMove(t *testing.T) (*cardRun, *turnstile) {
	c := newCardRun(t, eagerCards, cache.Lifetime(moveLifetime), cache.Lease(moveLifetime))
	c.wantFound(inDeck(1), 1, 2, 3)
	c.pass(time.Second)
	slow := c.turnstile(func(call enginetest.Call) bool { return call.Pull.Token == nil })
	c.hook(slow.hold, nil)
	other := sure(c.DB.Claim(c.Ctx, "cards", "test"))(t)
	c.OK(other.Rotate(c.Ctx))
	c.OK(other.Release(c.Ctx))
	slow.await()
	c.server.Commit(dropCard(1))
	return c, slow
}

// pass lets d go by between two moments at which the engine is idle.
func (r *rig) pass(d time.Duration) {
	r.Helper()
	r.Idle()
	r.Clock.Add(d)
	r.Idle()
}

func (c *cardRun) endSlowMove(slow *turnstile) {
	c.Helper()
	c.wantFound(inDeck(1), 1, 2, 3)
	slow.open()
	c.Idle()
	c.Same("the run's generation", c.status().PhysicalID, c.head().PhysicalID)
	c.wantFound(inDeck(1), 2, 3)
}

func TestAMoveToTheHeadMayTakeLongerThanAClaimLasts(t *testing.T) {
	c, slow := beginSlowMove(t)
	for range 2 * moveLifetime / time.Second {
		c.pass(time.Second)
	}
	c.Same("the times that the head's load has begun", slow.Arrived.Load(), 1)
	c.endSlowMove(slow)
}

func TestAMoveBeginsAgainIfOnlyItsClaimOnTheHeadExpires(t *testing.T) {
	c, slow := beginSlowMove(t)
	c.pass(time.Second) // only the older claim is due, so it now lasts a second longer than the other
	c.Clock.Jump(moveLifetime - time.Second)
	c.pass(250 * time.Millisecond)
	c.Same("the times that the head's load has begun", slow.Arrived.Load(), 2)
	c.Same("recoveries", c.status().Recoveries, 0)
	c.endSlowMove(slow)
}
