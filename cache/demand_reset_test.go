package cache_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func loadsDeck(n int) func(enginetest.Call) bool {
	return func(call enginetest.Call) bool {
		return isLoad(call) && slices.Equal(queryTexts(*call.Subset), deckSubsets(n))
	}
}

func TestEachResetWithinAStepLoadsTheDemandsAgain(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	one := c.watchEagerly(inDeck(1)).want(1, 2, 3)
	var resets atomic.Int64
	c.hook(nil, func(_ context.Context, call enginetest.Call) error {
		if loadsDeck(2)(call) && resets.Load() < 2 {
			n := int(resets.Add(1))
			c.server.StartOver(dropCard(n), dropCard(3+n))
		}
		return nil
	})
	c.wantFound(inDeck(2), 6)
	one.want(3)
}

func TestASourceThatStartsOverAtEveryLoadFailsTheRead(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	c.wantFound(inDeck(1), 1, 2, 3)
	var resets atomic.Int64
	c.hook(nil, func(_ context.Context, call enginetest.Call) error {
		if isLoad(call) && resets.Add(1) < 100 {
			c.server.StartOver(dropCard(4))
		}
		return nil
	})
	c.Is(errOnly(c.Find(c.Ctx, inDeck(2))), cache.ErrNotReady)
	c.hook(nil, nil).commit()
	c.wantFound(inDeck(2), 5, 6)
}

func TestASubsetThatIsRefusedInAResetFailsOnlyItsOwnReads(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	one, two := c.watch(inDeck(1)).want(1, 2, 3), c.watch(inDeck(2)).want(4, 5, 6)
	c.hook(nil, failCalls(loadsDeck(2), source.Permanent(errCardsDown)))
	c.server.StartOver(dropCard(1), dropCard(4))
	c.commit()
	one.want(2, 3)
	c.Is(two.failure(), cache.ErrNotReady, errCardsDown)
	c.hook(nil, nil).Ticking()
	two.want(5, 6)
}
