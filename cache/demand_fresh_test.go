package cache_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestInvalidatedRowsAreNotFreshUntilTheyAreLoadedAgain(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		part := inDeck(1).Where(query.Gt("rank", 10))
		c.wantFound(inDeck(1), 1, 2, 3)
		c.wantFound(inDeck(2), 4, 5, 6)
		c.OK(c.WaitSynced(c.Ctx))
		c.wantFresh(part, true)

		held := c.turnstile(isLoad)
		c.hook(held.hold, nil)
		c.OK(c.Invalidate(c.Ctx, inDeck(1)))
		c.wantFresh(inDeck(1), false)
		c.wantFresh(part, false)
		c.wantFresh(inDeck(2), true)

		answer := c.findLater(c.Ctx, inDeck(1))
		held.await()
		c.wantFresh(inDeck(1), false)
		held.open()
		c.OK(errOnly(answer()))
		c.Until("the rows are fresh", func() bool { return sure(c.Fresh(c.Ctx, part))(t) })
	})
}

func TestAPolledSubsetThatNobodyReadsIsFreshForOnePeriod(t *testing.T) {
	t.Parallel()
	info := refetchedCards
	info.Every = time.Minute
	c := newCardRun(t, info)
	c.OK(c.WaitSynced(c.Ctx))
	c.wantFound(inDeck(1), 1, 2, 3)
	c.untilDemands(0)
	c.Clock.Jump(59 * time.Second)
	c.wantFresh(inDeck(1), true)
	c.Clock.Jump(2 * time.Second)
	c.wantFresh(inDeck(1), false)
}

// Polled subsets are loaded again only while they are demanded.
func TestALiveQueryKeepsWhatItReadsOfAnotherCollectionFresh(t *testing.T) {
	t.Parallel()
	all, on := query.All().From("decks").OrderBy("name"), query.On("id", "cards", "deck").Select(query.Gt("rank", 50))
	for name, shape := range map[string]struct {
		query         query.Query
		before, after string
	}{
		"exists":     {all.Where(query.Exists(on)), "[b]", "[a]"},
		"not exists": {all.Where(query.Not(query.Exists(on))), "[a]", "[b]"},
		"join":       {all.Join("card", on), "[b6]", "[a6]"},
		"include":    {all.Include("cards", on), "[a b6]", "[a6 b]"},
	} {
		t.Run(name, func(t *testing.T) {
			cards := newCardRun(t, refetchedCards)
			decks := cards.cards(putDeck(1, "a"), putDeck(2, "b")).sync("decks", eagerCards)
			loop := pullLoop(t, cache.View[deckOfCards](decks.Run).Watch(decks.Ctx, shape.query))
			cards.Same("the first result", loop.next(), shape.before)
			cards.commit(putCard(6, 1, 60))
			cards.wantLoads(2)
			cards.Same("the next result", loop.next(), shape.after)
		})
	}
}

func TestALiveQueryTellsOfEachFailureThatHoldsItUp(t *testing.T) {
	for name, failure := range map[string]error{"passing": errCardsDown, "permanent": source.Permanent(errCardsDown)} {
		t.Run(name, func(t *testing.T) {
			var watching sync.WaitGroup
			t.Cleanup(watching.Wait)
			c := newCardRun(t, streamedCards)
			window := c.Window(query.All().OrderBy("rank").Limit(1))
			var mu sync.Mutex
			var last string
			watching.Go(func() {
				for rows, err := range window.Watch(c.Ctx) {
					mu.Lock()
					last = fmt.Sprint(len(rows), " rows")
					if errors.Is(err, errCardsDown) {
						last = "the failure"
					}
					mu.Unlock()
				}
			})
			shows := func(want string) {
				t.Helper()
				c.Idle()
				mu.Lock()
				defer mu.Unlock()
				c.Same("the live query's last item", last, want)
			}
			shows("1 rows")
			for _, limit := range []int{3, 8} {
				c.hook(failCalls(anyCall, failure), nil)
				if errors.Is(failure, source.ErrPermanent) {
					c.Is(c.WaitFresh(c.Ctx), failure) // the run resigns, so no load is even tried
				}
				c.OK(window.Move(0, limit))
				shows("the failure")

				c.hook(nil, nil)
				c.Clock.Add(time.Minute)
				c.OK(c.WaitFresh(c.Ctx))
				shows(fmt.Sprint(limit, " rows"))
			}
		})
	}
}
