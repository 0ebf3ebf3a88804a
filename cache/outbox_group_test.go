package cache_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// A crowd is concurrent calls to Mutate, of which the first holds its transaction open until
// the others wait for it. Its tests are not parallel, since it looks at every goroutine.
type crowd struct {
	*outboxApp
	first   valve
	commit  valve
	commits atomic.Int64 // that stored a mutation, with synchronous=FULL
	calls   sync.WaitGroup
	results sync.Map
}

// newCrowd returns a crowd in which the statements that fails accepts, if it is set, fail.
func newCrowd(t *testing.T, fails func(sqltap.Statement) bool, bins ...bin) *crowd {
	r := newOutboxRig(t, bins...)
	r.push.shut()
	c := &crowd{outboxApp: r.synced(r.pusher(1))}
	c.mutate(insertBin("0", 0))
	r.awaitHeld(&r.push)     // so the sender writes no more
	c.fresh()                // a write that is not durable, so that the next sets the pragma
	var storing atomic.Int64 // the connection
	var durable atomic.Bool
	c.tap(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		switch {
		case strings.HasPrefix(s.SQL, "PRAGMA synchronous"):
			durable.Store(strings.HasSuffix(s.SQL, "FULL"))
		case strings.HasPrefix(s.SQL, "INSERT INTO mutations"):
			storing.Store(s.Conn)
			_ = c.first.pass(ctx, r.poke) // it is opened with no error
		case s.SQL == "COMMIT" && storing.CompareAndSwap(s.Conn, 0):
			if durable.Load() {
				c.commits.Add(1)
			}
			if err := c.commit.pass(ctx, r.poke); err != nil {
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
	return strings.HasPrefix(s.SQL, "INSERT INTO effects") && s.Args[3].Value == "fails"
}

func (c *crowd) call(ctx context.Context, name string, call mutate.Call) {
	c.calls.Go(func() {
		_, err := c.run.Mutate(ctx, call)
		c.results.Store(name, err)
		c.poke()
	})
}

func (c *crowd) begin(ctx context.Context) {
	c.first.shut()
	c.call(ctx, "first", insertBin("first", 1))
	c.awaitHeld(&c.first)
}

// awaitWaiting returns once n calls are blocked behind the open transaction.
func (c *crowd) awaitWaiting(n int) {
	stacks := make([]byte, 4<<20)
	c.elapse("the calls to wait", 0, func() bool {
		waiting := 0
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			if lines := strings.SplitN(stack, "\n", 3); strings.Contains(lines[0], "[select") && strings.Contains(lines[1], "(*Group).WriteOutbox") {
				waiting++
			}
		}
		return waiting == n
	})
}

func (c *crowd) result(name string) error {
	c.await(name, func() bool { _, returned := c.results.Load(name); return returned })
	result, _ := c.results.Load(name)
	err, _ := result.(error)
	return err
}

func (c *crowd) finish() {
	c.first.open(nil)
	c.calls.Wait()
}

func TestOutboxConcurrentMutationsShareCommits(t *testing.T) {
	for others, commits := range map[int]int64{20: 1, 70: 2} { // one takes in 64 at most
		var bins []bin
		for i := range others {
			bins = append(bins, bin{fmt.Sprint("k", i), 0})
		}
		c := newCrowd(t, nil, bins...)
		c.begin(c.ctx)
		for _, b := range bins {
			c.call(c.ctx, b.ID, addToBin.With(bin{b.ID, 5})) // each reads a row that no other writes
		}
		c.awaitWaiting(others)
		c.commit.shut()
		c.first.open(nil)
		c.awaitHeld(&c.commit)
		c.results.Range(func(name, _ any) bool {
			t.Errorf("law OutboxSurvives violated: %s returned ahead of its commit", name)
			return true
		})
		c.commit.open(nil)
		c.calls.Wait()
		// Those that are left over each race for the next transaction, and may not all be in it.
		if got := c.commits.Load(); got < commits || got > max(1, int64(others+2-64)) {
			t.Errorf("%d mutations took %d durable commits", others+1, got)
		}
		c.equal("the rows that were added to", sure(c.view.Count(c.ctx, query.Eq("n", 5)))(t), others)
	}
}

func TestOutboxConcurrentMutatorsOfOneRowLoseNothing(t *testing.T) {
	c := newCrowd(t, nil, bin{"a", 0})
	c.begin(c.ctx)
	for i := range 5 {
		c.call(c.ctx, fmt.Sprint(i), addToBin.With(bin{"a", 1}))
	}
	c.awaitWaiting(5)
	c.finish()
	c.shows("0=0 a=5 first=1")
}

func TestOutboxOneCallersTroubleSparesTheOthersInItsCommit(t *testing.T) {
	c := newCrowd(t, storesFails)
	opener, cancelOpener := context.WithCancel(c.ctx)
	waiter, cancelWaiter := context.WithCancel(c.ctx)
	c.begin(opener)
	c.call(c.ctx, "a", insertBin("a", 1))
	c.call(c.ctx, "fails", insertBin("fails", 1))
	c.call(waiter, "leaves", insertBin("leaves", 1))
	c.call(c.ctx, "panics", mutate.Define("panics", func(context.Context, mutate.Tx, int) error { panic("a bug") }).With(0))
	c.call(c.ctx, "b", insertBin("b", 1))
	c.awaitWaiting(4)
	cancelOpener()
	cancelWaiter()
	c.fails(c.result("leaves"), context.Canceled)
	c.equal("the panic is an error", c.result("panics") != nil, true)
	c.finish()
	c.fails(c.result("fails"), errDepotDown)
	for _, name := range []string{"first", "a", "b"} {
		c.ok(c.result(name))
	}
	c.equal("durable commits", c.commits.Load(), int64(1))
	c.shows("0=0 a=1 b=1 first=1")
	c.push.open(nil)
	c.awaitStates("") // so the numbers have no gap
	c.serverHas("0=0 a=1 b=1 first=1")
}

func TestOutboxOthersGoAgainIfOneCallerLosesTheTransaction(t *testing.T) {
	c := newCrowd(t, func(s sqltap.Statement) bool { return storesFails(s) || strings.HasPrefix(s.SQL, "ROLLBACK TO") })
	c.begin(c.ctx)
	for i, key := range []string{"a", "fails", "b"} {
		c.call(c.ctx, key, insertBin(key, 1))
		c.awaitWaiting(i + 1)
	}
	c.finish()
	c.fails(c.result("fails"), errDepotDown)
	c.shows("0=0 a=1 b=1 first=1")
	c.lists("pending pending pending pending")
}

func TestOutboxCommitThatFailsFailsEveryCallerInIt(t *testing.T) {
	c := newCrowd(t, nil)
	c.begin(c.ctx)
	c.call(c.ctx, "a", insertBin("a", 1))
	c.awaitWaiting(1)
	c.commit.open(errDepotDown)
	c.finish()
	c.fails(c.result("first"), errDepotDown)
	c.fails(c.result("a"), errDepotDown)
	c.shows("0=0")
}

func TestOutboxRebasesALargeOutboxInStepsAndThenRests(t *testing.T) {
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
	r.nextRound()
	r.push.shut()
	a := r.synced(r.pusher(1), cache.Mutators(add, countBins))
	var written, most atomic.Int64 // effects in one transaction
	a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.SQL == "BEGIN IMMEDIATE" {
			written.Store(0)
		} else if strings.HasPrefix(s.SQL, "INSERT INTO effects") {
			most.Store(max(most.Load(), written.Add(1)))
		}
		return run()
	})
	runs.Store(0)
	r.set(bin{"a", 1000}, bin{"b", 2000}, bin{"d", 0})
	a.fresh()
	a.awaitRows("a=1550 b=2550 c=1 count=4 d=0")
	for n := range 10 {
		r.set(bin{"a", n})
		a.fresh()
	}
	r.equal("runs of the mutator for 11 commits", runs.Load(), int64(pending))
	r.equal("the most effects in one transaction", most.Load(), int64(256))
	r.elapse("the next rebase", 10*time.Millisecond, func() bool { return a.find(a.view, query.ByKey("a")) == "a=559" })
}
