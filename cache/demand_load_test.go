package cache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

var errCardsDown = errors.New("the server is down")

func onDemand(t *testing.T, test func(t *testing.T, info source.Info)) {
	t.Parallel()
	t.Run("stream", func(t *testing.T) { test(t, streamedCards) })
	t.Run("refetch", func(t *testing.T) { test(t, refetchedCards) })
}

func (c *cardRun) wantStored(rows int64) {
	c.Helper()
	if got := c.status().Rows; got != rows {
		c.Fatalf("%d rows are stored, want %d", got, rows)
	}
}

// findLater starts a Find, and returns what waits for its answer.
func (c *cardRun) findLater(ctx context.Context, q query.Query) func() ([]card, error) {
	var rows []card
	var err error
	var finding sync.WaitGroup
	finding.Go(func() { rows, err = c.Find(ctx, q) })
	return func() ([]card, error) {
		finding.Wait()
		return rows, err
	}
}

func TestCoveredDemandSendsNoRequest(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		c.wantFound(query.Lte("rank", 40), 1, 2, 3, 4)
		c.wantFound(query.In("id", 7, 8, 99), 7, 8)
		c.wantStored(6)

		c.wantFound(query.Lt("rank", 30), 1, 2)
		c.wantFound(query.In("id", 8, 99), 8)
		c.wantFound(query.Eq("id", 99))
		c.wantFound(query.Lte("rank", 40).Where(query.Eq("deck", 2)), 4)
		c.wantFound(query.Lte("rank", 40).OrderByDesc("rank").Limit(2), 4, 3)
		c.wantLoads(2)

		c.wantFound(query.Lte("rank", 50), 1, 2, 3, 4, 5)
		c.wantLoads(3)
		if got := c.head().Evidence; got != "unknown" {
			t.Fatalf("HonestEvidence: subsets have made the evidence %s", got)
		}
	})
}

func TestEqualDemandsShareALoad(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		follower := c.peer().sync("cards", info)
		held := c.turnstile(isLoad)
		c.hook(nil, held.hold)
		leaving, leave := context.WithCancel(c.Ctx)
		left := c.findLater(leaving, query.In("deck", 1, 2))
		held.await()
		stays := follower.findLater(c.Ctx, query.In("deck", 2, 1).OrderBy("rank"))
		c.untilDemands(2)
		if s := c.status(); s.Ready || s.Rows > 0 {
			t.Fatalf("Readiness: with a load in flight the status is %+v", s)
		}
		leave()
		if _, err := left(); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		c.untilDemands(1)
		held.open()
		rows, err := stays()
		c.OK(err)
		wantCards(t, rows, 1, 2, 3, 4, 5, 6)
		c.wantLoads(1)
		follower.wantLoads(0)
	})
}

func TestCancellationEndsALoad(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		held := c.turnstile(isLoad)
		c.hook(nil, held.hold)
		ctx, cancel := context.WithCancel(c.Ctx)
		answer := c.findLater(ctx, inDeck(1))
		held.await()
		cancel()
		if rows, err := answer(); rows != nil || !errors.Is(err, context.Canceled) || !errors.Is(err, cache.ErrNotReady) {
			t.Fatalf("got %v, %v", rows, err)
		}
		c.Until("the load is cancelled and forgotten", func() bool { return held.Cancelled.Load() == 1 && len(c.head().Subsets) == 0 })
		c.wantStored(0)
		c.hook(nil, nil).wantFound(inDeck(1), 1, 2, 3)
	})
}

func TestFailedLoadIsReportedAndTriedAgain(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		for _, cause := range []error{errCardsDown, source.Permanent(errCardsDown)} {
			c := newCardRun(t, info)
			follower := c.peer().sync("cards", info)
			c.hook(nil, failCalls(isLoad, cause))
			if _, err := c.Find(c.Ctx, inDeck(1)); !errors.Is(err, cause) || !errors.Is(err, cache.ErrNotReady) {
				t.Fatal(err)
			}
			if _, err := follower.Find(c.Ctx, inDeck(2)); !errors.Is(err, cache.ErrNotReady) || !strings.Contains(err.Error(), cause.Error()) {
				t.Fatal(err)
			}
			c.wantStored(0)
			c.hook(nil, nil).wantFound(inDeck(1), 1, 2, 3)
			follower.wantFound(inDeck(2), 4, 5, 6)
		}
	})
}

