package cache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A loadTap hands each load to the test, which lets it go on by closing the channel that it gets.
type loadTap chan chan struct{}

func (tap loadTap) hold(ctx context.Context, call enginetest.Call) error {
	if call.Subset == nil {
		return nil
	}
	release := make(chan struct{})
	for offer := tap; ; offer = nil {
		select {
		case offer <- release:
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// endsWithin checks that a wait takes no more than so many loads, though meanwhile runs during each.
func (r *rig) endsWithin(loads int, tap loadTap, wait func(context.Context) error, meanwhile func(load int)) {
	r.Helper()
	done := make(chan error, 1)
	go func() { done <- wait(r.Ctx) }()
	for load := range loads {
		r.Idle()
		if len(done) > 0 {
			break
		}
		release := <-tap
		meanwhile(load)
		r.Idle()
		close(release)
	}
	r.Idle()
	if len(done) == 0 {
		r.Fatalf("the wait has not ended after %d loads", loads)
	}
	r.OK(<-done)
}

// noises are what may go on during every load.
var noises = map[string]func(c *cardRun, load int){
	"more waits":    func(c *cardRun, _ int) { c.begin(c.WaitFresh) },
	"invalidations": func(c *cardRun, _ int) { c.OK(c.Invalidate(c.Ctx, query.All())) },
	"a slow server": func(c *cardRun, _ int) { c.Clock.Add(2 * time.Minute) },
	"new demands": func(c *cardRun, load int) {
		c.begin(func(ctx context.Context) error { return errOnly(c.Find(ctx, inDeck(100+load))) })
	},
}

func TestLaterRequestsStarveNoWaitOnPolledSubsets(t *testing.T) {
	waits := map[string]func(c *cardRun) func(context.Context) error{
		"WaitFresh": func(c *cardRun) func(context.Context) error { return c.WaitFresh },
		"WaitReady": func(c *cardRun) func(context.Context) error {
			c.begin(func(ctx context.Context) error { return errOnly(c.Find(ctx, inDeck(3))) })
			c.Idle()
			return c.WaitReady
		},
		"a read of stale rows": func(c *cardRun) func(context.Context) error {
			return func(ctx context.Context) error { return errOnly(c.Find(ctx, inDeck(2))) }
		},
		"a first read": func(c *cardRun) func(context.Context) error {
			return func(ctx context.Context) error { return errOnly(c.Find(ctx, inDeck(3))) }
		},
	}
	for waitName, wait := range waits {
		for noiseName, noise := range noises {
			t.Run(waitName+" among "+noiseName, func(t *testing.T) {
				c := newCardRun(t, source.Info{Mode: source.OnDemand, Refetch: true, Every: time.Minute})
				c.watchEagerly(inDeck(1)).want(1, 2, 3)
				c.watchEagerly(inDeck(2)).want(4, 5, 6)
				c.OK(c.WaitFresh(c.Ctx))
				tap := make(loadTap)
				c.hook(nil, tap.hold)
				c.OK(c.Invalidate(c.Ctx, query.All()))
				c.endsWithin(8, tap, wait(c), func(load int) { noise(c, load) })
			})
		}
	}
}

func TestALaterWaitFreshIsNotAnsweredByEarlierLoads(t *testing.T) {
	c := newCardRun(t, refetchedCards)
	c.watchEagerly(inDeck(1)).want(1, 2, 3)
	tap := make(loadTap)
	c.hook(nil, tap.hold)
	first := c.begin(c.WaitFresh)
	release := <-tap

	c.server.Commit(dropCard(2))
	var returned atomic.Bool
	second := c.begin(func(ctx context.Context) error {
		defer returned.Store(true)
		return c.WaitFresh(ctx)
	})
	c.Idle()
	close(release)
	c.Idle()
	c.Same("the second wait has returned", returned.Load(), false)
	c.hook(nil, nil)
	close(<-tap)
	c.OK(errors.Join(first(), second()))
	c.wantFound(inDeck(1), 1, 3)
}

func TestANewWaitFreshCutsShortThePauseOfPolledSubsets(t *testing.T) {
	c := newCardRun(t, refetchedCards)
	c.watchEagerly(inDeck(1)).want(1, 2, 3)
	c.hook(failCalls(isLoad, errDepotDown), nil)
	first := c.begin(c.WaitFresh)
	c.reaches(c.Run, cache.Offline)
	c.Idle()
	c.hook(nil, nil)
	c.OK(errors.Join(c.WaitFresh(c.Ctx), first())) // on a clock that stands still
}

func TestLaterWritesStarveNoConfirmationOnPolledSubsets(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0})
	tap := make(loadTap)
	var tapped atomic.Bool
	src := enginetest.Source{Server: &r.stream, Info: refetchedCards, After: func(ctx context.Context, call enginetest.Call) error {
		if !tapped.Load() {
			return nil
		}
		return tap.hold(ctx, call)
	}}
	a := r.synced(src, r.api(noReceipt))
	a.watch(a.view, query.All()).reaches("a=0")
	tapped.Store(true)
	first := a.mutate(setBin("a", 1))
	confirmed := func(ctx context.Context) error { return a.run.WaitConfirmed(ctx, first) }
	(&rig{r.Rig}).endsWithin(1, tap, confirmed, func(int) { a.mutate(setBin("b", 1)) })
	a.lists("accepted") // the later write, which the load has not seen
	close(<-tap)
	r.OK(a.run.WaitAllConfirmed(r.Ctx))
	a.hasConfirmed("a=1 b=1")
}

func TestAPassingFailureStarvesNoWaitOnPolledSubsets(t *testing.T) {
	for name, noise := range noises {
		t.Run(name, func(t *testing.T) {
			c := newCardRun(t, refetchedCards)
			c.watchEagerly(inDeck(1)).want(1, 2, 3)
			c.watchEagerly(inDeck(2)).want(4, 5, 6)
			c.watchEagerly(inDeck(3)).want(7, 8, 9)
			c.OK(c.WaitFresh(c.Ctx))
			tap := make(loadTap)
			var loads atomic.Int64
			c.hook(failCalls(func(enginetest.Call) bool { return loads.Add(1)%4 == 2 }, errDepotDown), tap.hold)
			c.endsWithin(8, tap, c.WaitFresh, func(load int) {
				c.Clock.Add(time.Minute)
				noise(c, load)
			})
		})
	}
}

func TestANewLeadersFirstLoadsStarveNoWaitOnPolledSubsets(t *testing.T) {
	first := newCardRun(t, refetchedCards)
	first.wantFound(inDeck(1), 1, 2, 3)
	c := first.peer().sync("cards", refetchedCards)
	c.watchEagerly(inDeck(2)).want(4, 5, 6)
	c.watchEagerly(inDeck(3)).want(7, 8, 9)
	c.OK(c.WaitFresh(c.Ctx))
	tap := make(loadTap)
	c.hook(nil, tap.hold)
	c.Clock.Add(time.Second)
	c.OK(first.Close())
	c.Idle()
	c.Clock.Add(5 * time.Second)
	c.endsWithin(6, tap, c.WaitFresh, func(load int) { noises["new demands"](c, load) })
}

func TestAPolledSubsetThatIsRefusedHoldsUpNoWrite(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	var refuses atomic.Bool
	errTooLarge := errors.New("too large")
	refused := func(call enginetest.Call) bool {
		return refuses.Load() && queryTexts(*call.Subset)[0] == queryTexts(query.ByKey("b"))[0]
	}
	a := r.synced(enginetest.Source{Server: &r.stream, Info: refetchedCards, Before: failCalls(refused, source.Permanent(errTooLarge))}, r.api(noReceipt))
	a.watch(a.view, query.ByKey("a")).reaches("a=0")
	a.watch(a.view, query.ByKey("b")).reaches("b=0")
	refuses.Store(true)
	a.confirmed(a.mutate(setBin("a", 1)))
	r.Is(a.run.WaitFresh(r.Ctx), errTooLarge)
	refuses.Store(false)
	a.fresh()
}
