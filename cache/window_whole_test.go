package cache_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// newQueue syncs one deck of so many cards. No mutation is ever delivered.
func newQueue(t *testing.T, info source.Info, cards int) *cardRun {
	var rows []source.Change
	for id := 1; id <= cards; id++ {
		rows = append(rows, putCard(id, 1, id))
	}
	return newRig(t).cards(rows...).sync("cards", info, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	}))
}

func (c *cardRun) moveCard(id, deck int) {
	c.Helper()
	_, err := c.Mutate(c.Ctx, mutate.Update("", query.Key(id), map[string]int{"deck": deck}))
	c.OK(err)
}

func TestAWorkQueueDrainsUnderPendingMutations(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newQueue(t, info, 20)
		for id := 1; id <= 20; id++ {
			job, err := c.First(c.Ctx, inDeck(1))
			if err != nil || job.ID != id {
				t.Fatalf("law WholeWindow violated: job %d is %v, %v", id, job, err)
			}
			c.moveCard(id, 2)
		}
		_, err := c.First(c.Ctx, inDeck(1))
		c.Is(err, cache.ErrNotFound)
		c.wantLoads(6) // windows of 1, 2, 4, 8, 16 and 32 rows
	})
}

func TestEveryReadOfAWindowIsWhole(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newQueue(t, info, 9)
		q := inDeck(1).Offset(1).Limit(2)
		live := c.watch(q).want(2, 3)
		c.moveCard(1, 2)
		live.want(3, 4)
		c.moveCard(3, 2)
		c.commit(dropCard(2), dropCard(4))
		live.want(6, 7)

		page, next, err := c.Page(c.Ctx, q)
		c.OK(err)
		wantCards(t, page, 6, 7)
		c.wantFound(inDeck(1).After(next).Limit(5), 8, 9)
		n, err := c.Count(c.Ctx, q)
		c.OK(err)
		c.Same("Count", n, 2)
	})
}

func TestAWindowThatCannotBeFilledIsNotReady(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newQueue(t, info, 9)
		c.wantFound(inDeck(1).Limit(2), 1, 2)
		c.hook(failCalls(isLoad, errCardsDown), nil)
		c.moveCard(1, 2)
		if rows, err := c.Find(c.Ctx, inDeck(1).Limit(2)); !errors.Is(err, cache.ErrNotReady) || !errors.Is(err, errCardsDown) {
			t.Fatalf("law WholeWindow violated: the read gave %v, %v", rows, err)
		}
		c.wantFound(inDeck(1).Limit(1), 2)
	})
}

func TestACountWaitsForAWindowThatRowsHaveLeft(t *testing.T) {
	t.Parallel()
	var server enginetest.Server
	server.Commit(bin{"a", 1}.put(), bin{"b", 2}.put(), bin{"c", 3}.put())
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t))
	run := sure(db.Sync(ctx, "bins", enginetest.Source{Server: &server, Info: source.Info{Identity: "bins", Mode: source.OnDemand, Subsets: source.Streaming}}))(t)
	view, window := cache.View[bin](run), query.All().OrderBy("n").Limit(2)
	sure(view.Find(ctx, window))(t)
	server.Commit(source.Change{Op: source.Delete, Key: "a"})
	if err := run.WaitFresh(ctx); err != nil {
		t.Fatal(err)
	}
	if n := sure(view.Count(ctx, window))(t); n != 2 {
		t.Fatalf("law WholeWindow violated: the server has two rows for the window, and the count is %d", n)
	}
}

func TestAWindowThatIsLoadedAgainEndsWhereItsRowsDo(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		q, ahead := query.All().OrderBy("rank").Limit(2), []source.Change{putCard(11, 1, 1), putCard(12, 1, 2), putCard(13, 1, 3)}
		for name, reload := range map[string]func(*cardRun){
			"the server starts over": func(c *cardRun) { c.server.StartOver(ahead...) },
			"Resync":                 func(c *cardRun) { c.commit(ahead...); c.OK(c.Resync(c.Ctx)) },
			"Invalidate":             func(c *cardRun) { c.commit(ahead...); c.OK(c.Invalidate(c.Ctx, q)) },
		} {
			c := newCardRun(t, info)
			c.watch(q).want(1, 2)
			c.untilDemands(1)
			reload(c)
			c.OK(c.WaitFresh(c.Ctx))
			c.wantFound(q, 11, 12)
			// Card 1 lies within the window's former end, and card 13, which comes before it, may not be stored.
			c.commit(dropCard(11), putCard(1, 2, 10))
			if got := fmt.Sprint(sure(c.Find(c.Ctx, q))(t)); got != "[{12 1 2} {13 1 3}]" {
				t.Fatalf("law WholeWindow violated: after %q the window has %s, want cards 12 and 13", name, got)
			}
		}
	})
}
