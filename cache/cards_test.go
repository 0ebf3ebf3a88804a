package cache_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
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

// head describes the head of the collection cards.
func (r *rig) head() cache.GenerationInfo {
	r.Helper()
	all := r.generations()
	return all[slices.IndexFunc(all, func(g cache.GenerationInfo) bool { return g.Role == "head" && g.Collection == "cards" })]
}

// untilDemands waits until the head stores n demands.
func (r *rig) untilDemands(n int) {
	r.Helper()
	r.Until(fmt.Sprintf("%d demands are stored", n), func() bool {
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
	*rig
	server *enginetest.Server

	mu            sync.Mutex
	loads         []query.Query
	waits         int // pulls that have been allowed to wait
	before, after sourceHook
}

type sourceHook func(ctx context.Context, call enginetest.Call) error

// newCardRun syncs nineCards into a new file.
func newCardRun(t testing.TB, info source.Info, options ...cache.Option) *cardRun {
	return newRig(t, enginetest.Tapped()).cards(nineCards()...).sync("cards", info, options...)
}

func (r *rig) cards(changes ...source.Change) *cardRun {
	c := &cardRun{rig: r, server: new(enginetest.Server)}
	c.server.Commit(changes...)
	return c
}

// peer returns a run on the same file and server that has not started.
func (c *cardRun) peer() *cardRun { return &cardRun{rig: c.rig, server: c.server} }

func (c *cardRun) sync(collection string, info source.Info, options ...cache.Option) *cardRun {
	c.Helper()
	src := enginetest.Source{Server: c.server, Info: info, Before: c.arrived, After: c.answered}
	// Moving the clock past a backoff ends neither the claim nor the lease.
	options = append([]cache.Option{cache.Lifetime(24 * time.Hour), cache.Lease(24 * time.Hour)}, options...)
	var err error
	c.Run, err = c.DB.Sync(c.Ctx, collection, src, options...)
	c.OK(err)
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
	c.Helper()
	if loads, _ := c.calls(); len(loads) != n {
		c.Fatalf("the source was asked for %d subsets, want %d: %+v", len(loads), n, loads)
	}
}

// commit changes the server, and waits until that is visible.
func (c *cardRun) commit(changes ...source.Change) {
	c.Helper()
	c.server.Commit(changes...)
	c.OK(c.WaitFresh(c.Ctx))
}

func (c *cardRun) status() cache.Status {
	c.Helper()
	s, err := c.Status(c.Ctx)
	c.OK(err)
	return s
}

func (c *cardRun) wantFound(q query.Query, ids ...int) {
	c.Helper()
	rows, err := c.Find(c.Ctx, q)
	c.OK(err)
	wantCards(c.TB, rows, ids...)
}

func (c *cardRun) watch(q query.Query) cardLoop {
	return cardLoop{pullLoop(c.TB, c.Watch(c.Ctx, q))}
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
func eagerLoop[T any](r *rig, start func(context.Context) iter.Seq2[T, error]) liveLoop[T] {
	type item struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(r.Ctx)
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
	r.Cleanup(stop)
	return liveLoop[T]{r, func() (T, error, bool) {
		next, ok := <-items
		return next.value, next.err, ok
	}, stop}
}

func (c *cardRun) watchEagerly(q query.Query) cardLoop {
	return cardLoop{eagerLoop(c.rig, func(ctx context.Context) iter.Seq2[[]card, error] { return c.Watch(ctx, q) })}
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
	enginetest.Gate
	rig     *rig
	applies func(enginetest.Call) bool
}

func isLoad(call enginetest.Call) bool { return call.Subset != nil }
func isPull(call enginetest.Call) bool { return call.Subset == nil }

func (r *rig) turnstile(applies func(enginetest.Call) bool) *turnstile {
	s := &turnstile{rig: r, applies: applies}
	s.Shut()
	return s
}

func (s *turnstile) hold(ctx context.Context, call enginetest.Call) error {
	if !s.applies(call) {
		return nil
	}
	return s.Pass(ctx)
}

func (s *turnstile) await() {
	s.rig.Helper()
	s.rig.Until("the source is called", func() bool { return s.Arrived.Load() > 0 })
}

func (s *turnstile) open() { s.Open(nil) }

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
