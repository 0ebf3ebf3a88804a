package cache_test

import (
	"context"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var laggingCards = source.Info{Mode: source.OnDemand, Lags: true}

// newLaggingRun returns a follower of a leader whose loads are new, and whose stream never brings anything.
func newLaggingRun(t *testing.T) *cardRun {
	r := newRig(t).cards(nineCards()...)
	stuck := func(ctx context.Context, req source.Request, _ source.Writer) (source.Result, error) {
		if req.Wait {
			<-ctx.Done()
		}
		return source.Result{Token: []byte("1")}, ctx.Err()
	}
	src := enginetest.Source{Server: r.server, Info: laggingCards, Answer: stuck}
	leader := sure(r.DB.Sync(r.Ctx, "cards", src, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour)))(t)
	r.OK(leader.WaitSynced(r.Ctx))
	return r.sync("cards", laggingCards)
}

func TestAHeadWhoseStreamLagsTakesNoRowBackInTime(t *testing.T) {
	t.Parallel()
	c := newLaggingRun(t)
	ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
	c.wantFound(inDeck(1), 1, 2, 3)
	c.wantFound(inDeck(3), 7, 8, 9)
	head := c.head().PhysicalID

	c.server.Commit(dropCard(1), dropCard(4), dropCard(7))
	c.Clock.Jump(25 * time.Hour)
	c.status() // which is how it learns of the expiry
	ours.want(5, 6)
	c.Until("the run is back on the head", func() bool { return c.status().PhysicalID == head })
	c.wantFound(inDeck(2), 5, 6)
	c.wantFound(inDeck(3), 8, 9)
	c.wantFound(query.Lt("id", 3).OrderBy("id"), 2) // a new subset, over the rows of an old one
}

func TestAnInvalidSubsetDoesNotWaitForAStreamThatLags(t *testing.T) {
	t.Parallel()
	c := newLaggingRun(t)
	byRank := query.All().OrderBy("rank")
	c.wantFound(inDeck(1), 1, 2, 3)
	c.wantFound(byRank.Limit(5), 1, 2, 3, 4, 5)

	// Card 2 leaves one subset and stays in the other, whose end then comes sooner.
	c.server.Commit(dropCard(1), putCard(2, 3, 20), putCard(10, 3, 1), putCard(11, 3, 2), putCard(12, 3, 3))
	c.OK(c.Invalidate(c.Ctx, inDeck(1)))
	c.wantFound(inDeck(1), 3)
	c.wantFound(byRank.Limit(5), 10, 11, 12, 2, 3)
	c.wantFound(byRank.Limit(7), 10, 11, 12, 2, 3, 4, 5)
}
