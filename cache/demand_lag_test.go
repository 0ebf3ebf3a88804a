package cache_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// The stream brings nothing and calls that up to date, while the loads are new.
func TestAHeadWhoseStreamLagsTakesNoRowBackInTime(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"the run moves", "its claim expires again"} {
		t.Run(way, func(t *testing.T) {
			r := newRig(t).cards(nineCards()...)
			start := func(gate *enginetest.Gate, lifetime time.Duration) *cardRun {
				src := enginetest.Source{Server: r.server, Info: source.Info{Mode: source.OnDemand, Lags: true}}
				src.Answer = func(ctx context.Context, req source.Request, _ source.Writer) (source.Result, error) {
					if req.Wait {
						<-ctx.Done()
						return source.Result{}, ctx.Err()
					}
					return source.Result{Token: []byte("1")}, gate.Pass(ctx)
				}
				c := r.peer()
				c.Run = sure(r.DB.Sync(r.Ctx, "cards", src, cache.Lifetime(lifetime), cache.Lease(lifetime)))(t)
				c.Collection = cache.View[card](c.Run)
				r.OK(c.WaitSynced(r.Ctx))
				return c
			}
			var headsPulls enginetest.Gate
			peer, c := start(&headsPulls, 30*time.Hour), start(new(enginetest.Gate), 24*time.Hour)
			ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
			c.wantFound(inDeck(1), 1, 2, 3)
			head := c.head().PhysicalID

			headsPulls.Shut()
			c.server.Commit(dropCard(1), dropCard(4))
			c.Clock.Jump(25 * time.Hour)
			c.status() // which is how it learns of the expiry
			ours.want(5, 6)
			if way == "the run moves" {
				headsPulls.Open(nil)
			} else {
				c.OK(peer.Close())
				c.Clock.Jump(25 * time.Hour)
			}
			c.Until("the run is back on the head", func() bool { return c.status().PhysicalID == head })
			c.wantFound(inDeck(2), 5, 6)
			c.wantFound(inDeck(1), 2, 3)
		})
	}
}

func TestAMoveEndsAlthoughTheHeadLosesASubsetAsItStartsOver(t *testing.T) {
	t.Parallel()
	info := source.Info{Mode: source.OnDemand, Lags: true}
	peer := newCardRun(t, info, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
	c := peer.peer().sync("cards", info)
	ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
	head := c.head().PhysicalID

	refusal := &source.HTTPError{Status: http.StatusBadRequest}
	peer.hook(failCalls(isLoad, refusal), nil)
	c.Clock.Jump(25 * time.Hour)
	c.Until("the run has been away", func() bool { s := c.status(); return s.Recoveries > 0 && s.PhysicalID == head })
	c.Is(ours.failure(), cache.ErrNotReady)
}
