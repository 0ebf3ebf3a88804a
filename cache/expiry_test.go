package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestWhicheverCallMeetsAnExpiryFirstWaitsForTheRecovery(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	a := r.synced(r.streamed(source.Info{}), r.api(txidReceipt), cache.Lifetime(time.Hour))
	var id int64
	calls := []func(){
		func() { id = a.mutate(mutate.Delete("", "b")) }, // which reads nothing
		func() { a.confirmed(id) },
		func() { id = a.mutate(addToBin.With(bin{"a", 1})) },
		func() { a.confirmed(id) },
		func() { r.OK(a.run.WaitReady(r.Ctx)) },
		func() { r.OK(a.run.WaitTransaction(r.Ctx, 1)) },
		func() { r.OK(a.run.Invalidate(r.Ctx, query.All())) },
		func() { r.OK(a.run.Resync(r.Ctx)) },
		func() { r.OK(errOnly(a.run.Fresh(r.Ctx, query.All()))) },
		a.fresh,
	}
	for _, call := range calls {
		r.Idle()
		r.Clock.Jump(2 * time.Hour) // no timer fires, so only the call can tell the run
		call()
	}
	r.Same("recoveries", a.status().Recoveries, len(calls))
	a.hasConfirmed("a=1")
	r.Same("attempts", len(r.tried()), 2)
}

func TestARunOnItsWayBackFollowsAHeadThatRotates(t *testing.T) {
	peer := newCardRun(t, streamedCards, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
	c := peer.peer().sync("cards", streamedCards)
	ours := c.watchEagerly(inDeck(2)).want(4, 5, 6)
	distrusted := c.head().PhysicalID

	lagging := c.turnstile(anyCall)
	peer.hook(lagging.hold, lagging.hold)
	c.server.Commit(dropCard(4))
	c.Idle()
	c.Clock.Jump(25 * time.Hour)
	c.status() // which is how it learns of the expiry
	ours.want(5, 6)
	c.Idle()
	c.Same("the claims on the head", len(c.head().Claims), 2)

	peer.hook(nil, nil)
	lagging.Open(source.ErrIncompatible)
	c.Until("the run is on the new head", func() bool {
		head := c.head().PhysicalID
		return head != distrusted && c.status().PhysicalID == head
	})
	c.commit(dropCard(5))
	ours.want(6)
}
