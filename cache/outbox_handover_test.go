package cache_test

import (
	"context"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func TestAMutationThatLeftTheOutboxElsewhereIsAwaitedInTheRunsOwnRows(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0})
	r.synced(r.pusher(5), cache.SchemaVersion(1)).quit()
	newer := r.synced(r.pusher(5), cache.SchemaVersion(2))
	id := newer.mutate(setBin("a", 1))
	newer.awaitStates("")
	newer.quit()

	r.pull.Shut()
	older := r.start(r.pusher(5), cache.SchemaVersion(1))
	ended := make(chan error, 1)
	go func() { ended <- older.run.WaitConfirmed(r.Ctx, id) }()
	r.Idle()
	older.hasConfirmed("a=0")
	if len(ended) > 0 {
		t.Fatalf("law ConfirmAfterApply violated: the wait has ended with %v on rows from before the write", <-ended)
	}
	r.pull.Open(nil)
	r.OK(<-ended)
	older.hasConfirmed("a=1")
}

func TestWaitAllConfirmedTellsOfStrandedMutationsAfterItsOwn(t *testing.T) {
	r := newOutboxRig(t)
	r.push.Shut()
	a := r.synced(r.pusher(5), cache.Identity("old"))
	stranded := a.mutate(insertBin("a", 1))
	a.quit()

	a = r.synced(r.pusher(5), cache.Identity("new"))
	a.mutate(insertBin("b", 2))
	ended := make(chan error, 1)
	go func() { ended <- a.run.WaitAllConfirmed(r.Ctx) }()
	r.Idle()
	r.push.Open(nil)
	r.Is(<-ended, cache.ErrStranded)
	a.hasConfirmed("b=2")
	r.Is(a.run.WaitConfirmed(r.Ctx, stranded), cache.ErrStranded)
}

// The two runs are on two generations, so that neither takes the lease as a new leader.
func TestASenderThatSleptThroughItsLeaseLeavesTheMutationToItsHeir(t *testing.T) {
	for _, call := range []string{"answers", "is cancelled"} {
		t.Run("its call "+call, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			var slow enginetest.Gate
			slow.Shut()
			sleeper := r.synced(r.streamed(source.Info{}), cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
				return source.Receipt{Transaction: 1000}, slow.Pass(ctx) // of a server that has since been restored
			}))
			id := sleeper.mutate(addToBin.With(bin{"a", 1}))
			r.UntilHeld(&slow)
			r.Idle()
			r.Clock.Jump(11 * time.Second)
			r.push.Shut()
			heir := r.synced(r.streamed(source.Info{}), r.api(txidReceipt), cache.SchemaVersion(2))
			r.UntilHeld(&r.push)

			if call == "answers" {
				slow.Open(nil)
			} else {
				r.Clock.Add(4 * time.Second) // its lease is due for renewal
			}
			r.Until("its call has ended", func() bool { return slow.Held.Load() == 0 })
			r.Idle()
			heir.lists("pending")
			r.push.Open(nil)
			sleeper.confirmed(id)
			sleeper.hasConfirmed("a=1")
		})
	}
}
