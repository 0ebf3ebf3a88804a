package cache_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A card is the row that live queries and demands are tested on.
type card struct {
	ID   int `json:"id"`
	Deck int `json:"deck"`
	Rank int `json:"rank"`
}

func putCard(id, deck, rank int) source.Change {
	return enginetest.Put(query.Key(id), fmt.Sprintf(`{"id":%d,"deck":%d,"rank":%d}`, id, deck, rank))
}

func dropCard(id int) source.Change { return enginetest.Delete(query.Key(id)) }

func inDeck(n int) query.Query { return query.Eq("deck", n).OrderBy("rank") }

// nineCards are cards 1 to 9, ranked by ID, three to each of decks 1 to 3.
func nineCards() (changes []source.Change) {
	for id := 1; id <= 9; id++ {
		changes = append(changes, putCard(id, (id+2)/3, id*10))
	}
	return changes
}

var (
	eagerCards       = source.Info{Mode: source.Eager}
	streamedCards    = source.Info{Mode: source.OnDemand}
	refetchedCards   = source.Info{Mode: source.OnDemand, Refetch: true}
	progressiveCards = source.Info{Mode: source.Progressive}
)

// A sleeperClock can also leap without firing its timers, as a machine that sleeps does.
type sleeperClock struct {
	*clock.Mock
	slept atomic.Int64
}

func (c *sleeperClock) Now() time.Time        { return c.Mock.Now().Add(time.Duration(c.slept.Load())) }
func (c *sleeperClock) sleep(d time.Duration) { c.slept.Add(int64(d)) }

// A liveRig is a cache file on a mock clock, which counts its caller's statements.
type liveRig struct {
	t     testing.TB
	ctx   context.Context
	path  string
	clock *sleeperClock
	db    *cache.DB
	news  chan struct{} // a transaction has ended, or a source has been called
}

// A rigHook, as a context value, stands in for the statements of the calls made under it.
type rigHook func(s sqltap.Statement, run func() error) error

type rigHookKey struct{}

func withRigHook(ctx context.Context, hook rigHook) context.Context {
	return context.WithValue(ctx, rigHookKey{}, hook)
}

func newLiveRig(t testing.TB) *liveRig {
	r := &liveRig{t: t, path: rigPath(t), clock: &sleeperClock{Mock: clock.NewMock()}, news: make(chan struct{}, 1)}
	r.db = enginetest.Open(t, r.path, cache.Clock(r.clock), cache.Connector(sqltap.Connector(r.tap)))
	r.ctx = enginetest.Context(t)
	return r
}

func (r *liveRig) tap(ctx context.Context, s sqltap.Statement, run func() error) error {
	if hook, ok := ctx.Value(rigHookKey{}).(rigHook); ok {
		return hook(s, run)
	}
	if s.SQL == "COMMIT" {
		defer r.announce()
	}
	return run()
}

func (r *liveRig) announce() {
	select {
	case r.news <- struct{}{}:
	default:
	}
}

// unheard returns a context whose statements are no news.
func (r *liveRig) unheard() context.Context {
	return withRigHook(r.ctx, func(_ sqltap.Statement, run func() error) error { return run() })
}

// until tests holds whenever something has happened.
func (r *liveRig) until(what string, holds func() bool) {
	r.t.Helper()
	for !holds() {
		select {
		case <-r.news:
		case <-r.ctx.Done():
			r.t.Fatalf("still waiting until %s", what)
		}
	}
}

// ticking moves the clock on until stop is called, so that every backoff ends.
func (r *liveRig) ticking() (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for ctx.Err() == nil {
			r.clock.Add(50 * time.Millisecond)
		}
	})
	stop = func() {
		cancel()
		ticker.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *liveRig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *liveRig) generations() []cache.GenerationInfo {
	r.t.Helper()
	info, err := r.db.Inspect(r.unheard())
	r.ok(err)
	return info.Generations
}

