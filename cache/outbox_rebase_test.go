package cache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxRebasesOnEachCommit(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(addToBin.With(bin{"a", 1}))
	last := a.mutate(addToBin.With(bin{"a", 2}))
	r.set(bin{"a", 10})
	a.fresh()
	a.awaitRows("a=13")
	a.hasConfirmed("a=10")

	// A mutator that now fails shows nothing, but is still the server's to decide.
	r.locked(func() { delete(r.bins, "a") })
	a.fresh()
	a.shows("")
	a.lists("pending pending")
	r.set(bin{"a", 20})
	a.fresh()
	a.awaitRows("a=23")

	r.push.Open(nil)
	a.confirmed(last)
	a.hasConfirmed("a=23")
}

func TestOutboxRebasesAMutatorThatOnlyAskedWhetherARowExists(t *testing.T) {
	t.Parallel()
	ensure := mutate.Define("ensure", func(ctx context.Context, tx mutate.Tx, row bin) error {
		if err := tx.Insert(ctx, "", row.ID, row); !errors.Is(err, mutate.ErrExists) {
			return err
		}
		return tx.Put(ctx, "", "clash", bin{"clash", 1})
	})
	r := newOutboxRig(t)
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(ensure.With(bin{"a", 1}))
	r.set(bin{"a", 7})
	a.fresh()
	a.awaitRows("a=7 clash=1")
}

func TestOutboxMutatorThatPanicsInARebaseShowsNothing(t *testing.T) {
	t.Parallel()
	share := mutate.Define("share", func(ctx context.Context, tx mutate.Tx, total int) error {
		var among bin
		err := errors.Join(tx.Put(ctx, "", "b", bin{"b", 0}), tx.Get(ctx, "", "a", &among))
		return errors.Join(err, tx.Put(ctx, "", "b", bin{"b", total / among.N}))
	})
	r := newOutboxRig(t, bin{"a", 2})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(share.With(10))
	a.mutate(addToBin.With(bin{"a", 1}))
	a.shows("a=3 b=5")
	r.set(bin{"a", 0})
	a.fresh()
	a.awaitRows("a=1")
	a.lists("pending pending")
}

// pausing returns a mutator like addToBin that passes v after its read.
func (r *outboxRig) pausing(v *enginetest.Gate) mutate.Definition[bin] {
	return mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
		var row bin
		if err := errors.Join(tx.Get(ctx, "", args.ID, &row), v.Pass(ctx)); err != nil {
			return err
		}
		return tx.Patch(ctx, "", args.ID, map[string]int{"n": row.N + args.N})
	})
}

func TestOutboxMutatorHoldsNoLockAndRunsAgainIfRowsMove(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	var pause enginetest.Gate
	pause.Shut()
	done := make(chan error)
	go func() {
		_, err := a.run.Mutate(r.Ctx, r.pausing(&pause).With(bin{"a", 1}))
		done <- err
	}()
	r.UntilHeld(&pause)
	r.set(bin{"a", 10})
	a.fresh()
	pause.Open(nil)
	r.OK(<-done)
	a.shows("a=11")
}

func TestOutboxResendDuringARebaseGetsItsEffects(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	var pause enginetest.Gate
	add := r.pausing(&pause)
	a := r.synced(r.pusher(5), cache.Mutators(add))
	refused := a.mutate(setBin("b", -1))
	a.refusal(refused)
	a.fresh()
	r.push.Shut()
	a.mutate(add.With(bin{"a", 1}))

	pause.Shut()
	r.set(bin{"a", 10})
	a.fresh()
	r.UntilHeld(&pause)
	_, err := a.DB.Resend(r.Ctx, refused)
	r.OK(err)
	pause.Open(nil)
	a.awaitRows("a=11 b=-1")
}

func TestOutboxWatcherSeesNoFlickerAndNoDoubling(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(route(r))
		w := a.watch(a.view, query.All())
		r.push.Shut()
		r.reply.Shut()
		id := a.mutate(addToBin.With(bin{"a", 1}))
		w.reaches("a=1")
		r.UntilHeld(&r.push) // so the next is not in its batch

		// The change comes back before the server's answer does, and a rebase follows it.
		a.mutate(countBins.With(bin{ID: "count"}))
		w.reaches("a=1 count=1")
		r.push.Open(nil)
		r.UntilHeld(&r.reply)
		r.push.Shut()
		a.fresh()
		r.set(bin{"b", 5})
		a.fresh()
		r.Until("a rebase", func() bool { return a.find(a.view, query.ByKey("count")) == "count=2" })
		if rows := a.find(a.view, query.All()); rows != "a=1 b=5 count=2" {
			t.Fatalf("law AtomicCommit violated: one addition shows as %s", rows)
		}

		r.reply.Open(nil)
		a.confirmed(id)
		w.reaches("a=1 b=5 count=2")
		for _, result := range w.all()[1:] {
			r.Same("the row in a result", result[:3], "a=1")
		}
	})
}

// countBins stores the number of rows, so its effect tells when a rebase has been.
var countBins = mutate.Define("count", func(ctx context.Context, tx mutate.Tx, into bin) error {
	var all []bin
	if err := tx.Find(ctx, query.All(), &all); err != nil {
		return err
	}
	return tx.Put(ctx, "", into.ID, bin{into.ID, len(all)})
})

