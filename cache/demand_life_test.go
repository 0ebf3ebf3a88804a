package cache_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// loadsSince returns the subsets asked for after the first n, sorted.
func (c *cardRun) loadsSince(n int) []string {
	loads, _ := c.calls()
	return slices.Sorted(slices.Values(queryTexts(loads[n:]...)))
}

func deckSubsets(decks ...int) (texts []string) {
	for _, deck := range decks {
		texts = append(texts, queryTexts(query.Eq("deck", deck))...)
	}
	return texts
}

func (c *cardRun) wantFresh(q query.Query, want bool) {
	c.Helper()
	if fresh, err := c.Fresh(c.Ctx, q); fresh != want || err != nil {
		c.Fatalf("Fresh = %v, %v; want %v", fresh, err, want)
	}
}

// restart closes the run, and returns its successor, not yet started.
func (c *cardRun) restart() *cardRun {
	c.OK(c.Close())
	c.Clock.Jump(time.Second)
	return c.peer()
}

func TestIdleSubsetsAreEvictedOldestFirst(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info, cache.SubsetBytes(220)) // room for two decks
		c.wantFound(inDeck(1), 1, 2, 3)
		c.untilDemands(0)
		c.Clock.Jump(2 * time.Second)
		c.wantFound(inDeck(2), 4, 5, 6)
		c.untilDemands(0)
		c.Clock.Jump(2 * time.Second)
		c.wantFound(inDeck(3), 7, 8, 9)
		c.Until("a deck is evicted", func() bool { return c.head().Rows == 6 })
		c.wantFound(inDeck(2), 4, 5, 6)
		c.wantLoads(3)
		c.wantFound(inDeck(1), 1, 2, 3)
		c.wantLoads(4)
	})
}

func TestAnEvictedWindowTakesTheRowsThatEnteredItLater(t *testing.T) {
	c := newCardRun(t, streamedCards, cache.SubsetBytes(0))
	for round := range 2 { // only a leader's first sweep reads every row
		window := c.watch(inDeck(1+round).Limit(2)).want(3*round+1, 3*round+2)
		id := 10 * (round + 1)
		c.commit(putCard(id, 1+round, 1), putCard(id+1, 1+round, 2), putCard(id+2, 1+round, 3))
		window.want(id, id+1).stop()
		c.untilDemands(0)
		c.commit() // eviction waits for the end of a long poll
		c.Until("nothing is left", func() bool { head := c.head(); return head.Rows == 0 && len(head.Subsets) == 0 })
	}
}

func TestUnloadOwnership(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info, cache.SubsetBytes(0))
		follower := c.peer().sync("cards", info)
		deck := c.watch(inDeck(1)).want(1, 2, 3)
		twin := c.watch(inDeck(1)).want(1, 2, 3)
		overlap := follower.watchEagerly(query.In("id", 3, 4)).want(3, 4)
		twin.stop()
		c.commit(dropCard(1))
		deck.want(2, 3)
		c.wantStored(3)

		deck.stop()
		c.untilDemands(1)
		c.commit() // eviction waits for the end of a long poll
		c.Until("only the follower's rows are left", func() bool { return c.head().Rows == 2 })
		c.commit(dropCard(4))
		overlap.want(3)
		c.OK(follower.Close())
		c.commit()
		c.Until("nothing is left", func() bool { head := c.head(); return head.Rows == 0 && len(head.Subsets) == 0 })
	})
}

func TestStoredSubsetIsReadableOfflineAfterARestart(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		c.wantFound(inDeck(1), 1, 2, 3)
		c.commit()
		c.wantFound(inDeck(1), 1, 2, 3)
		c.wantFresh(inDeck(1), true)
		c.wantFresh(inDeck(2), false)

		c = c.restart()
		c.server.Commit(dropCard(1))
		silent := c.turnstile(anyCall)
		c.hook(silent.hold, nil).sync("cards", info)
		c.wantFound(inDeck(1), 1, 2, 3)
		c.wantFresh(inDeck(1), false)

		c = c.restart().hook(failCalls(anyCall, errCardsDown), nil).sync("cards", info)
		loop := c.watch(inDeck(1)).want(1, 2, 3)
		if rows, err := c.Find(c.Ctx, inDeck(2)); rows != nil || !errors.Is(err, cache.ErrNotReady) || !errors.Is(err, errCardsDown) {
			t.Fatalf("a subset that was never loaded gave %v, %v", rows, err)
		}
		c.wantFresh(inDeck(1), false)

		c.hook(nil, nil).Ticking()
		loop.want(2, 3)
		c.Until("the subset is fresh", func() bool { fresh, _ := c.Fresh(c.Ctx, inDeck(1)); return fresh })
	})
}

