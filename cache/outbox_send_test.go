package cache_test

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

func (r *outboxRig) batchNumbers() string {
	var numbers [][]int64
	r.locked(func() {
		for _, batch := range r.batches {
			var of []int64
			for _, m := range batch {
				of = append(of, m.Number)
			}
			numbers = append(numbers, of)
		}
	})
	return fmt.Sprint(numbers)
}

// enqueueOffline leaves mutations in the file, of which the first may have been attempted.
func (r *outboxRig) enqueueOffline(calls []mutate.Call, options ...cache.Option) (last int64) {
	r.Helper()
	r.push.Shut()
	a := r.synced(r.pusher(1), options...)
	for _, call := range calls {
		last = a.mutate(call)
	}
	a.quit()
	r.push.Open(nil)
	return last
}

// A server keeps only so many reasons, and a refusal without one passes for a confirmation.
func TestOutboxPushesNoFurtherAheadThanRefusalsAreKept(t *testing.T) {
	if racetest.Short() {
		t.Skip("it syncs a thousand mutations to disk")
	}
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var calls []mutate.Call
	for n := range wire.Refusals + 1 {
		calls = append(calls, insertBin(fmt.Sprint(n), n))
	}
	last := r.enqueueOffline(calls)
	r.NextRound()
	r.pull.Shut()
	a := r.start(r.pusher(600))
	var batches [][]source.Mutation
	r.Until("two pushes", func() bool {
		r.locked(func() { batches = r.batches })
		return len(batches) >= 2
	})
	r.Same("mutations pushed before a pull", len(batches[0])+len(batches[1]), wire.Refusals)
	r.pull.Open(nil)
	a.confirmed(last)
}

func TestOutboxIsPushedInOrderInBatches(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var calls []mutate.Call
	for n := range 7 {
		calls = append(calls, setBin("a", n+1))
	}
	last := r.enqueueOffline(calls)
	a := r.start(r.pusher(3))
	a.confirmed(last)
	r.Same("the batches", r.batchNumbers(), "[[1 2 3] [4 5 6] [7]]")
	a.hasConfirmed("a=7")
	a.lists("")
}

func TestOutboxBatchHasOneSchemaVersionAndBoundedBytes(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	large := mutate.Update("", "a", map[string]any{"n": 1, "pad": strings.Repeat("x", 1200<<10)})
	r.enqueueOffline([]mutate.Call{setBin("a", 1), large, setBin("a", 2)})
	last := r.enqueueOffline([]mutate.Call{setBin("a", 3), setBin("a", 4)}, cache.SchemaVersion(1))
	r.start(r.groupPusher(10), cache.SchemaVersion(1)).confirmed(last)
	r.Same("the batches", r.batchNumbers(), "[[1] [2] [3] [1 2]]")
}

func TestOutboxIsNotBlockedByAPushThatIsTooLarge(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	padded := func(n, size int) mutate.Call {
		return mutate.Update("", "a", map[string]any{"n": n, "pad": strings.Repeat("x", size)})
	}
	r.mostArgs = 1000
	last := r.enqueueOffline([]mutate.Call{padded(1, 600), padded(2, 600), padded(3, 2000), addToBin.With(bin{"a", 10})})
	a := r.start(r.pusher(10))
	a.confirmed(last)
	a.shows("a=12")
	a.lists("refused")
	if reason := a.refusal(last - 1).Reason; !strings.Contains(reason, "413") {
		t.Errorf("the reason is %q", reason)
	}
	r.Same("why sending fails", a.status().SendErr, nil)
}

func TestOutboxBacksOffAndSaysWhy(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	var mu sync.Mutex
	var times []time.Time
	a := r.synced(r.pusher(0), cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		mu.Lock()
		defer mu.Unlock()
		switch times = append(times, r.Clock.Now()); len(times) {
		case 4:
			return source.Receipt{}, &source.HTTPError{Status: http.StatusUnauthorized, Message: "attempt 4", RetryAfter: 8 * time.Second}
		case 5:
			return source.Receipt{}, nil
		}
		return source.Receipt{}, fmt.Errorf("%w: attempt %d", errDepotDown, len(times))
	}))
	id := a.mutate(insertBin("a", 1))
	pauses := []time.Duration{125 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, 8 * time.Second}
	for i, least := range pauses {
		r.Until("a failure", func() bool { return strings.Contains(fmt.Sprint(a.status().SendErr), fmt.Sprint("attempt ", i+1)) })
		if i == 0 {
			r.Is(a.status().SendErr, errDepotDown)
		}
		r.Clock.Add(least - 1)
		a.unconfirmed(id)
		r.Clock.Add(1)
		r.Clock.Add(min(least, time.Second))
	}
	a.confirmed(id)
	r.Same("why sending fails", a.status().SendErr, nil)
	for i, least := range pauses {
		if pause := times[i+1].Sub(times[i]); pause < least {
			t.Errorf("pause %d was %v, want at least %v", i+1, pause, least)
		}
	}
}

