package cache_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// eachPusher runs a test on a protocol that knows groups of clients, and on one that does not.
func eachPusher(t *testing.T, test func(r *outboxRig, src enginetest.Source)) {
	t.Parallel()
	for name, src := range map[string]func(*depot, int) enginetest.Source{"one client": (*depot).pusher, "groups": (*depot).groupPusher} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newOutboxRig(t, bin{"a", 0})
			test(r, src(r.depot, 2))
		})
	}
}

// copied returns a rig on a copy of the file as it is now, with the same depot and clock.
func (r *outboxRig) copied() *outboxRig {
	other := *r.Rig
	other.Path = enginetest.Path(r)
	_, err := r.Raw(r.Path).ExecContext(r.Ctx, `VACUUM INTO ?`, other.Path)
	r.OK(err)
	return &outboxRig{&other, r.depot}
}

func TestCopiesOfAFileEachHaveTheirLaterWritesApplied(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		a := r.synced(src, cache.MaxAge(time.Hour))
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		copied := r.copied() // while the original is open, and goes on counting
		a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
		b := copied.start(src, cache.MaxAge(time.Hour))
		b.confirmed(b.mutate(addToBin.With(bin{"a", 100})))
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1000})))
		var total int
		r.locked(func() { total = r.bins["a"] })
		if total != 1111 {
			r.Fatalf("law NoFalseConfirm violated: the confirmed additions come to 1111, and the server has %d", total)
		}
	})
}

func TestCopiesOfAFileApplyWhatTheyShareOnce(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		r.push.Shut()
		a := r.synced(src)
		first, refused := a.mutate(addToBin.With(bin{"a", 1})), a.mutate(addToBin.With(bin{"a", -5}))
		last := a.mutate(addToBin.With(bin{"a", 10}))
		a.quit()
		copied := r.copied()
		r.push.Open(nil)
		a = r.start(src)
		a.confirmed(a.mutate(addToBin.With(bin{"a", 100})))

		b := copied.start(src)
		b.confirmed(b.mutate(addToBin.With(bin{"a", 1000})))
		b.confirmed(first)
		b.confirmed(last)
		r.Same("the reason", b.refusal(refused).Reason, "out of stock")
		r.serverHas("a=1111")
		b.shows("a=1111")
	})
}

// Renumbering behind a discard would give the copy's next mutation a number that the original has used.
func TestCopiesOfAFormat1FileApplyNothingTwice(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		r.enqueueOffline([]mutate.Call{setBin("a", 1), insertBin("b", 1), insertBin("c", 1)})
		// Format 1 numbered them under the outbox's own name, and the other copy has sent the first.
		var name string
		raw := r.Raw(r.Path)
		r.OK(raw.QueryRowContext(r.Ctx, `SELECT name FROM outboxes`).Scan(&name))
		_, err := raw.ExecContext(r.Ctx, `UPDATE mutations SET client = ?, attempted = 0, proof = ''; UPDATE outboxes SET sending = ''`, name)
		r.OK(err)
		r.locked(func() { r.last[name], r.bins["a"] = 1, 1 })
		r.start(src).awaitStates("doubtful doubtful doubtful")
		r.serverHas("a=1")
	})
}

func TestADiscardInOneCopyLosesNoOtherWrite(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		r.push.Shut()
		a := r.synced(src)
		a.mutate(addToBin.With(bin{"a", 1}))
		r.UntilHeld(&r.push)
		discarded := a.mutate(addToBin.With(bin{"a", 10}))
		shared := a.mutate(addToBin.With(bin{"a", 100}))
		copied := r.copied()
		r.OK(a.DB.Discard(r.Ctx, discarded))
		own := a.mutate(addToBin.With(bin{"a", 1000}))
		r.push.Open(nil)
		a.confirmed(own)

		copied.start(src).confirmed(shared)
		r.serverHas("a=1101")
	})
}

// SQLite's backup API can restore a file under a process that has it open.
func TestAnOpenFileThatGoesBackReusesNoNumber(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		a := r.synced(src)
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		r.Tamper(r.Path, `UPDATE clients SET number = 0`)
		a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
		r.serverHas("a=11")
	})
}

// cloneWrites has the server take n mutations from a clone of the process, under its last client.
func (r *outboxRig) cloneWrites(n int64) {
	attempts := r.tried()
	r.locked(func() { r.last[attempts[len(attempts)-1].Client] += n })
}

