package cache_test

import (
	"testing"

	"github.com/claimcache/claimcache/source"
)

// Requests for more loads might never end, so a read waits only for the one that it found due.
func TestAReadTakesStoredRowsOnceItsLoadFailsThoughAnotherIsDue(t *testing.T) {
	for name, info := range map[string]source.Info{"streamed": streamedCards, "refetched": refetchedCards} {
		t.Run(name, func(t *testing.T) {
			c := newCardRun(t, info)
			c.wantFound(inDeck(1), 1, 2, 3)
			holdReload := func() *turnstile {
				c.Idle()
				held := c.turnstile(isLoad)
				c.hook(held.hold, nil)
				c.OK(c.Invalidate(c.Ctx, inDeck(1)))
				return held
			}

			failing := holdReload()
			answer := c.findLater(c.Ctx, inDeck(1))
			window := c.Window(inDeck(1).Limit(1))
			loop := cardLoop{eagerLoop(c.rig, window.Watch)}
			failing.await()
			next := holdReload()
			failing.Open(errCardsDown)
			wantCards(t, sure(answer())(t), 1, 2, 3)
			loop.want(1)
			next.open()
			c.OK(c.WaitFresh(c.Ctx))

			// The live query's next read waits for a load again, so it never shows card 2.
			last := holdReload()
			last.await()
			c.server.Commit(dropCard(2))
			c.OK(window.Move(1, 1))
			c.Idle()
			last.open()
			loop.want(3)
		})
	}
}
