package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

func TestPrivateRunThatExpiresAloneShowsNothingOlder(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		peer := newCardRun(t, info, cache.Lifetime(30*time.Hour), cache.Lease(30*time.Hour))
		c := peer.peer().sync("cards", info)
		ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
		head := c.head().PhysicalID

		lagging := c.turnstile(anyCall)
		peer.hook(lagging.hold, lagging.hold)
		c.server.Commit(dropCard(4))
		c.Clock.Jump(25 * time.Hour)
		c.status() // which is how it learns of the expiry
		ours.want(5, 6)

		// Whether it is still private or on its way back, it wakes beside a head that has card 4.
		catchingUp := c.turnstile(anyCall)
		c.hook(catchingUp.hold, catchingUp.hold)
		c.OK(peer.Close())
		c.Clock.Jump(25 * time.Hour)
		c.Until("the run is on the head", func() bool { return c.status().PhysicalID == head })
		c.server.Commit(dropCard(5))
		catchingUp.open()
		ours.want(6)
	})
}

func TestTwoRunsThatWakeOfflineBothHaveTheirRows(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		peer := newCardRun(t, info, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
		c := peer.peer().sync("cards", info)
		c.watchEagerly(inDeck(2)).want(4, 5, 6)
		head := c.head().PhysicalID
		peer.hook(failCalls(anyCall, errCardsDown), nil)
		c.hook(failCalls(anyCall, errCardsDown), nil)

		c.Clock.Jump(25 * time.Hour)
		c.Until("the run is back on the head", func() bool {
			s := c.status()
			return s.Recoveries > 0 && s.Ready && s.PhysicalID == head
		})
		c.wantFound(inDeck(2), 4, 5, 6)
	})
}