func TestFailedLoadIsRetriedDuringALongPoll(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	c.OK(c.WaitSynced(c.Ctx))
	c.hook(failCalls(isLoad, source.Permanent(errCardsDown)), nil)
	loop := c.watch(inDeck(1))
	if err := loop.failure(); !errors.Is(err, errCardsDown) {
		t.Fatal(err)
	}
	c.hook(nil, nil)
	_, before := c.calls()
	c.OK(c.WaitFresh(c.Ctx))
	c.Until("the stream waits", func() bool { _, waits := c.calls(); return waits > before })
	c.Ticking()
	loop.want(1, 2, 3)
}

func TestWaitReadySaysThatALiveQuerysSubsetIsRefused(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		follower := c.peer().sync("cards", info)
		c.hook(failCalls(isLoad, source.Permanent(errCardsDown)), nil)
		loops := []cardLoop{c.watch(inDeck(1)), follower.watch(inDeck(2))}
		for i, run := range []*cardRun{c, follower} {
			c.Is(loops[i].failure(), cache.ErrNotReady)
			err := run.WaitReady(c.Ctx)
			if !errors.Is(err, cache.ErrNotReady) || c.Ctx.Err() != nil || !strings.Contains(err.Error(), errCardsDown.Error()) {
				t.Fatalf("got %v", err)
			}
		}
		c.hook(nil, nil).Ticking()
		loops[0].want(1, 2, 3)
		c.OK(c.WaitReady(c.Ctx))
	})
}

func TestWaitReadyOutlastsALoadThatFailsForAWhile(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		c.hook(failCalls(isLoad, errCardsDown), nil)
		c.Is(c.watch(inDeck(1)).failure(), errCardsDown)
		waited := make(chan error)
		go func() { waited <- c.WaitReady(c.Ctx) }()
		c.Ticking()
		c.Until("more attempts", func() bool { loads, _ := c.calls(); return len(loads) > 2 })
		c.hook(nil, nil)
		c.OK(<-waited)
	})
}

func TestLiveQuerySaysWhenAFailureIsOver(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		window := c.Window(inDeck(1).Limit(3))
		loop := cardLoop{pullLoop(t, window.Watch(c.Ctx))}.want(1, 2, 3)
		c.hook(failCalls(isLoad, errCardsDown), nil)
		c.OK(window.Move(0, 4))
		if err := loop.failure(); !errors.Is(err, errCardsDown) {
			t.Fatal(err)
		}
		c.hook(nil, nil).Ticking()
		loop.want(1, 2, 3)
	})
}

func TestWindowLoadsOnlyItsRows(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		byRank := query.All().OrderBy("rank")
		c.wantFound(byRank.Limit(3), 1, 2, 3)
		c.wantFound(byRank.Offset(1).Limit(2), 2, 3)
		c.wantLoads(1)
		c.wantStored(3)

		c.commit(dropCard(2))
		c.wantFound(byRank.Limit(3), 1, 3, 4)
		c.wantLoads(2)
		// Stored rows from further on must not pass for the next in line.
		c.wantFound(inDeck(3), 7, 8, 9)
		c.commit(dropCard(3))
		c.wantFound(byRank.Limit(3), 1, 4, 5)
		if n, err := c.Count(c.Ctx, byRank.Limit(5)); n != 5 || err != nil {
			t.Fatalf("counted %d, %v", n, err)
		}
	})
}

// A request that is stored while a load is on its way gets no ticket of its own.
func TestWindowThatIsShortAfterASharedLoadIsLoadedAgain(t *testing.T) {
	t.Parallel()
	byRank := query.All().OrderBy("rank")
	leader := newCardRun(t, streamedCards)
	leader.wantFound(byRank.Limit(3), 1, 2, 3)
	leader.watch(inDeck(3)).want(7, 8, 9)
	leader.untilDemands(1)
	leader.commit(dropCard(2))

	var writes sync.Mutex
	other := &rig{enginetest.NewRig(t, leader.Path)}
	other.Clock = leader.Clock
	other.Start(cache.Connector(sqltap.Connector(
		func(ctx context.Context, s sqltap.Statement, run func() error) error {
			if s.BeginsWrite() {
				writes.Lock()
				defer writes.Unlock()
			}
			return enginetest.RunHook(ctx, s, run)
		})))
	follower := (&cardRun{rig: other, server: leader.server}).sync("cards", streamedCards)
	writes.Lock()
	letWrite := sync.OnceFunc(writes.Unlock)
	defer letWrite()
	var looked atomic.Bool
	answer := follower.findLater(enginetest.WithHook(other.Ctx, func(s sqltap.Statement, run func() error) error {
		if s.Ends() {
			looked.Store(true)
		}
		return run()
	}), byRank.Limit(3))
	other.Until("the follower has found the window short", looked.Load)

	deck := leader.turnstile(func(call enginetest.Call) bool { return isLoad(call) && call.Subset.Take == nil })
	window := leader.turnstile(func(call enginetest.Call) bool { return isLoad(call) && call.Subset.Take != nil })
	leader.hook(deck.hold, window.hold)
	leader.server.StartOver(slices.Delete(nineCards(), 1, 2)...)
	deck.await()
	leader.watch(byRank.Limit(2)).want(1, 3) // so the reset keeps the window, to load it next
	leader.untilDemands(2)
	deck.open()
	window.await()
	letWrite()
	leader.untilDemands(3)
	leader.server.Commit(dropCard(4))
	window.open()

	leader.Ticking()
	rows, err := answer()
	leader.OK(err)
	wantCards(t, rows, 1, 3, 5)
}

