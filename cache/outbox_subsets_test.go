package cache_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestARebaseLoadsTheRowsThatItsMutatorNowReads(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"pointer", 1}, bin{"1", 10}, bin{"2", 20}, bin{"3", 30})
	follow := mutate.Define("follow", func(ctx context.Context, tx mutate.Tx, _ int) error {
		var pointer, target bin
		if err := tx.Get(ctx, "", "pointer", &pointer); err != nil {
			return err
		}
		return errors.Join(tx.Get(ctx, "", fmt.Sprint(pointer.N), &target), tx.Put(ctx, "", "copy", bin{"copy", target.N}))
	})
	var loads enginetest.Gate
	src := enginetest.Source{Server: &r.stream, Info: source.Info{Mode: source.OnDemand}, Before: func(ctx context.Context, c enginetest.Call) error {
		if c.Subset == nil {
			return nil
		}
		return loads.Pass(ctx)
	}}
	r.push.Shut()
	a := r.synced(src, r.api(txidReceipt))
	a.mutate(mutate.Delete("", "the one that is sent"))
	a.mutate(follow.With(0))
	shows := func(pointer, want int) {
		r.set(bin{"pointer", pointer})
		a.fresh()
		row, err := a.view.Get(r.Ctx, "copy")
		r.OK(err)
		r.Same("the copy", row.N, want)
	}
	shows(2, 20)
	loads.Open(source.Permanent(errDepotDown))
	shows(3, 20) // its mutator cannot run, and reads go on
	loads.Open(nil)
	shows(3, 30)
}

// addUp sets one row to the sum of those that some rows point at. Its argument has the row's key, and how many.
var addUp = mutate.Define("add up", func(ctx context.Context, tx mutate.Tx, args bin) error {
	sum := bin{ID: args.ID}
	for i := range args.N {
		var pointer, target bin
		if err := tx.Get(ctx, "", fmt.Sprint(args.ID, i), &pointer); err != nil {
			return err
		}
		if err := tx.Get(ctx, "", fmt.Sprint(pointer.N), &target); err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		sum.N += target.N
	}
	return tx.Put(ctx, "", sum.ID, sum)
})

// onDemand starts an app whose mutations stay pending, and whose source keeps few idle subsets.
func (r *outboxRig) onDemand(before func(context.Context, enginetest.Call) error) *outboxApp {
	r.push.Shut()
	a := r.synced(enginetest.Source{Server: &r.stream, Info: source.Info{Mode: source.OnDemand, IdleSubsets: 4}, Before: before}, r.api(txidReceipt))
	a.mutate(mutate.Delete("", "the one that is sent"))
	return a
}

func (a *outboxApp) has(key string, want int) {
	a.Helper()
	row, err := a.view.Get(a.Ctx, key)
	a.OK(err)
	a.Same("the row "+key, row.N, want)
}

func TestAnEvictionHidesNoChangeFromAPendingMutator(t *testing.T) {
	for name, before := range map[string][]bin{"a row": {{"x0", 1}, {"1", 10}}, "no row": {{"x0", 1}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newOutboxRig(t, before...)
			a := r.onDemand(nil)
			a.mutate(addUp.With(bin{"x", 1}))
			for i := range 20 {
				r.Clock.Add(time.Millisecond) // the oldest subsets go first
				_, err := a.view.Get(r.Ctx, fmt.Sprint("other ", i))
				r.Is(err, cache.ErrNotFound)
			}
			r.set(bin{"1", 50})
			a.fresh()
			a.has("x", 50)
		})
	}
}

func TestAResetHidesNoChangeFromAPendingMutator(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"x0", 1})
	a := r.onDemand(nil)
	a.mutate(mutate.Define("peek", func(ctx context.Context, tx mutate.Tx, _ int) error {
		var row bin
		if err := tx.Get(ctx, "", "1", &row); err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		return tx.Put(ctx, "", "x", bin{"x", row.N})
	}).With(0))
	r.OK(a.run.Resync(r.Ctx))
	r.set(bin{"1", 50})
	a.fresh()
	a.has("x", 50)
}

func TestAMutatorMayReadMoreSubsetsThanAreKeptIdle(t *testing.T) {
	t.Parallel()
	var bins []bin
	for i := range 10 {
		bins = append(bins, bin{fmt.Sprint("x", i), i}, bin{fmt.Sprint(i), 1})
	}
	r := newOutboxRig(t, bins...)
	a := r.onDemand(nil)
	a.mutate(addUp.With(bin{"x", 10}))
	a.has("x", 10)
	r.set(bin{"0", 100})
	a.fresh()
	a.has("x", 109)
}

func TestASubsetThatCannotBeLoadedHoldsUpOnlyItsOwnMutator(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"x0", 1}, bin{"y0", 1}, bin{"1", 10}, bin{"403", 20}, bin{"7", 70})
	a := r.onDemand(func(_ context.Context, c enginetest.Call) error {
		if loadsKey(c, "403") {
			return source.Permanent(errDepotDown)
		}
		return nil
	})
	a.mutate(addUp.With(bin{"x", 1}))
	a.mutate(addUp.With(bin{"y", 1}))
	r.set(bin{"x0", 403}, bin{"y0", 7})
	a.fresh()
	a.has("x", 10)
	a.has("y", 70)
}

func loadsKey(c enginetest.Call, key string) bool {
	return c.Subset != nil && c.Subset.Filter.Values[0].String() == query.ByKey(key).Filter.Values[0].String()
}

func TestAMutatorThatRetriesARefusedReadFails(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	a := r.onDemand(func(_ context.Context, c enginetest.Call) error {
		if loadsKey(c, "403") {
			return source.Permanent(errDepotDown)
		}
		return nil
	})
	_, err := a.run.Mutate(r.Ctx, mutate.Define("insist", func(ctx context.Context, tx mutate.Tx, _ int) error {
		return errors.Join(tx.Get(ctx, "", "403", new(bin)), tx.Get(ctx, "", "403", new(bin)))
	}).With(0))
	r.Is(err, cache.ErrNotReady)
}

func TestReadsWaitOutASlowLoadForAMutator(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"x0", 1}, bin{"1", 10}, bin{"7", 70})
	var slow enginetest.Gate
	slow.Shut()
	a := r.onDemand(func(ctx context.Context, c enginetest.Call) error {
		if loadsKey(c, "7") {
			return slow.Pass(ctx)
		}
		return nil
	})
	a.mutate(addUp.With(bin{"x", 1}))
	r.set(bin{"x0", 7})
	r.UntilHeld(&slow)
	r.Clock.Add(11 * time.Second)
	brief, cancel := context.WithTimeout(r.Ctx, 200*time.Millisecond) // a right read never ends sooner
	defer cancel()
	if row, err := a.view.Get(brief, "x"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("law AtomicRebase violated: the read gave %v, %v", row, err)
	}
	slow.Open(nil)
	a.has("x", 70)
}

func TestAConfirmedWriteStaysInPolledSubsetsThatNobodyReads(t *testing.T) {
	for want, write := range map[string]mutate.Call{"a=7 b=9": insertBin("a", 7), "": mutate.Delete("", "b")} {
		r := newOutboxRig(t, bin{"b", 9})
		a := r.synced(r.streamed(refetchedCards), r.api(noReceipt))
		high := query.Gte("n", 5)
		r.Same("the subset", a.find(a.view, high), "b=9")
		r.Idle()
		a.confirmed(a.mutate(write))
		r.pull.Open(errDepotDown)
		r.Same("the subset, offline after the write", a.find(a.view, high), want)
	}
}