func TestACloneThatWakesFromAPauseIsANewClient(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		a := r.synced(src)
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		r.pull.Shut() // so that it cannot hear of the other clone first
		r.cloneWrites(1)
		r.Clock.Jump(time.Minute)
		id := a.mutate(addToBin.With(bin{"a", 10}))
		r.pull.Open(nil)
		a.confirmed(id)
		r.serverHas("a=11")
	})
}

func TestACloneThatHearsOfAnotherIsANewClient(t *testing.T) {
	eachPusher(t, func(r *outboxRig, src enginetest.Source) {
		a := r.synced(src)
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		r.cloneWrites(1)
		a.fresh()
		a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
		r.serverHas("a=11")

		r.pull.Shut()
		r.cloneWrites(2)
		skipped := a.mutate(addToBin.With(bin{"a", 100}))
		r.pull.Open(nil)
		r.Same("the skipped one is doubtful", a.refusal(skipped).Doubtful, true)
		a.shows("a=11")
		a.confirmed(sure(a.DB.Resend(r.Ctx, skipped))(r))
		r.serverHas("a=111")
	})
}

func TestAMutationThatTheServerHasSkippedIsNotConfirmedByALaterOne(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	src := r.groupPusher(5)
	a, b := r.synced(src), r.synced(src)
	skipped, later := a.mutate(addToBin.With(bin{"a", 1})), b.mutate(addToBin.With(bin{"a", 10}))
	var client string
	r.OK(r.Raw(r.Path).QueryRowContext(r.Ctx, `SELECT client FROM mutations WHERE id = ?`, later).Scan(&client))
	r.locked(func() { r.last[client], r.bins["a"] = 1, 10 })
	a.fresh()
	if a.states() != "pending accepted" {
		t.Fatalf("law NoFalseConfirm violated: the outbox is [%s]", a.states())
	}
	if got := a.find(a.view, query.All()); got != "a=11" {
		t.Fatalf("law AtomicRebase violated: a read shows %s, where the skipped one makes a=11 of rows that hold the later one", got)
	}
	r.locked(func() { r.bins["a"] = 100 })
	if a.fresh(); a.find(a.view, query.All()) != "a=101" {
		t.Fatalf("law AtomicRebase violated: a read shows %s, and the confirmed row is a=100", a.find(a.view, query.All()))
	}
	r.push.Open(nil)
	a.confirmed(skipped)
	r.Elapse("the later one", 10*time.Second, func() bool { return a.states() == "" })
	r.serverHas("a=101")
}

func TestARefusalThatTheServerHasForgottenIsNoConfirmation(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.reply.Shut()
	src := r.groupPusher(5)
	answer := src.Answer
	src.Answer = func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
		result, err := answer(ctx, req, w)
		result.Refused, result.Unexplained = nil, result.Clients
		return result, err
	}
	a := r.synced(src)
	id := a.mutate(addToBin.With(bin{"a", -1}))
	r.UntilHeld(&r.reply)
	a.fresh()
	r.Same("it is doubtful", a.refusal(id).Doubtful, true)
}

func TestATransactionIDFromBeforeTheWriteProvesNothing(t *testing.T) {
	t.Parallel()
	// A restored server gives a new write an ID that the copy has had, in its log or in a snapshot.
	for name, earlier := range map[string]source.Result{
		"in the log":    {Transactions: []uint64{105}},
		"in a snapshot": {Horizon: &source.Horizon{Min: 200, Max: 200}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			var next atomic.Pointer[source.Result]
			next.Store(&earlier)
			src := r.pusher(0)
			src.Answer = func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
				result, err := r.list(ctx, req, w)
				if told := next.Swap(nil); told != nil {
					result.Transactions, result.Horizon = told.Transactions, told.Horizon
				}
				return result, err
			}
			a := r.synced(src, cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
				return source.Receipt{Transaction: 105}, nil
			}))
			id := a.mutate(setBin("a", 1))
			r.Until("the answer", func() bool { return a.states() != "pending" })
			if a.fresh(); a.states() != "accepted" {
				t.Fatal("law NoFalseConfirm violated: a transaction from before the write has confirmed it")
			}
			next.Store(&earlier)
			a.fresh()
			a.confirmed(id)

			r.OK(a.run.Resync(r.Ctx))
			ended, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
			defer cancel()
			r.Is(a.run.WaitTransaction(ended, 105), context.DeadlineExceeded)
		})
	}
}