func TestRefetchedWindowDoesNotSkipARowThatWasNeverLoaded(t *testing.T) {
	t.Parallel()
	c := newRig(t, enginetest.Tapped()).cards(putCard(1, 1, 10)).sync("cards", refetchedCards)
	loop := c.watch(query.All().OrderBy("rank").Limit(2)).want(1)
	c.commit(putCard(2, 2, 20), putCard(3, 1, 30))
	loop.want(1, 2)
	c.server.Commit(putCard(2, 2, 99))
	c.wantFound(inDeck(2), 2) // which is how the window learns of it
	loop.want(1, 3)
}

func TestCursorPagesOnDemand(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		var cursor query.Cursor
		for i, want := range [][]int{{9, 8, 7, 6}, {5, 4, 3, 2}, {1}} {
			rows, next, err := c.Page(c.Ctx, query.All().OrderByDesc("rank").Limit(4).After(cursor))
			c.OK(err)
			wantCards(t, rows, want...)
			c.wantStored(int64(4*i + len(want)))
			cursor = next
		}
		if cursor != "" {
			t.Fatalf("the last page has the cursor %q", cursor)
		}
		c.wantLoads(3)
	})
}

func TestGetOnDemand(t *testing.T) {
	onDemand(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		c.wantFound(inDeck(1), 1, 2, 3)
		for _, get := range []struct {
			key   string
			want  card
			err   error
			loads int
		}{
			{"2", card{2, 1, 20}, nil, 1},
			{"5", card{5, 2, 50}, nil, 2},
			{"5", card{5, 2, 50}, nil, 2},
			{"99", card{}, cache.ErrNotFound, 3},
			{"99", card{}, cache.ErrNotFound, 3},
		} {
			if got, err := c.Get(c.Ctx, get.key); got != get.want || !errors.Is(err, get.err) {
				t.Fatalf("Get(%s) = %v, %v", get.key, got, err)
			}
			c.wantLoads(get.loads)
		}
		c.commit(putCard(99, 9, 9))
		if got, err := c.Get(c.Ctx, "99"); got != (card{99, 9, 9}) {
			t.Fatalf("Freshness: got %v, %v", got, err)
		}
	})
}

func TestJoinAsksLazilyByKey(t *testing.T) {
	t.Parallel()
	cards := newCardRun(t, streamedCards)
	decks := cards.cards(putDeck(1, "a"), putDeck(3, "c")).sync("decks", eagerCards)
	q := query.All().From("decks").Include("cards", query.On("id", "cards", "deck"))
	loop := pullLoop(t, cache.View[deckOfCards](decks.Run).Watch(decks.Ctx, q))
	want := func(result string, demands int, asked ...query.Query) {
		t.Helper()
		got := fmt.Sprint(loop.next())
		if loads, _ := cards.calls(); got != result || !slices.Equal(queryTexts(loads...), queryTexts(asked...)) {
			t.Fatalf("got %s from the loads %s, want %s", got, queryTexts(loads...), result)
		}
		cards.untilDemands(demands)
	}
	want("[a123 c789]", 1, query.In("deck", 1, 3))
	cards.wantStored(6)
	decks.commit(putDeck(2, "b"))
	want("[a123 b456 c789]", 2, query.In("deck", 1, 3), query.Eq("deck", 2))
	decks.commit(source.Change{Op: source.Delete, Table: "decks", Key: "2"})
	want("[a123 c789]", 1, query.In("deck", 1, 3), query.Eq("deck", 2))
	loop.stop()
	cards.untilDemands(0)
}