func TestEmptyAnswerDeletesNoOtherSubsetsRows(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		c.wantFound(inDeck(1), 1, 2, 3)
		c.wantFound(inDeck(2), 4, 5, 6)
		c.server.Commit(dropCard(1), dropCard(2), dropCard(3))
		c = c.restart().sync("cards", info)
		c.commit()
		c.wantFound(inDeck(1))
		c.wantStored(3)
		c.wantFound(inDeck(2), 4, 5, 6)
	})
}

func TestCloseLeavesNoLoadAndTheNextRunAsksAgain(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		held := c.turnstile(isLoad)
		c.hook(nil, held.hold)
		answer := c.findLater(c.Ctx, inDeck(1))
		held.await()
		next := c.restart()
		if rows, err := answer(); !errors.Is(err, cache.ErrClosed) || held.Cancelled.Load() != 1 {
			t.Fatalf("CleanRestart: got %v, %v, with %d loads cancelled", rows, err, held.Cancelled.Load())
		}
		next.sync("cards", info).wantStored(0)
		next.wantFound(inDeck(1), 1, 2, 3)
		next.wantLoads(1)
	})
}

func TestResetReloadsEachActiveDemandOnce(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	follower := c.peer().sync("cards", streamedCards)
	c.wantFound(inDeck(2), 4, 5, 6)
	ended := c.watch(inDeck(3)).want(7, 8, 9)
	one := c.watchEagerly(inDeck(1)).want(1, 2, 3)
	c.untilDemands(2)
	c.commit()
	_, before := c.calls()
	c.server.Commit(putCard(99, 9, 9))
	c.Until("the stream waits", func() bool { _, waits := c.calls(); return waits > before })

	// The demands change during the long poll that brings the reset.
	ended.stop()
	c.untilDemands(1)
	two := follower.watchEagerly(inDeck(2)).want(4, 5, 6)
	c.untilDemands(2)
	held := c.turnstile(isLoad)
	c.hook(nil, held.hold)
	c.server.StartOver(dropCard(1), dropCard(4))
	held.await()
	c.wantFound(inDeck(1), 1, 2, 3)
	held.open()
	one.want(2, 3)
	two.want(5, 6)
	if got := c.loadsSince(3); !slices.Equal(got, deckSubsets(1, 2)) {
		t.Fatalf("ReloadDemands: the reset loaded %s", got)
	}
	c.wantStored(4)
	c.wantFound(inDeck(3), 7, 8, 9)
}

func TestFailedResetLeavesTheOldSubsets(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	loop := c.watchEagerly(inDeck(1)).want(1, 2, 3)
	c.hook(nil, failCalls(isLoad, errCardsDown))
	c.server.StartOver(dropCard(1))
	c.Until("the run is offline", func() bool { return c.status().State == cache.Offline })
	c.wantFound(inDeck(1), 1, 2, 3)
	c.hook(nil, nil).Ticking()
	loop.want(2, 3)
}

func TestRotationReloadsEachActiveDemandOnce(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	one, two := c.watchEagerly(inDeck(1)).want(1, 2, 3), c.watchEagerly(inDeck(2)).want(4, 5, 6)
	c.wantFound(inDeck(3), 7, 8, 9)
	(&liveWorld{rig: c.rig}).distrust(c, []source.Change{dropCard(1), dropCard(4)})
	one.want(2, 3)
	two.want(5, 6)
	if got := c.loadsSince(3); !slices.Equal(got, deckSubsets(1, 2)) {
		t.Fatalf("ReloadDemands: the rotation loaded %s", got)
	}
	c.wantStored(4)
}

func TestSubsetsAreServedOnlyInDeclaredPhases(t *testing.T) {
	t.Parallel()
	c := newRig(t, enginetest.Tapped()).cards(nineCards()...)
	whole := c.turnstile(isPull)
	c.hook(nil, whole.hold).sync("cards", source.Info{Mode: source.Progressive, Subsets: source.Streaming})
	answer := c.findLater(c.Ctx, inDeck(1))
	c.untilDemands(1)
	whole.open()
	rows, err := answer()
	c.OK(err)
	wantCards(t, rows, 1, 2, 3)
	c.wantLoads(0)

	src := enginetest.Source{Server: c.server, Info: source.Info{Mode: source.OnDemand, Subsets: source.Buffering}}
	if _, err := c.DB.Sync(c.Ctx, "others", src); err == nil {
		t.Fatal("an on-demand source that never serves subsets was accepted")
	}
}