func TestOutboxFailureEndsWhenAPullConfirmsTheLostPush(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.reply.Open(errDepotDown)
	a := r.synced(r.pusher(5))
	id := a.mutate(addToBin.With(bin{"a", 1}))
	r.Until("a failure", func() bool { return a.status().SendErr != nil })
	a.fresh()
	a.confirmed(id)
	a.shows("a=1")
	r.Same("why sending fails", a.status().SendErr, nil)
}

func TestOutboxAttemptsCarryOneKeyAndHaveOneEffect(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.reply.Shut()
	leader := r.synced(r.pusher(0), r.api(noReceipt))
	follower := r.synced(r.pusher(0), r.api(noReceipt))
	id := follower.mutate(addToBin.With(bin{"a", 1}))
	r.UntilHeld(&r.reply)
	r.Same("attempts while the leader's is out", len(r.tried()), 1)

	leader.kill()
	r.reply.Open(nil)
	r.Elapse("a takeover", 250*time.Millisecond, func() bool { return len(r.tried()) > 1 })
	follower.confirmed(id)
	r.serverHas("a=1")
	follower.shows("a=1")
	if attempts := r.tried(); attempts[0].Key == "" || !reflect.DeepEqual(attempts[0], attempts[1]) {
		t.Errorf("the attempts differ: %+v", attempts)
	}
}

func TestOutboxSendsTheSameBytesAfterARestart(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	note := mutate.Define("note", func(context.Context, mutate.Tx, map[string]any) error { return nil })
	r.push.Shut()
	a := r.synced(r.pusher(1))
	a.mutate(note.With(map[string]any{"big": uint64(1<<63 + 1), "text": "\x00'é\u2028", "none": nil}))
	r.UntilHeld(&r.push)
	a.kill()
	r.start(r.pusher(1))
	r.UntilHeld(&r.push)
	attempts := r.tried()
	r.Same("the arguments", string(attempts[1].Args), `{"big":9223372036854775809,"none":null,"text":"\u0000'é\u2028"}`)
	if !reflect.DeepEqual(attempts[0], attempts[1]) {
		t.Errorf("the attempts differ: %+v", attempts)
	}
}

func TestOutboxNumbersHaveNoGapAcrossProcesses(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.reply.Shut()
	apps := []*outboxApp{r.synced(r.pusher(4)), r.synced(r.pusher(4))}
	apps[0].mutate(addToBin.With(bin{"a", 1}))
	r.UntilHeld(&r.reply)
	var writing sync.WaitGroup
	for i := range 4 {
		writing.Go(func() {
			for range 5 {
				if _, err := apps[i%2].run.Mutate(r.Ctx, addToBin.With(bin{"a", 1})); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	apps[1].awaitRows("a=21")
	r.reply.Open(nil)
	apps[1].awaitStates("")
	last := map[string]int64{}
	for _, m := range r.tried() {
		last[m.Client]++
		r.Same("the number", m.Number, last[m.Client])
	}
	r.Same("the clients", len(last), 2)
	r.serverHas("a=21")
	apps[0].shows("a=21")
}

func TestOutboxFollowerSendsForALeaderThatCannot(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	leader := r.synced(r.pusher(0))
	_, err := leader.run.Mutate(r.Ctx, insertBin("a", 1))
	r.Is(err, cache.ErrNoSender)

	follower := r.synced(r.pusher(0), r.api(noReceipt), cache.Lease(time.Second))
	id := follower.mutate(insertBin("a", 1))
	leader.shows("a=1")
	r.push.Shut()
	r.Elapse("the follower to send", 50*time.Millisecond, func() bool { return len(r.tried()) > 0 })
	r.push.Open(nil)
	leader.confirmed(id)
	leader.hasConfirmed("a=1")
}

func TestOutboxLeaderLeavesAFollowersRequestAlone(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	var busy enginetest.Gate
	busy.Open(&source.HTTPError{Status: http.StatusServiceUnavailable, RetryAfter: 4 * time.Minute})
	leader := r.synced(r.pusher(0), cache.Lease(time.Minute), cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		return source.Receipt{}, busy.Pass(ctx)
	}))
	id := leader.mutate(insertBin("a", 1))
	r.Until("a failure", func() bool { return leader.status().SendErr != nil })

	// The follower's clock is ahead, so it finds the sender's lease lapsed. It cannot take the lead.
	r.push.Shut()
	ahead := outboxRig{enginetest.NewRig(t, r.Path), r.depot}
	follower := ahead.open()
	follower.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.Updates("positions", "leader_term") {
			return errDepotDown
		}
		return run()
	})
	_, err := follower.DB.Sync(r.Ctx, "bins", r.pusher(0), r.api(noReceipt), cache.Lease(5*time.Minute), cache.Lifetime(1000*time.Hour))
	r.OK(err)
	ahead.Elapse("the follower to step in", time.Minute, func() bool { return r.push.Held.Load() > 0 })

	r.Clock.Add(4 * time.Minute)
	leader.fresh()
	leader.unconfirmed(id)
	r.Same("the leader's attempts", busy.Arrived.Load(), int64(1))
	r.push.Open(nil)
	leader.confirmed(id)
}

