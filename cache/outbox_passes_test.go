package cache_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A bulky mutation is a step of a rebase by itself.
type bulky struct {
	Place   int
	Ballast string
}

func bulkyAt(place int) bulky { return bulky{place, strings.Repeat("x", 600<<10)} }

// raising adds one to bin a. It calls between with the mutation's place, after it has read.
func raising(between func(ctx context.Context, place int) error) mutate.Definition[bulky] {
	return mutate.Define("raise", func(ctx context.Context, tx mutate.Tx, args bulky) error {
		var row bin
		if err := tx.Get(ctx, "", "a", &row); err != nil {
			return err
		}
		if err := between(ctx, args.Place); err != nil {
			return err
		}
		return tx.Patch(ctx, "", "a", map[string]int{"n": row.N + 1})
	})
}

// The slow process's second step rests on a first that a commit has outdated. It is stored after
// the quick process has done a whole rebase, when the file says that none is due.
func TestOutboxRebaseThatOutlastsAnotherLeavesNothingStale(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var quickPause, slowPause enginetest.Gate
	var slowFirsts, slowSeconds atomic.Int64
	var quick *outboxApp
	quickRaise := raising(func(ctx context.Context, _ int) error { return quickPause.Pass(ctx) })
	slowRaise := raising(func(ctx context.Context, place int) error {
		if place == 1 {
			slowFirsts.Add(1)
			return nil
		}
		if slowSeconds.Add(1) == 1 {
			r.set(bin{"a", 20})
			return quick.run.WaitFresh(ctx)
		}
		return slowPause.Pass(ctx)
	})
	r.push.Shut()
	quick = r.synced(r.pusher(1), cache.Mutators(quickRaise))
	quick.mutate(quickRaise.With(bulkyAt(1)))
	quick.mutate(quickRaise.With(bulkyAt(2)))
	r.synced(r.pusher(1), cache.Mutators(slowRaise))

	quickPause.Shut()
	slowPause.Shut()
	r.set(bin{"a", 10})
	quick.fresh()
	r.UntilHeld(&slowPause)
	quickPause.Open(nil)
	quick.awaitRows("a=22")

	slowPause.Open(nil)
	r.Until("the slow process to begin again", func() bool { return slowFirsts.Load() > 1 })
	quick.awaitRows("a=22")
}

// An on-demand run has only the window that each mutator asked for.
func TestOutboxRebasesEachFindOfAWindowOnDemand(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2})
	top := query.All().OrderByDesc("n").Limit(1)
	onTop := mutate.Define("onTop", func(ctx context.Context, tx mutate.Tx, id string) error {
		var found []bin
		if err := tx.Find(ctx, top, &found); err != nil {
			return err
		}
		return tx.Put(ctx, "", id, bin{id, found[0].N + 1})
	})
	r.push.Shut()
	a := r.start(enginetest.Source{Server: &r.stream, Info: source.Info{Mode: source.OnDemand}}, cache.Mutators(onTop), r.api(txidReceipt))
	confirmed := a.watch(a.view.Confirmed(), top)
	a.mutate(mutate.Delete("", "the one that is sent"))
	a.mutate(onTop.With("x"))
	a.mutate(onTop.With("y"))
	r.Same("the top", a.find(a.view, top), "y=4")

	r.set(bin{"c", 10})
	confirmed.reaches("c=10")
	r.Until("both to be above c", func() bool { return a.find(a.view, top) == "y=12" })
}