func TestProgressiveSwapPassesWhatWasServed(t *testing.T) {
	t.Parallel()
	c := newRig(t, enginetest.Tapped()).cards(nineCards()...)
	whole := c.turnstile(isPull)
	c.hook(nil, whole.hold).sync("cards", progressiveCards)
	whole.await()
	c.server.Commit(dropCard(1)) // after the whole set's snapshot
	loop := c.watchEagerly(inDeck(1)).want(2, 3)
	if s := c.status(); s.Ready || s.Rows != 2 || c.head().Evidence != "unknown" {
		t.Fatalf("Readiness: while buffering the status is %+v", s)
	}
	whole.open()
	c.OK(c.WaitReady(c.Ctx))
	if head := c.head(); head.Rows != 8 || head.Evidence != "complete" || len(head.Subsets) > 0 {
		t.Fatalf("after the swap the head is %+v", head)
	}
	c.commit(dropCard(2))
	loop.want(3)
	c.wantFound(inDeck(2), 4, 5, 6)
	c.wantLoads(1)

	c = c.restart().hook(failCalls(anyCall, errCardsDown), nil).sync("cards", progressiveCards)
	c.OK(c.WaitReady(c.Ctx))
	c.wantFound(inDeck(3), 7, 8, 9)
	c.wantLoads(0)
}

func TestProgressiveServesSubsetsWhileTheWholeSetFails(t *testing.T) {
	t.Parallel()
	c := newRig(t, enginetest.Tapped()).cards(nineCards()...).hook(nil, failCalls(isPull, errCardsDown)).sync("cards", progressiveCards)
	loop := c.watchEagerly(inDeck(1)).want(1, 2, 3)
	c.hook(nil, nil).commit(dropCard(1))
	loop.want(2, 3)
	c.wantStored(8)
}

func TestPrivateRecoveryBesideAWarmPeer(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		peer := newCardRun(t, info, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
		theirs := peer.watchEagerly(inDeck(1)).want(1, 2, 3)
		c := peer.peer().sync("cards", info)
		ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
		head := c.head().PhysicalID

		private := c.turnstile(isLoad)
		c.hook(private.hold, nil)
		c.Clock.Jump(25 * time.Hour)
		c.status() // which is how it learns of the expiry
		private.await()
		if s := c.status(); s.PhysicalID == head || s.Rows > 0 || c.head().PhysicalID != head {
			t.Fatalf("HeadAuthority: the recovering run is at %+v, and the head was %s", s, head)
		}
		peer.wantFound(inDeck(3), 7, 8, 9)
		peer.wantFound(inDeck(2), 4, 5, 6)

		// The head lags behind the private generation, so moving back early would show card 4 again.
		lagging := c.turnstile(anyCall)
		peer.hook(lagging.hold, lagging.hold)
		c.server.Commit(dropCard(4))
		private.open()
		ours.want(5, 6)
		lagging.await()
		if c.status().PhysicalID == head {
			t.Fatal("the run has moved back to a head that is behind it")
		}
		lagging.open()
		c.Until("the private generation is reclaimed", func() bool { return len(c.generations()) == 1 && c.status().PhysicalID == head })
		if got := c.loadsSince(0); !slices.Equal(got, deckSubsets(2)) || c.status().Leader {
			t.Fatalf("ReloadDemands: the recovery loaded %s", got)
		}
		c.commit(dropCard(1), dropCard(5))
		ours.want(6)
		theirs.want(2, 3)
	})
}

func TestRecoveryAloneKeepsTheHeadsRowsOffline(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		loop := c.watchEagerly(inDeck(1)).want(1, 2, 3)
		c.commit()
		before := c.head()
		var offline atomic.Bool
		offline.Store(true)
		c.hook(func(context.Context, enginetest.Call) error {
			if offline.Load() {
				return errCardsDown
			}
			return nil
		}, nil)
		c.Clock.Jump(25 * time.Hour)
		c.wantFound(inDeck(1), 1, 2, 3)
		c.untilDemands(1)
		if after := c.head(); after.PhysicalID != before.PhysicalID || len(after.Claims) != 1 || after.Claims[0].ID == before.Claims[0].ID {
			t.Fatalf("the head was %+v and is %+v", before, after)
		}
		offline.Store(false)
		c.Ticking()
		c.commit(dropCard(1))
		loop.want(2, 3)
	})
}

func TestEachReadOfASubsetPutsOffItsEviction(t *testing.T) {
	c := newCardRun(t, streamedCards, cache.SubsetBytes(220)) // room for two decks
	for _, deck := range []int{1, 2, 1, 2, 1, 3} {
		c.Clock.Jump(2 * time.Second)
		c.wantFound(inDeck(deck), 3*deck-2, 3*deck-1, 3*deck)
		c.Idle()
	}
	c.commit() // eviction waits for the end of a long poll
	c.Until("a deck is evicted", func() bool { return c.head().Rows == 6 })
	c.hook(failCalls(anyCall, errCardsDown), nil)
	c.wantFound(inDeck(1), 1, 2, 3)
}
