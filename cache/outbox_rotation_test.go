package cache_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// The new generation never gets the write's own change, and its versions begin again.
func TestOutboxMatchThatARotationHasSkippedIsReplacedByAFetch(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	var distrusts atomic.Bool
	a := r.synced(enginetest.Source{Server: &r.stream, After: func(ctx context.Context, _ enginetest.Call) error {
		if err := r.answer.Pass(ctx); err != nil || !distrusts.Swap(false) {
			return err
		}
		return source.ErrIncompatible
	}}, r.api(matchReceipt))
	for n := range 10 { // so that the old generation's version is the higher one
		r.set(bin{"b", n + 1})
		a.fresh()
	}
	before := a.status().PhysicalID
	r.answer.Shut()
	id := a.mutate(setBin("a", 1))
	a.awaitStates("accepted")
	r.set(bin{"a", 7})

	// The sender is busy until the new generation has loaded, with a write that will prove nothing.
	r.push.Shut()
	refused := a.mutate(setBin("b", -1))
	r.UntilHeld(&r.push)
	r.Idle()
	distrusts.Store(true)
	r.answer.Open(nil)
	r.Idle()
	r.Same("the run has rotated", a.status().PhysicalID != before, true)
	a.hasConfirmed("a=7 b=10")

	r.push.Open(nil)
	a.refusal(refused)
	r.Idle()
	a.shows("a=7 b=10") // on a clock that stands still, so by no timeout
	a.confirmed(id)
}
