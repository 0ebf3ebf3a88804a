package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// reach takes items until one prints as want.
func reach[T any](l liveLoop[T], text func(T) string, want string) {
	l.t.Helper()
	for text(l.next()) != want {
		l.t.Logf("not yet %q", want)
	}
}

func statusText(s cache.Status) string { return fmt.Sprint(s.State, " ", s.Rows, " ", s.Err) }

func listText(all []cache.Mutation) (text string) {
	for _, m := range all {
		text += fmt.Sprint(m.State, m.Rows)
	}
	return text
}

type watchKey struct{}

// counting returns a context, and a hook that counts the statements of a kind that run under it.
func counting(ctx context.Context, kind func(sqltap.Statement) bool) (context.Context, sqltap.Hook, *atomic.Int64) {
	var n atomic.Int64
	return context.WithValue(ctx, watchKey{}, true), func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if ctx.Value(watchKey{}) != nil && kind(s) {
			n.Add(1)
		}
		return run()
	}, &n
}

func TestWatchStatusFollowsAnotherProcess(t *testing.T) {
	r := newRig(t)
	statuses := pullLoop(t, sure(r.Open().Follow(r.Ctx, "todos"))(t).WatchStatus(r.Ctx))
	r.Same("the first", statusText(statuses.next()), "loading 0 <nil>")
	c := r.load(r.claim(), keyed("a")...)
	reach(statuses, statusText, "live 1 <nil>")
	r.OK(c.Fail(r.Ctx, errors.New("down")))
	reach(statuses, statusText, "offline 1 down")
	r.commit(c, keyed("b")...)
	reach(statuses, statusText, "live 2 <nil>")
}

func TestWatchStatusWorksOnlyWhenAskedAndSomethingHasHappened(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim())
	var counts atomic.Int64
	ctx, hook, statements := counting(r.Ctx, func(s sqltap.Statement) bool {
		if s.ReadsColumn("table_sets", "size") {
			counts.Add(1)
		}
		return true
	})
	run := sure(r.Open(cache.Connector(sqltap.Connector(hook))).Follow(r.Ctx, "todos"))(t)
	statuses := pullLoop(t, run.WatchStatus(ctx))
	statuses.next()
	for i := range 20 {
		r.commit(c, keyed(fmt.Sprint(i))...)
	}
	r.Same("the status after a burst", statusText(statuses.next()), "live 20 <nil>")
	r.Same("counts of the rows", counts.Load(), 2)

	next := make(chan cache.Status, 1)
	go func() { next <- statuses.next() }()
	r.OK(c.Fail(r.Ctx, errors.New("down")))
	r.Same("the status", statusText(<-next), "offline 20 down")
	go func() { next <- statuses.next() }()
	r.OK(c.Fail(r.Ctx, errors.New("down"))) // this rings, and changes nothing
	pass := func() {
		for range 3 {
			r.Clock.Add(time.Second)
			r.Idle()
		}
	}
	pass()
	before := statements.Load()
	pass()
	r.Same("statements while nothing happens", statements.Load()-before, 0)
	r.Same("counts of the rows", counts.Load(), 2)
	r.commit(c)
	r.Same("the next different status", statusText(<-next), "live 20 <nil>")
}

func TestWatchStatusTellsOfTroubleWithTheFile(t *testing.T) {
	var broken atomic.Bool
	r := newRig(t, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if broken.Load() && s.Updates("claims", "expiry") {
			return errPlanted
		}
		return run()
	})))
	r.store("todos", keyed("a"))
	statuses := eagerLoop(r, sure(r.DB.Follow(r.Ctx, "todos"))(t).WatchStatus)
	statuses.next()
	r.Idle()
	broken.Store(true)
	r.Clock.Add(2 * time.Minute)
	r.Is(statuses.next().Err, errPlanted)
	r.Idle()
	broken.Store(false)
	r.Clock.Add(time.Second) // a renewal rings no bell
	r.OK(statuses.next().Err)
}

