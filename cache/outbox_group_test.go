package cache_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// A crowd is concurrent calls to Mutate, of which the first holds its transaction open until
// the others wait for it. Its tests are not parallel, since it looks at every goroutine.
type crowd struct {
	*outboxApp
	first   enginetest.Gate
	commit  enginetest.Gate
	commits atomic.Int64 // that stored a mutation, with synchronous=FULL
	pending atomic.Int64 // calls that have not returned
	calls   sync.WaitGroup
	results sync.Map
}

// newCrowd returns a crowd in which the statements that fails accepts, if it is set, fail.
func newCrowd(t *testing.T, fails func(sqltap.Statement) bool, bins ...bin) *crowd {
	r := newOutboxRig(t, bins...)
	r.push.Shut()
	c := &crowd{outboxApp: r.synced(r.pusher(1))}
	c.mutate(insertBin("0", 0))
	r.UntilHeld(&r.push)     // so the sender writes no more
	c.fresh()                // a write that is not durable, so that the next must ask to be
	var storing atomic.Int64 // the connection
	c.tap(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		switch {
		case s.Inserts("mutations"):
			storing.Store(s.Conn)
			_ = c.first.Pass(ctx) // it is opened with no error
		case s.Commits() && storing.CompareAndSwap(s.Conn, 0):
			if level, _ := s.Synchronous(ctx); level == 2 {
				c.commits.Add(1)
			}
			if err := c.commit.Pass(ctx); err != nil {
				return err
			}
		case fails != nil && fails(s):
			return errDepotDown
		}
		return run()
	})
	return c
}

func storesFails(s sqltap.Statement) bool {
	return s.Inserts("effects") && s.Binds("fails")
}

func (c *crowd) call(ctx context.Context, name string, call mutate.Call) {
	c.pending.Add(1)
	c.calls.Go(func() {
		defer c.pending.Add(-1)
		_, err := c.run.Mutate(ctx, call)
		c.results.Store(name, err)
	})
}

func (c *crowd) begin(ctx context.Context) {
	c.first.Shut()
	c.call(ctx, "first", insertBin("first", 1))
	c.UntilHeld(&c.first)
}

// awaitWaiting returns once n calls are blocked behind the open transaction.
func (c *crowd) awaitWaiting(n int) {
	c.Helper()
	c.Idle()
	c.Same("the calls that wait", c.pending.Load()-1, n) // less the first
}

func (c *crowd) result(name string) error {
	c.Until(name, func() bool { _, returned := c.results.Load(name); return returned })
	result, _ := c.results.Load(name)
	err, _ := result.(error)
	return err
}

func (c *crowd) finish() {
	c.first.Open(nil)
	c.calls.Wait()
}

func TestOutboxConcurrentMutationsShareCommits(t *testing.T) {
	for others, commits := range map[int]int64{20: 1, 70: 2} { // one takes in 64 at most
		var bins []bin
		for i := range others {
			bins = append(bins, bin{fmt.Sprint("k", i), 0})
		}
		c := newCrowd(t, nil, bins...)
		c.begin(c.Ctx)
		for _, b := range bins {
			c.call(c.Ctx, b.ID, addToBin.With(bin{b.ID, 5})) // each reads a row that no other writes
		}
		c.awaitWaiting(others)
		c.commit.Shut()
		c.first.Open(nil)
		c.UntilHeld(&c.commit)
		c.results.Range(func(name, _ any) bool {
			t.Errorf("law OutboxSurvives violated: %s returned ahead of its commit", name)
			return true
		})
		c.commit.Open(nil)
		c.calls.Wait()
		// Those that are left over each race for the next transaction, and may not all be in it.
		if got := c.commits.Load(); got < commits || got > max(1, int64(others+2-64)) {
			t.Errorf("%d mutations took %d durable commits", others+1, got)
		}
		c.Same("the rows that were added to", sure(c.view.Count(c.Ctx, query.Eq("n", 5)))(t), others)
	}
}

func TestOutboxConcurrentMutatorsOfOneRowLoseNothing(t *testing.T) {
	c := newCrowd(t, nil, bin{"a", 0})
	c.begin(c.Ctx)
	for i := range 5 {
		c.call(c.Ctx, fmt.Sprint(i), addToBin.With(bin{"a", 1}))
	}
	c.awaitWaiting(5)
	c.finish()
	c.shows("0=0 a=5 first=1")
}