// head describes the head of the collection cards.
func (r *liveRig) head() cache.GenerationInfo {
	r.t.Helper()
	all := r.generations()
	return all[slices.IndexFunc(all, func(g cache.GenerationInfo) bool { return g.Role == "head" && g.Collection == "cards" })]
}

// untilDemands waits until the head stores n demands.
func (r *liveRig) untilDemands(n int) {
	r.t.Helper()
	r.until(fmt.Sprintf("%d demands are stored", n), func() bool {
		stored := 0
		for _, subset := range r.head().Subsets {
			stored += subset.Demands
		}
		return stored == n
	})
}

// A cardRun is a run with the source that feeds it.
type cardRun struct {
	*cache.Run
	cache.Collection[card]
	*liveRig
	server *enginetest.Server

	mu            sync.Mutex
	loads         []query.Query
	waits         int // pulls that have been allowed to wait
	before, after sourceHook
}

type sourceHook func(ctx context.Context, call enginetest.Call) error

// newCardRun syncs nineCards into a new file.
func newCardRun(t testing.TB, info source.Info, options ...cache.Option) *cardRun {
	return newLiveRig(t).cards(nineCards()...).sync("cards", info, options...)
}

func (r *liveRig) cards(changes ...source.Change) *cardRun {
	c := &cardRun{liveRig: r, server: new(enginetest.Server)}
	c.server.Commit(changes...)
	return c
}

// peer returns a run on the same file and server that has not started.
func (c *cardRun) peer() *cardRun { return &cardRun{liveRig: c.liveRig, server: c.server} }

func (c *cardRun) sync(collection string, info source.Info, options ...cache.Option) *cardRun {
	c.t.Helper()
	src := enginetest.Source{Server: c.server, Info: info, Before: c.arrived, After: c.answered}
	// Moving the clock past a backoff ends neither the claim nor the lease.
	options = append([]cache.Option{cache.Lifetime(24 * time.Hour), cache.Lease(24 * time.Hour)}, options...)
	var err error
	c.Run, err = c.db.Sync(c.ctx, collection, src, options...)
	c.ok(err)
	c.Collection = cache.View[card](c.Run)
	return c
}

func (c *cardRun) arrived(ctx context.Context, call enginetest.Call) error {
	c.mu.Lock()
	if call.Subset != nil {
		c.loads = append(c.loads, *call.Subset)
	} else if call.Pull.Wait {
		c.waits++
	}
	hook := c.before
	c.mu.Unlock()
	c.announce()
	return hook.call(ctx, call)
}

func (c *cardRun) answered(ctx context.Context, call enginetest.Call) error {
	c.mu.Lock()
	hook := c.after
	c.mu.Unlock()
	return hook.call(ctx, call)
}

func (h sourceHook) call(ctx context.Context, call enginetest.Call) error {
	if h == nil {
		return nil
	}
	return h(ctx, call)
}

func (c *cardRun) hook(before, after sourceHook) *cardRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.before, c.after = before, after
	return c
}

func (c *cardRun) calls() (loads []query.Query, waits int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.loads), c.waits
}

func (c *cardRun) wantLoads(n int) {
	c.t.Helper()
	if loads, _ := c.calls(); len(loads) != n {
		c.t.Fatalf("the source was asked for %d subsets, want %d: %+v", len(loads), n, loads)
	}
}

// commit changes the server, and waits until that is visible.
func (c *cardRun) commit(changes ...source.Change) {
	c.t.Helper()
	c.server.Commit(changes...)
	c.ok(c.WaitFresh(c.ctx))
}

func (c *cardRun) status() cache.Status {
	c.t.Helper()
	s, err := c.Status(c.unheard())
	c.ok(err)
	return s
}

func (c *cardRun) wantFound(q query.Query, ids ...int) {
	c.t.Helper()
	rows, err := c.Find(c.ctx, q)
	c.ok(err)
	wantCards(c.t, rows, ids...)
}

