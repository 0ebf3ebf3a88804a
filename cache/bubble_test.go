package cache_test

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

func TestTwoDBsInABubbleWakeEachOtherAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{enginetest.NewRig(t, enginetest.Path(t))}
		r.Ctx = t.Context()
		writer := sure(enginetest.Open(t, r.Path).Claim(r.Ctx, "todos", "test"))(t)
		r.load(writer, keyed("a")...)
		reader := sure(enginetest.Open(t, r.Path).Follow(r.Ctx, "todos"))(t)
		next, stop := iter.Pull2(cache.View[keyedRow](reader).Watch(r.Ctx, query.All()))
		defer stop()
		for i, key := range []string{"a", "b", "c"} {
			synctest.Wait()
			began := time.Now()
			r.commit(writer, keyed(key)...)
			rows, err, _ := next()
			r.OK(err)
			r.Same("rows", len(rows), i+1)
			// A wait for the write lock may take a few virtual milliseconds. The next poll is at least 500 away.
			r.Same("the other DB saw the commit before it polled", time.Since(began) < 250*time.Millisecond, true)
			time.Sleep(1500 * time.Millisecond)
		}
	})
}

// A paused process takes a new client. If an idle one did, each of its writes would leave a row on the server.
func TestAnIdleProcessStaysOneClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := poll.Func[keyedRow]{Name: "todos", Key: []string{"id"}, Rows: func(context.Context) ([]keyedRow, error) { return nil, nil }}
		numbers := make(chan int64)
		send := cache.Send(func(_ context.Context, m source.Mutation) (source.Receipt, error) {
			numbers <- m.Number
			return source.Receipt{}, nil
		})
		run := sure(enginetest.Open(t, enginetest.Path(t)).Sync(t.Context(), "todos", src, send))(t)
		for want := int64(1); want <= 2; want++ {
			sure(run.Mutate(t.Context(), mutate.Delete("", "a")))(t)
			if got := <-numbers; got != want {
				t.Fatalf("mutation %d has the number %d", want, got)
			}
			time.Sleep(time.Minute)
		}
	})
}

// Every statement takes virtual time, so a call that waited on a sync.Mutex would stop the clock for good.
func TestCallsThatWaitForEachOtherLetABubblesTimePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		defer slow.Store(false)
		db := enginetest.Open(t, enginetest.Path(t), cache.Connector(sqltap.Connector(func(_ context.Context, _ sqltap.Statement, run func() error) error {
			if slow.Load() {
				time.Sleep(time.Millisecond)
			}
			return run()
		})))
		ctx := t.Context()
		c := sure(db.Claim(ctx, "todos", "test"))(t)
		run := sure(db.Follow(ctx, "todos"))(t)
		slow.Store(true)
		for _, call := range []func() error{
			func() error { return errOnly(c.Lead(ctx)) },
			func() error { return c.Heartbeat(ctx) },
			func() error { return c.Rotate(ctx) },
			run.Close,
		} {
			errs := make([]error, 2)
			var both sync.WaitGroup
			for i := range errs {
				both.Go(func() { errs[i] = call() })
			}
			if both.Wait(); errs[0] != nil && errs[1] != nil {
				t.Fatal(errs)
			}
		}
	})
}