func TestOutboxPushesAgainWhatNoPullConfirms(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.pusher(5))
	r.pull.Shut()
	id := a.mutate(addToBin.With(bin{"a", 1}))
	a.awaitStates("accepted")
	r.locked(func() { r.bins["a"] = 0; clear(r.last) }) // the server answered, and then lost it
	r.pull.Open(nil)
	a.fresh()
	a.unconfirmed(id)
	a.shows("a=1")

	r.Clock.Add(5 * time.Second)
	a.confirmed(id)
	a.hasConfirmed("a=1")
}

func TestOutboxSendsTheNextWithoutWaitingForAnEcho(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	a := r.synced(r.streamed(source.Info{}), r.api(txidReceipt))
	r.answer.Shut()
	a.mutate(insertBin("a", 1))
	a.mutate(insertBin("b", 2))
	last := a.mutate(insertBin("c", 3))
	a.awaitStates("accepted accepted accepted")
	r.serverHas("a=1 b=2 c=3")
	a.shows("a=1 b=2 c=3")
	a.hasConfirmed("")
	a.unconfirmed(last)
	r.Same("unconfirmed", a.status().Unconfirmed, 3)

	r.answer.Open(nil)
	a.confirmed(last)
	a.hasConfirmed("a=1 b=2 c=3")
	a.lists("")
	a.confirmed(last)
}

func TestOutboxIsNeverSentUnderAnotherScopeOrIdentity(t *testing.T) {
	t.Parallel()
	for name, other := range map[string]cache.Option{"scope": cache.Scope("bob"), "identity": cache.Identity("elsewhere")} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t)
			kept := r.enqueueOffline([]mutate.Call{insertBin("mine", 1)})
			a := r.synced(r.pusher(5), other)
			a.confirmed(a.mutate(insertBin("theirs", 2)))
			r.serverHas("theirs=2")
			a.shows("theirs=2")
			r.Is(a.run.WaitConfirmed(r.Ctx, kept), map[string]error{"scope": cache.ErrNoMutation, "identity": cache.ErrStranded}[name])
			a.lists("pending")
			r.Same("its source", a.mutations()[0].Identity, "depot")
			a.scope = cache.Scope("bob")
			a.lists("")

			r.start(r.pusher(5)).confirmed(kept)
			r.serverHas("mine=1 theirs=2")
		})
	}
}

func TestOutboxKeepsANewerVersionsMutationForASenderThatKnowsIt(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	id := r.enqueueOffline([]mutate.Call{insertBin("a", 1)}, cache.SchemaVersion(2))
	old := r.synced(r.pusher(5), cache.SchemaVersion(1))
	old.shows("a=1")
	old.unconfirmed(id)
	r.serverHas("")
	r.start(r.pusher(5), cache.SchemaVersion(2))
	old.confirmed(id)
}

func TestOutboxRefusesSendBesideASourceThatPushes(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	_, err := r.open().DB.Sync(r.Ctx, "bins", r.pusher(5), r.api(noReceipt))
	r.Is(err, cache.ErrInvalidOption)
}

// A countedSource knows how many of its connections are open.
type countedSource struct {
	enginetest.Source
	open *atomic.Int64
}

func (s countedSource) Open(context.Context, source.Env) (source.Conn, error) {
	s.open.Add(1)
	return s, nil
}

func (s countedSource) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	return s.Source.Push(ctx, batch)
}

func (s countedSource) Close() error {
	s.open.Add(-1)
	return nil
}

func TestClosingARunClosesEachConnectionThatItPulledOrPushedOn(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	src := countedSource{r.pusher(5), new(atomic.Int64)}
	leader, follower := r.synced(src), r.synced(src)
	for _, a := range []*outboxApp{follower, leader} {
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		r.Same("a connection is open", src.open.Load() > 0, true)
		r.OK(a.run.Close())
	}
	r.Same("the open connections", src.open.Load(), 0)
}
