package cache_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// A selector is a source whose identity is its server's name, and then what it selects.
type selector struct{ enginetest.Source }

func (selector) ServerOf(identity string) string { return strings.Fields(identity)[0] }

func selecting(src enginetest.Source, identity string) source.Source {
	src.Info.Identity = identity
	return selector{src}
}

func TestAnOutboxIsSentAfterItsSelectionHasChanged(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		old := src
		old.Info.Identity = "depot narrow" // and no Selector, as the first release stored it
		r.push.Shut()
		a := r.synced(old)
		id := a.mutate(addToBin.With(bin{"a", 1}))
		a.quit()

		for _, identity := range []string{"depot wide", "depot narrow", "depot wider"} {
			a = r.synced(selecting(src, identity))
			a.shows("a=1")
			r.Same("unconfirmed", a.status().Unconfirmed, 1)
			r.Same("stranded", a.status().Stranded, 0)
			a.quit()
		}
		r.push.Open(nil)
		a = r.start(selecting(src, "depot wide"))
		r.OK(a.run.WaitAllConfirmed(r.Ctx))
		a.confirmed(id)
		r.serverHas("a=1")
	})
}

func TestMutationsForAnotherServerWaitVisiblyUntilTheyAreMovedOrDiscarded(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		src, send := route(r)
		r.push.Shut()
		a := r.synced(src, send, cache.Identity("old"))
		moved, discarded := a.mutate(addToBin.With(bin{"a", 1})), a.mutate(insertBin("b", 1))
		a.quit()

		r.set(bin{"a", 10})
		a = r.synced(src, send, cache.Identity("new"), cache.Mutators(addToBin))
		a.shows("a=10")
		r.Same("stranded", a.status().Stranded, 2)
		r.Same("it is listed so", a.mutations()[0].Stranded, true)
		info, err := a.DB.Inspect(r.Ctx)
		r.OK(err)
		r.Same("it is inspected so", info.Outboxes[0].Stranded, true)
		r.Is(a.run.WaitAllConfirmed(r.Ctx), cache.ErrStranded)

		r.OK(a.DB.Discard(r.Ctx, discarded))
		id, err := a.run.Move(r.Ctx, moved)
		r.OK(err)
		a.shows("a=11")
		_, err = a.run.Move(r.Ctx, id)
		r.Is(err, cache.ErrMutationState)
		r.Is(a.run.WaitConfirmed(r.Ctx, moved), cache.ErrNoMutation)
		r.push.Open(nil)
		r.OK(a.run.WaitAllConfirmed(r.Ctx))
		r.serverHas("a=11")
	})
}

func TestAMutationIsNotMovedIntoAFullOutbox(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5), cache.Identity("old"))
	stranded := a.mutate(addToBin.With(bin{"a", 1}))
	a.quit()

	a = r.synced(r.pusher(5), cache.Identity("new"), cache.OutboxLimit(1))
	own := a.mutate(addToBin.With(bin{"a", 10}))
	_, err := a.run.Move(r.Ctx, stranded)
	r.Is(err, cache.ErrOutboxFull)
	r.Same("stranded", a.status().Stranded, 1)

	r.push.Open(nil)
	a.confirmed(own)
	a.confirmed(sure(a.run.Move(r.Ctx, stranded))(t))
	r.serverHas("a=11")
}

func TestAnAcceptedMutationForAnotherServerCanBeDecidedOn(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.groupPusher(5), cache.Identity("old"))
	r.pull.Shut()
	moved, discarded := a.mutate(addToBin.With(bin{"a", 1})), a.mutate(insertBin("b", 1))
	a.awaitStates("accepted accepted")
	r.Is(a.DB.Discard(r.Ctx, discarded), cache.ErrMutationState)
	a.quit()

	r.pull.Open(nil)
	a = r.synced(r.groupPusher(5), cache.Identity("new"))
	r.Same("stranded", a.status().Stranded, 2)
	r.Is(a.run.WaitAllConfirmed(r.Ctx), cache.ErrStranded)
	r.OK(a.DB.Discard(r.Ctx, discarded))
	_, err := a.run.Move(r.Ctx, moved)
	r.OK(err)
	r.OK(a.run.WaitAllConfirmed(r.Ctx))
	r.OK(a.DB.Check(r.Ctx))
	r.OK(a.DB.Drop(r.Ctx, "bins"))
}

func TestDiscardingANewerVersionsMutationLetsTheRestGo(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	last := r.enqueueOffline([]mutate.Call{insertBin("a", 1), insertBin("b", 1)}, cache.SchemaVersion(2))
	old := r.synced(r.groupPusher(5), cache.SchemaVersion(1))
	own := old.mutate(insertBin("c", 1))
	r.OK(old.DB.Discard(r.Ctx, last-1))
	r.Until("the reason", func() bool { return strings.Contains(fmt.Sprint(old.status().SendErr), "schema version 2") })
	r.OK(old.DB.Discard(r.Ctx, last))
	old.confirmed(own)
	r.serverHas("c=1")
}

func TestASendThatIgnoresItsContextIsAbandoned(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var calls atomic.Int64
	a := r.synced(r.pusher(0), cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		if calls.Add(1) == 1 {
			<-t.Context().Done()
		}
		return source.Receipt{}, nil
	}))
	a.mutate(addToBin.With(bin{"a", 1}))
	r.Elapse("the confirmation", 3*time.Second, func() bool { return a.states() == "" })
	a.quit()
}

func TestWaitingForAnEmptyOutboxEndsAtOnce(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	follower, err := r.open().DB.Follow(r.Ctx, "bins")
	r.OK(err)
	r.OK(follower.WaitAllConfirmed(r.Ctx))
	r.pull.Shut()
	r.OK(r.start(r.pusher(1)).run.WaitAllConfirmed(r.Ctx))
}

func TestASendThatHangsIsCancelledAndMadeAgain(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(0), r.api(noReceipt))
	id := a.mutate(addToBin.With(bin{"a", 1}))
	r.UntilHeld(&r.push)
	r.Elapse("a second call", 3*time.Second, func() bool { return r.push.Arrived.Load() > 1 })
	r.Same("calls that were cancelled", r.push.Cancelled.Load() > 0, true)
	r.Same("the status says why", strings.Contains(fmt.Sprint(a.status().SendErr), "did not return in time"), true)
	r.push.Open(nil)
	r.Elapse("the confirmation", time.Second, func() bool { return a.states() == "" })
	a.confirmed(id)
	r.serverHas("a=1")
}

func TestWaitFreshEndsTheSendersPause(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(route(r))
		r.push.Open(errDepotDown)
		id := a.mutate(addToBin.With(bin{"a", 1}))
		r.Until("the failure", func() bool { return a.status().SendErr != nil })
		r.push.Open(nil)
		a.fresh()
		a.confirmed(id) // on a clock that stands still
	})
}