func TestOutboxNeverHidesALaterServerChange(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(route(r))
		r.reply.Shut()
		id := a.mutate(setBin("a", 1))
		r.UntilHeld(&r.reply)
		r.set(bin{"a", 2})
		a.fresh()
		r.reply.Open(nil)
		a.confirmed(id)
		a.shows("a=2")
	})
}

func TestOutboxRowThatWasMadeLocallyLeavesWhenTheServerDeletesIt(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	a := r.synced(r.pusher(0), r.api(noReceipt))
	a.confirmed(a.mutate(insertBin("a", 1)))
	a.quit()
	r.locked(func() { delete(r.bins, "a") })
	r.synced(r.pusher(0), r.api(noReceipt)).shows("")
}

func TestOutboxShowsOnTheFirstReadAfterAKill(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	a := r.synced(r.pusher(5))
	r.push.Shut()
	r.pull.Shut()
	a.mutate(addToBin.With(bin{"a", 1}))
	a.mutate(mutate.Delete("", "b"))
	a.mutate(insertBin("c", 3))
	a.kill()
	r.start(r.pusher(5)).shows("a=1 c=3")
}

func TestOutboxSurvivesAProgramWithoutItsMutator(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	changed := mutate.Define("add", func(context.Context, mutate.Tx, bin) error { runs.Add(1); return nil })
	for _, newer := range [][]cache.Option{nil, {cache.SchemaVersion(1)}, {cache.SchemaVersion(1), cache.Mutators(changed)}} {
		r := newOutboxRig(t, bin{"a", 0})
		id := r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 1})})
		r.push.Shut()
		a := r.synced(r.pusher(5), newer...)
		a.mutate(countBins.With(bin{ID: "count"}))
		r.set(bin{"a", 10}, bin{"b", 0})
		a.fresh()
		a.awaitRows("a=1 b=0 count=2")
		r.push.Open(nil)
		a.confirmed(id)
		r.Same("the row", a.find(a.view, query.ByKey("a")), "a=11")
		r.Same("runs of another version's mutator", runs.Load(), int64(0))
	}
}

func TestOutboxEntryStaysUntilEveryClaimedGenerationHasSeenIt(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		src, send := route(r)
		var lag enginetest.Gate
		quick := r.synced(src, send, cache.SchemaVersion(2))
		slow := r.synced(lagging{src, &lag}, send, cache.SchemaVersion(1))
		w := slow.watch(slow.view, query.All())
		lag.Shut()

		id := quick.mutate(addToBin.With(bin{"a", 1}))
		slow.shows("a=1")
		quick.confirmed(id)
		quick.lists("accepted")
		quick.shows("a=1")
		slow.shows("a=1")
		slow.hasConfirmed("a=0")
		slow.unconfirmed(id)

		// A generation that is made now has the change from its first load.
		third := r.synced(src, send, cache.SchemaVersion(3))
		third.confirmed(id)
		third.shows("a=1")

		lag.Open(nil)
		slow.confirmed(id)
		slow.hasConfirmed("a=1")
		slow.lists("")
		w.saw("a=0", "a=1")
		r.Same("attempts", len(r.tried()), 1)
	})
}

func TestOutboxEntryGoesWhenTheGenerationThatLagsIsLetGo(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	var lag enginetest.Gate
	quick := r.synced(r.pusher(5), cache.SchemaVersion(2))
	slow := r.synced(lagging{r.pusher(5), &lag}, cache.SchemaVersion(1))
	lag.Shut()
	quick.confirmed(quick.mutate(insertBin("a", 1)))
	quick.lists("accepted")
	slow.quit()
	r.Elapse("the entry to go", time.Second, func() bool { return quick.states() == "" })
}

// lagging is a source whose pulls pass a gate before they return.
type lagging struct {
	source.Source
	gate *enginetest.Gate
}

type laggingConn struct {
	source.Conn
	source.Pusher
	of lagging
}

func (l lagging) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := l.Source.Open(ctx, env)
	pusher, _ := conn.(source.Pusher)
	return laggingConn{conn, pusher, l}, err
}

func (c laggingConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	result, err := c.Conn.Pull(ctx, req, w)
	return result, errors.Join(err, c.of.gate.Pass(ctx))
}

func TestOutboxOutlivesTheGenerationThatMadeIt(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	r.push.Shut()
	old := r.synced(r.pusher(5), cache.Lifetime(time.Minute))
	id, made := old.mutate(insertBin("a", 1)), old.status().PhysicalID
	old.kill()
	a := r.synced(r.pusher(5), cache.SchemaVersion(1))
	r.Clock.Add(25 * time.Hour)
	r.OK(a.DB.Reclaim(r.Ctx))
	info, err := a.DB.Inspect(r.Ctx)
	r.OK(err)
	if len(info.Generations) != 1 || info.Generations[0].PhysicalID == made {
		t.Fatalf("the old generation was not reclaimed: %+v", info.Generations)
	}
	r.Same("pending, as inspected", info.Outboxes[0].Pending, 1)
	a.shows("a=1")
	r.push.Open(nil)
	r.Elapse("confirmation", time.Second, func() bool { return a.states() == "" })
	a.confirmed(id)
	r.serverHas("a=1")
}
