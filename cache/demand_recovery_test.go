package cache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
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

func TestARunThatWasAheadOfTheHeadFailsRatherThanGoBack(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		for _, way := range []string{"the source fails", "the source is silent", "it is private again"} {
			t.Run(way, func(t *testing.T) {
				long := []cache.Option{cache.Lifetime(100 * time.Hour), cache.Lease(100 * time.Hour)}
				peer := newCardRun(t, info, long...)
				c := peer.peer().sync("cards", info, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
					<-ctx.Done()
					return source.Receipt{}, ctx.Err()
				}))
				ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
				head := c.head().PhysicalID
				lagging := c.turnstile(anyCall)
				peer.hook(lagging.hold, lagging.hold)
				c.server.Commit(dropCard(4))
				c.Clock.Jump(25 * time.Hour)
				c.status()
				ours.want(5, 6)

				down := c.turnstile(anyCall)
				c.hook(down.hold, down.hold)
				if way != "the source is silent" {
					down.Open(errCardsDown)
				}
				if way == "it is private again" {
					peer.hook(down.hold, down.hold)
					lagging.Open(errCardsDown)
				} else {
					c.OK(peer.Close())
				}
				c.Clock.Jump(25 * time.Hour)
				c.Elapse("the run is on the head", time.Second, func() bool { return c.status().PhysicalID == head })
				stop := c.Ticking()
				c.Is(errOnly(c.Find(c.Ctx, inDeck(2))), cache.ErrNotReady)
				stop()
				c.Same("ready", c.status().Ready, false)
				sure(c.Mutate(c.Ctx, mutate.Insert("", "20", card{ID: 20, Deck: 7})))(t)
				wantCards(t, sure(cache.View[card](c.DB.Peek("cards")).Find(c.Ctx, inDeck(2)))(t), 4, 5, 6)

				down.open()
				lagging.open()
				c.Ticking()
				rows, err, _ := ours.pull()
				for errors.Is(err, cache.ErrNotReady) && c.Ctx.Err() == nil {
					rows, err, _ = ours.pull()
				}
				wantCards(t, rows, 5, 6)
			})
		}
	})
}

func TestAPrivateRunThatHasShownNothingTakesTheHeadAsItStands(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		peer := newCardRun(t, info, cache.Lifetime(30*time.Hour), cache.Lease(30*time.Hour))
		c := peer.peer().sync("cards", info)
		c.watchEagerly(inDeck(2)).want(4, 5, 6)
		head := c.head().PhysicalID
		silent := c.turnstile(anyCall)
		peer.hook(silent.hold, silent.hold)
		c.hook(silent.hold, silent.hold)

		c.Clock.Jump(25 * time.Hour)
		c.Until("the run is private", func() bool { return c.status().PhysicalID != head })
		c.OK(peer.Close())
		c.Clock.Jump(25 * time.Hour)
		c.Until("the run is back on the head", func() bool { return c.status().PhysicalID == head })
		c.wantFound(inDeck(2), 4, 5, 6)
	})
}

func TestAPolledSubsetThatTheHeadHasNotLoadedAgainDoesNotGoBack(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"the run moves", "its claim expires again", "the subset is refused"} {
		t.Run(way, func(t *testing.T) {
			peer := newCardRun(t, refetchedCards, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
			c := peer.peer().sync("cards", refetchedCards, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
				<-ctx.Done()
				return source.Receipt{}, ctx.Err()
			}))
			ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
			head := c.head().PhysicalID
			down := failCalls(isLoad, errCardsDown)
			peer.hook(down, nil)
			c.server.Commit(dropCard(4))
			c.Clock.Jump(25 * time.Hour)
			c.status()
			ours.want(5, 6)

			c.hook(down, nil)
			switch way {
			case "the run moves":
				ours.stop()
			case "its claim expires again":
				c.OK(peer.Close())
				c.Clock.Jump(25 * time.Hour)
				ours.stop()
			case "the subset is refused":
				peer.hook(failCalls(isLoad, source.Permanent(errCardsDown)), nil)
			}
			c.Elapse("the run is on the head", time.Second, func() bool { return c.status().PhysicalID == head })
			c.Ticking()
			if way == "the subset is refused" {
				c.Is(ours.failure(), cache.ErrNotReady)
				ours.stop()
			}
			c.OK(c.WaitFresh(c.Ctx))
			c.Is(errOnly(c.Find(c.Ctx, inDeck(2))), cache.ErrNotReady)
			c.Is(errOnly(c.Get(c.Ctx, "4")), cache.ErrNotReady)
			c.peer().sync("cards", refetchedCards).hook(down, nil).wantFound(inDeck(2), 4, 5, 6)
			sure(c.Mutate(c.Ctx, mutate.Update("", "4", map[string]int{"rank": 41})))(t)
			c.Is(errOnly(c.Get(c.Ctx, "4")), cache.ErrNotReady)

			peer.hook(nil, nil)
			c.hook(nil, nil)
			c.Until("the subset is loaded again", func() bool { return errOnly(c.Find(c.Ctx, inDeck(2))) == nil })
			peer.hook(down, nil)
			c.hook(down, nil)
			c.OK(c.Invalidate(c.Ctx, inDeck(2)))
			c.wantFound(inDeck(2), 5, 6)
		})
	}
}

func TestARunThatHasLoadedNothingInPrivateReadsPolledSubsetsOffline(t *testing.T) {
	t.Parallel()
	peer := newCardRun(t, refetchedCards, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
	c := peer.peer().sync("cards", refetchedCards)
	c.wantFound(inDeck(2), 4, 5, 6)
	c.untilDemands(0)
	head := c.head().PhysicalID
	peer.hook(failCalls(isLoad, errCardsDown), nil)
	c.hook(failCalls(isLoad, errCardsDown), nil)

	c.Clock.Jump(25 * time.Hour)
	c.Elapse("the run is back on the head", time.Second, func() bool {
		s := c.status()
		return s.Recoveries > 0 && s.PhysicalID == head
	})
	c.wantFound(inDeck(2), 4, 5, 6)
}