func TestWatchStatusTellsWhenAPauseIsOver(t *testing.T) {
	r := newRig(t)
	limited := enginetest.Source{Answer: func(context.Context, source.Request, source.Writer) (source.Result, error) {
		return source.Result{}, &source.HTTPError{Status: 429, RetryAfter: time.Minute}
	}}
	leader := sure(r.DB.Sync(r.Ctx, "todos", limited))(t)
	paused := func(s cache.Status) string { return fmt.Sprint(!s.RetryAt.IsZero()) }
	reach(pullLoop(t, leader.WatchStatus(r.Ctx)), paused, "true")
	r.OK(leader.Close())
	statuses := eagerLoop(r, sure(r.DB.Follow(r.Ctx, "todos"))(t).WatchStatus)
	r.Same("paused", paused(statuses.next()), true)
	r.Clock.Add(time.Minute - time.Second)
	r.Idle()
	r.Clock.Add(time.Second)
	r.Same("paused", paused(statuses.next()), false)
}

func lastError[T any](items iter.Seq2[T, error], end func()) (last error) {
	for _, last = range items {
		if end != nil {
			end()
			end = nil
		}
	}
	return last
}

func TestWatchesOfARunEndWithWhatEndedThem(t *testing.T) {
	for want, end := range map[error]func(*rig, *cache.Run, context.CancelFunc){
		context.Canceled: func(_ *rig, _ *cache.Run, cancel context.CancelFunc) { cancel() },
		cache.ErrClosed:  func(r *rig, run *cache.Run, _ context.CancelFunc) { r.OK(run.Close()) },
		cache.ErrRevoked: func(r *rig, _ *cache.Run, _ context.CancelFunc) { r.OK(r.DB.Drop(r.Ctx, "todos")) },
	} {
		r := newRig(t)
		r.store("todos", nil)
		run := sure(r.DB.Follow(r.Ctx, "todos"))(t)
		ctx, cancel := context.WithCancel(r.Ctx)
		r.Is(lastError(run.WatchMutations(ctx), func() {
			r.Is(lastError(run.WatchStatus(ctx), func() { end(r, run, cancel) }), want)
		}), want)
		cancel()
	}
}

func TestWatchMutationsFollowsAnotherProcess(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 1})
	r.push.Shut()
	a, b := r.synced(r.pusher(1)), r.synced(r.pusher(1))
	lists, statuses := pullLoop(t, b.run.WatchMutations(r.Ctx)), pullLoop(t, b.run.WatchStatus(r.Ctx))
	counts := func(s cache.Status) string { return fmt.Sprint(s.Unconfirmed, s.Undecided) }
	r.Same("the first list", lists.next(), "[]")

	refused := a.mutate(addToBin.With(bin{"a", -5}))
	a.mutate(insertBin("b", 1))
	r.Same("the list after a burst", lists.next(), b.mutations())
	reach(statuses, counts, "2 0")
	r.push.Open(nil)
	reach(lists, listText, "refused[{ a}]")
	reach(statuses, counts, "0 1")
	r.OK(a.DB.Discard(r.Ctx, refused))
	r.Same("the list after a discard", lists.next(), "[]")
	reach(statuses, counts, "0 0")
}

// fillLowest adds to bin a while that holds less than 10, and otherwise to bin b.
var fillLowest = mutate.Define("fill", func(ctx context.Context, tx mutate.Tx, n int) error {
	var row bin
	if err := tx.Get(ctx, "", "a", &row); err != nil {
		return err
	}
	if row.N >= 10 {
		return tx.Patch(ctx, "", "b", map[string]int{"n": n})
	}
	return tx.Patch(ctx, "", "a", map[string]int{"n": row.N + n})
})

func TestWatchMutationsListsAgainOnlyWhenTheListMayDiffer(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 0})
	r.push.Shut()
	a := r.synced(r.pusher(1))
	a.mutate(fillLowest.With(100))
	ctx, hook, listings := counting(r.Ctx, func(s sqltap.Statement) bool { return s.ReadsColumn("mutations", "args") })
	a.tap(hook)
	lists := pullLoop(t, a.run.WatchMutations(ctx))
	r.Same("the first list", listText(lists.next()), "pending[{ a}]")

	next := make(chan string, 1)
	go func() { next <- listText(lists.next()) }()
	for n := 2; n < 6; n++ {
		r.set(bin{"a", n})
		a.fresh()
		a.awaitRows(fmt.Sprintf("a=%d b=0", n+100))
		r.Idle()
	}
	r.Same("listings after commits and rebases that leave the list as it is", listings.Load(), 1)
	r.set(bin{"a", 10})
	a.fresh()
	r.Same("the list once the mutation writes another row", <-next, "pending[{ b}]")
}