func (c *cardRun) watch(q query.Query) cardLoop {
	return cardLoop{pullLoop(c.t, c.Watch(c.ctx, q))}
}

func wantCards(t testing.TB, rows []card, ids ...int) {
	t.Helper()
	if !slices.EqualFunc(rows, ids, func(row card, id int) bool { return row.ID == id }) {
		t.Fatalf("got %v, want the IDs %v", rows, ids)
	}
}

// A liveLoop is a loop over a live query that the test steps.
type liveLoop[T any] struct {
	t    testing.TB
	pull func() (T, error, bool)
	stop func()
}

// pullLoop computes each item only when it is asked for, as a slow consumer has it.
func pullLoop[T any](t testing.TB, items iter.Seq2[T, error]) liveLoop[T] {
	pull, stop := iter.Pull2(items)
	t.Cleanup(stop)
	return liveLoop[T]{t, pull, stop}
}

// eagerLoop computes each item as soon as the last has been taken, so it shows whatever a
// quick consumer would be shown in between.
func eagerLoop[T any](r *liveRig, start func(context.Context) iter.Seq2[T, error]) liveLoop[T] {
	type item struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(r.ctx)
	items := make(chan item)
	var consumer sync.WaitGroup
	consumer.Go(func() {
		defer close(items)
		for value, err := range start(ctx) {
			select {
			case items <- item{value, err}:
			case <-ctx.Done():
				return
			}
		}
	})
	stop := func() {
		cancel()
		consumer.Wait()
	}
	r.t.Cleanup(stop)
	return liveLoop[T]{r.t, func() (T, error, bool) {
		next, ok := <-items
		return next.value, next.err, ok
	}, stop}
}

func (c *cardRun) watchEagerly(q query.Query) cardLoop {
	return cardLoop{eagerLoop(c.liveRig, func(ctx context.Context) iter.Seq2[[]card, error] { return c.Watch(ctx, q) })}
}

func (l liveLoop[T]) next() T {
	l.t.Helper()
	value, err, ok := l.pull()
	if err != nil || !ok {
		l.t.Fatalf("the live query gave no result: %v", err)
	}
	return value
}

func (l liveLoop[T]) failure() error {
	l.t.Helper()
	value, err, _ := l.pull()
	if err == nil {
		l.t.Fatalf("the live query gave %v, want an error", value)
	}
	return err
}

type cardLoop struct{ liveLoop[[]card] }

func (l cardLoop) want(ids ...int) cardLoop {
	l.t.Helper()
	wantCards(l.t, l.next(), ids...)
	return l
}

// A turnstile holds the source's calls that it applies to, until it is opened.
type turnstile struct {
	rig                *liveRig
	applies            func(enginetest.Call) bool
	opened             chan struct{}
	arrived, cancelled atomic.Int64
}

func isLoad(call enginetest.Call) bool { return call.Subset != nil }
func isPull(call enginetest.Call) bool { return call.Subset == nil }

func (r *liveRig) turnstile(applies func(enginetest.Call) bool) *turnstile {
	return &turnstile{rig: r, applies: applies, opened: make(chan struct{})}
}

func (s *turnstile) hold(ctx context.Context, call enginetest.Call) error {
	if !s.applies(call) {
		return nil
	}
	s.arrived.Add(1)
	s.rig.announce()
	select {
	case <-s.opened:
		return nil
	case <-ctx.Done():
		s.cancelled.Add(1)
		s.rig.announce()
		return ctx.Err()
	}
}

func (s *turnstile) await() {
	s.rig.t.Helper()
	s.rig.until("the source is called", func() bool { return s.arrived.Load() > 0 })
}

func (s *turnstile) open() { close(s.opened) }

// failCalls fails the calls that it applies to.
func failCalls(applies func(enginetest.Call) bool, err error) sourceHook {
	return func(_ context.Context, call enginetest.Call) error {
		if applies(call) {
			return err
		}
		return nil
	}
}

func anyCall(enginetest.Call) bool { return true }