func TestOutboxOneCallersTroubleSparesTheOthersInItsCommit(t *testing.T) {
	c := newCrowd(t, storesFails)
	opener, cancelOpener := context.WithCancel(c.Ctx)
	waiter, cancelWaiter := context.WithCancel(c.Ctx)
	c.begin(opener)
	c.call(c.Ctx, "a", insertBin("a", 1))
	c.call(c.Ctx, "fails", insertBin("fails", 1))
	c.call(waiter, "leaves", insertBin("leaves", 1))
	c.call(c.Ctx, "panics", mutate.Define("panics", func(context.Context, mutate.Tx, int) error { panic("a bug") }).With(0))
	c.call(c.Ctx, "b", insertBin("b", 1))
	c.awaitWaiting(4)
	cancelOpener()
	cancelWaiter()
	c.Is(c.result("leaves"), context.Canceled)
	c.Same("the panic is an error", c.result("panics") != nil, true)
	c.finish()
	c.Is(c.result("fails"), errDepotDown)
	for _, name := range []string{"first", "a", "b"} {
		c.OK(c.result(name))
	}
	c.Same("durable commits", c.commits.Load(), int64(1))
	c.shows("0=0 a=1 b=1 first=1")
	c.push.Open(nil)
	c.awaitStates("") // so the numbers have no gap
	c.serverHas("0=0 a=1 b=1 first=1")
}

func TestOutboxOthersGoAgainIfOneCallerLosesTheTransaction(t *testing.T) {
	c := newCrowd(t, func(s sqltap.Statement) bool { return storesFails(s) || s.RollsBackToSavepoint() })
	c.begin(c.Ctx)
	for i, key := range []string{"a", "fails", "b"} {
		c.call(c.Ctx, key, insertBin(key, 1))
		c.awaitWaiting(i + 1)
	}
	c.finish()
	c.Is(c.result("fails"), errDepotDown)
	c.shows("0=0 a=1 b=1 first=1")
	c.lists("pending pending pending pending")
}

func TestOutboxCommitThatFailsFailsEveryCallerInIt(t *testing.T) {
	c := newCrowd(t, nil)
	c.begin(c.Ctx)
	c.call(c.Ctx, "a", insertBin("a", 1))
	c.awaitWaiting(1)
	c.commit.Open(errDepotDown)
	c.finish()
	c.Is(c.result("first"), errDepotDown)
	c.Is(c.result("a"), errDepotDown)
	c.shows("0=0")
}

func TestOutboxRebasesALargeOutboxInSteps(t *testing.T) {
	if racetest.Short() {
		t.Skip("it syncs over a thousand mutations to disk")
	}
	t.Parallel()
	const pending = 1100
	var runs atomic.Int64
	add := mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
		runs.Add(1)
		return addToBin.Run(ctx, tx, fmt.Appendf(nil, `{"id":%q,"n":%d}`, args.ID, args.N))
	})
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	calls := []mutate.Call{insertBin("c", 1)}
	for i := range pending {
		calls = append(calls, add.With(bin{"ab"[i%2 : i%2+1], 1}))
	}
	r.enqueueOffline(append(calls, countBins.With(bin{ID: "count"})))
	r.NextRound()
	r.push.Shut()
	a := r.synced(r.pusher(1), cache.Mutators(add, countBins))
	var written, most atomic.Int64 // effects in one transaction
	a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.BeginsWrite() {
			written.Store(0)
		} else if s.Inserts("effects") {
			most.Store(max(most.Load(), written.Add(1)))
		}
		return run()
	})
	runs.Store(0)
	r.set(bin{"a", 1000}, bin{"b", 2000}, bin{"d", 0})
	a.fresh()
	a.awaitRows("a=1550 b=2550 c=1 count=4 d=0")
	r.Same("runs of the mutator", runs.Load(), int64(pending))
	r.Same("the most effects in one transaction", most.Load(), int64(256))
	r.set(bin{"a", 9})
	a.fresh()
	a.shows("a=559 b=2550 c=1 count=4 d=0")
	r.Same("runs of the mutator after a commit to one row", runs.Load(), int64(pending+pending/2))
}

func TestTheBusyTimeoutEndsAWaitBehindAnotherMutation(t *testing.T) {
	c := newCrowd(t, nil)
	// A context that carries a spent timeout spares the test a short one, which its set-up could miss.
	brief := sure(sqlite.Open(c.Ctx, enginetest.Path(t), sqlite.Config{BusyTimeout: time.Nanosecond}))(t)
	spent, _ := brief.Bound(c.Ctx)
	c.OK(brief.Close())
	c.begin(c.Ctx)
	c.call(spent, "late", insertBin("late", 1))
	c.Is(c.result("late"), cache.ErrBusy)
	c.finish()
	c.shows("0=0 first=1")
}

func TestMutateFailsOnceTheFileHasGone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted there")
	}
	c := newCrowd(t, nil)
	c.begin(c.Ctx)
	c.call(c.Ctx, "joined", insertBin("joined", 1))
	c.awaitWaiting(1)
	c.OK(os.Rename(c.Path, c.Path+".away"))
	c.finish()
	c.call(c.Ctx, "later", insertBin("later", 1))
	for _, name := range []string{"first", "joined", "later"} {
		c.Is(c.result(name), cache.ErrFileGone)
	}
	c.OK(os.Rename(c.Path+".away", c.Path))
	c.mutate(insertBin("back", 1))
	c.shows("0=0 back=1")
}