func TestStreamKeepsOnlyHeldRows(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	c.wantFound(inDeck(1), 1, 2, 3)
	c.wantFound(inDeck(2), 4, 5, 6)
	c.commit(putCard(1, 2, 10), putCard(2, 3, 20), putCard(9, 1, 90), putCard(8, 3, 0))
	c.wantFound(inDeck(1), 3, 9)
	c.wantFound(inDeck(2), 1, 4, 5, 6)
	c.wantStored(6)
	c.wantLoads(2)
}

func TestChangeDuringALoadIsNotLost(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards)
	c.hook(nil, func(_ context.Context, call enginetest.Call) error {
		if isLoad(call) {
			c.server.Commit(dropCard(1), putCard(4, 1, 40))
		}
		return nil
	})
	c.wantFound(inDeck(1), 2, 3, 4)
}

func TestRefetchMovesARowBetweenSubsetsInOneCommit(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, refetchedCards)
	low := c.watchEagerly(query.Lte("rank", 20)).want(1, 2)
	c.wantFound(inDeck(1), 1, 2, 3)
	c.server.Commit(putCard(1, 2, 10), putCard(9, 3, 5))
	c.OK(c.Invalidate(c.Ctx, query.And(query.Eq("deck", 1), query.Gt("rank", 20))))
	c.wantFound(inDeck(1), 2, 3)
	low.want(1, 2, 9)
}

func TestARowThatMovesBetweenTwoLoadsOfOneCommitStays(t *testing.T) {
	t.Parallel()
	one, two := card{1, 1, 10}, card{2, 1, 20}
	for name, room := range map[string]int{"in memory": 1 << 20, "spilled": 1} {
		t.Run(name, func(t *testing.T) {
			r, low := newRig(t), query.Lte("rank", 20)
			answers := make(chan []card, 4)
			answers <- []card{one, two} // deck 1
			answers <- []card{one, two} // the low ranks
			answers <- []card{two}      // those again: card 1 is gone, so its deck is loaded too
			answers <- nil              // by when card 2 has moved to another deck
			close(answers)
			src := poll.Subsets[card]{Name: "cards", Key: []string{"id"}, Every: time.Hour, Rows: func(context.Context, query.Query) ([]card, error) {
				return <-answers, nil
			}}
			run := sure(r.DB.Sync(r.Ctx, "cards", src, cache.CommitBytes(room)))(t)
			c := &cardRun{Run: run, Collection: cache.View[card](run), rig: r}
			c.wantFound(inDeck(1), 1, 2)
			c.wantFound(low, 1, 2)
			c.OK(c.Invalidate(c.Ctx, query.And(query.Eq("deck", 3), low)))
			c.wantFound(low, 2)
			c.Same("the answers left", len(answers), 0)
		})
	}
}

func TestInvalidateLoadsAgainOnlyWhatItMayConcern(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, refetchedCards)
	one := c.watch(inDeck(1)).want(1, 2, 3)
	c.watch(inDeck(2)).want(4, 5, 6)
	c.wantFound(inDeck(3), 7, 8, 9)
	c.server.Commit(dropCard(1), dropCard(4), dropCard(7))
	c.OK(c.Invalidate(c.Ctx, query.In("deck", 1, 3)))
	one.want(2, 3)
	c.wantFound(inDeck(3), 8, 9)
	c.wantFound(inDeck(2), 4, 5, 6)
	c.wantLoads(5)

	c.hook(failCalls(isLoad, errCardsDown), nil)
	c.OK(c.Invalidate(c.Ctx, inDeck(3)))
	c.wantFound(inDeck(3), 8, 9)
	if fresh, err := c.Fresh(c.Ctx, inDeck(3)); fresh || err != nil {
		t.Fatalf("after a failed reload, Fresh = %v, %v", fresh, err)
	}
}

func TestInvalidateDuringALoadLoadsAgain(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, refetchedCards)
	var raced atomic.Bool
	c.hook(nil, func(ctx context.Context, _ enginetest.Call) error {
		if raced.Swap(true) {
			return nil
		}
		c.server.Commit(dropCard(1))
		return c.Invalidate(ctx, inDeck(1))
	})
	c.wantFound(inDeck(1), 2, 3)
}

func TestRefetchFollowsItsInterval(t *testing.T) {
	t.Parallel()
	info := refetchedCards
	info.Every = time.Second
	c := newCardRun(t, info)
	loop := c.watch(inDeck(1)).want(1, 2, 3)
	c.server.Commit(dropCard(1))
	c.wantFound(inDeck(1), 1, 2, 3)
	c.wantLoads(1)
	c.Ticking()
	loop.want(2, 3)
}
