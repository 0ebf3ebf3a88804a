package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func inEveryMode(t *testing.T, test func(t *testing.T, info source.Info)) {
	t.Parallel()
	for name, info := range map[string]source.Info{
		"eager": eagerCards, "on-demand": streamedCards, "refetch": refetchedCards, "progressive": progressiveCards,
	} {
		t.Run(name, func(t *testing.T) { test(t, info) })
	}
}

func TestWatchFollowsAFilter(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		loop := c.watchEagerly(inDeck(1)).want(1, 2, 3)
		c.commit(putCard(4, 1, 5), dropCard(2))
		loop.want(4, 1, 3)
		// None of these changes the result, so the next one sent is that of the last.
		c.commit(putCard(9, 2, 1))
		c.commit(putCard(1, 1, 10))
		c.OK(c.Resync(c.Ctx))
		c.commit(putCard(1, 2, 10))
		loop.want(4, 3)
	})
}

func TestWatchFirstFollowsOneRow(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		loop := pullLoop(t, c.WatchFirst(c.Ctx, inDeck(1)))
		for _, step := range []struct {
			changes []source.Change
			want    *card
		}{
			{nil, &card{1, 1, 10}},
			{[]source.Change{dropCard(1)}, &card{2, 1, 20}},
			{[]source.Change{dropCard(2), dropCard(3)}, nil},
			{[]source.Change{putCard(9, 1, 90)}, &card{9, 1, 90}},
		} {
			c.commit(step.changes...)
			if got := loop.next(); !reflect.DeepEqual(got, step.want) {
				t.Fatalf("got %v, want %v", got, step.want)
			}
		}
	})
}

func TestWindowRefillsAndMoves(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		c := newCardRun(t, info)
		window := c.Window(query.All().OrderBy("rank").Limit(3))
		loop := cardLoop{eagerLoop(c.rig, window.Watch)}.want(1, 2, 3)
		c.commit(dropCard(1), putCard(2, 1, 99))
		loop.want(3, 4, 5)
		c.commit(putCard(1, 1, 0))
		loop.want(1, 3, 4)
		c.OK(window.Move(4, 2))
		loop.want(6, 7)
		if err := window.Move(-1, 2); !errors.Is(err, query.ErrInvalid) {
			t.Fatalf("moving to a negative offset: %v", err)
		}
		c.commit(dropCard(3))
		loop.want(7, 8)
		c.OK(window.Move(20, 2))
		loop.want()
	})
}

type deckOfCards struct {
	Name  string `json:"name"`
	Card  *card  `json:"card"`
	Cards []card `json:"cards"`
}

func (d deckOfCards) String() string {
	text := d.Name
	if d.Card != nil {
		text += fmt.Sprint(d.Card.ID)
	}
	for _, c := range d.Cards {
		text += fmt.Sprint(c.ID)
	}
	return text
}

func putDeck(id int, name string) source.Change {
	return source.Change{Table: "decks", Key: query.Key(id), Value: fmt.Appendf(nil, `{"id":%d,"name":%q}`, id, name)}
}

func TestRelationsAcrossTablesAndCollections(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		for _, across := range []string{"tables", "collections"} {
			cards := newCardRun(t, info)
			decks, on := cards, query.On("id", "", "deck")
			if across == "collections" {
				decks, on = cards.cards().sync("decks", info), query.On("id", "cards", "deck")
			}
			decks.commit(putDeck(1, "a"), putDeck(2, "b"), putDeck(4, "d"))
			all := query.All().From("decks").OrderBy("name")
			on = on.Select(query.Gt("rank", 10).OrderByDesc("rank").Limit(2))
			shapes := []struct {
				query query.Query
				want  [3]string
			}{
				{all.Join("card", on), [3]string{"[a3 a2 b6 b5]", "[a2 b5 b4 d6]", "[b5 b4 c9 c8 d6]"}},
				{all.LeftJoin("card", on), [3]string{"[a3 a2 b6 b5 d]", "[a2 b5 b4 d6]", "[b5 b4 c9 c8 d6]"}},
				{all.Include("cards", on), [3]string{"[a32 b65 d]", "[a2 b54 d6]", "[b54 c98 d6]"}},
			}
			view := cache.View[deckOfCards](decks.Run)
			var loops []liveLoop[[]deckOfCards]
			for _, shape := range shapes {
				loops = append(loops, pullLoop(t, view.Watch(cards.Ctx, shape.query)))
			}
			for step, change := range []func(){
				func() {},
				func() { cards.commit(dropCard(3), putCard(6, 4, 60)) },
				func() { decks.commit(source.Change{Op: source.Delete, Table: "decks", Key: "1"}, putDeck(3, "c")) },
			} {
				change()
				for i, shape := range shapes {
					found, err := view.Find(cards.Ctx, shape.query)
					if got, want := fmt.Sprint(found, loops[i].next()), shape.want[step]; err != nil || got != want+" "+want {
						t.Fatalf("across %s, shape %d, step %d: Find and Watch gave %s, %v; want %s", across, i, step, got, err, want)
					}
				}
			}
		}
	})
}

func TestDiffsTellWhatEachRowDid(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, eagerCards)
	loop := pullLoop(t, c.Diffs(c.Ctx, inDeck(1)))
	want := func(diffs ...cache.Diff[card]) {
		t.Helper()
		if got := loop.next(); !slices.Equal(got, diffs) {
			t.Fatalf("got %v, want %v", got, diffs)
		}
	}
	entered := func(row card) cache.Diff[card] {
		return cache.Diff[card]{Kind: cache.Entered, Key: query.Key(row.ID), New: row}
	}
	want(entered(card{1, 1, 10}), entered(card{2, 1, 20}), entered(card{3, 1, 30}))
	c.commit(putCard(1, 1, 15), putCard(3, 2, 30), putCard(7, 1, 5))
	want(cache.Diff[card]{Kind: cache.Left, Key: "3", Old: card{3, 1, 30}}, entered(card{7, 1, 5}),
		cache.Diff[card]{Kind: cache.Updated, Key: "1", Old: card{1, 1, 10}, New: card{1, 1, 15}})

	// A consumer that falls behind gets the net difference, across a reset too.
	c.commit(putCard(8, 1, 1), dropCard(2))
	c.server.StartOver(dropCard(8), putCard(2, 1, 20))
	c.commit(putCard(9, 1, 90))
	want(entered(card{9, 1, 90}))
}

func TestReactSkipsInitialRowsHoweverLate(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		c := newRig(t, enginetest.Tapped()).cards(nineCards()...)
		late := c.turnstile(anyCall)
		c.hook(late.hold, nil).sync("cards", info)
		ctx, cancel := context.WithCancel(c.Ctx)
		defer cancel()
		go func() {
			late.await()
			late.open()
		}()
		var events []string
		err := c.React(ctx, inDeck(1), cache.Effects[card]{
			SkipInitial: true,
			Ready: func() {
				events = append(events, "ready")
				c.commit(dropCard(1), putCard(2, 1, 21), putCard(4, 1, 40))
			},
			Leave:  func(old card) { events = append(events, fmt.Sprint("leave", old)) },
			Update: func(old, row card) { events = append(events, fmt.Sprint("update", old, row)) },
			Enter: func(row card) {
				events = append(events, fmt.Sprint("enter", row))
				cancel()
			},
		})
		want := []string{"ready", "leave{1 1 10}", "update{2 1 20} {2 1 21}", "enter{4 1 40}"}
		if !errors.Is(err, context.Canceled) || !slices.Equal(events, want) {
			t.Fatalf("got %q, %v; want %q", events, err, want)
		}
	})
}

func TestReactGoesOnAfterAFailureOnlyIfItCanTellOfIt(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, streamedCards).hook(failCalls(isLoad, errCardsDown), nil)
	if err := c.React(c.Ctx, inDeck(1), cache.Effects[card]{}); !errors.Is(err, errCardsDown) {
		t.Fatalf("without Failed: %v", err)
	}
	c.Ticking()
	ctx, cancel := context.WithCancel(c.Ctx)
	var entered []card
	var failure error
	err := c.React(ctx, inDeck(1), cache.Effects[card]{
		Failed: func(err error) {
			failure = err
			c.hook(nil, nil)
		},
		Enter: func(row card) { entered = append(entered, row) },
		Ready: cancel,
	})
	if !errors.Is(err, context.Canceled) || !errors.Is(failure, errCardsDown) {
		t.Fatalf("ended with %v after the failure %v", err, failure)
	}
	wantCards(t, entered, 1, 2, 3)
}

func TestLiveQueryEnds(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, eagerCards)
	last := func(loop liveLoop[[]card], want error) {
		t.Helper()
		if err := loop.failure(); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		if _, _, more := loop.pull(); more {
			t.Fatalf("the loop goes on after %v", want)
		}
	}
	last(c.watch(query.All().Limit(-1)).liveLoop, query.ErrInvalid)
	last(c.watch(query.All().Join("x", query.On("id", "absent", "id"))).liveLoop, query.ErrInvalid)

	ctx, cancel := context.WithCancel(c.Ctx)
	cancelled, closed := cardLoop{pullLoop(t, c.Watch(ctx, inDeck(1)))}.want(1, 2, 3), c.watchEagerly(inDeck(1)).want(1, 2, 3)
	cancel()
	last(cancelled.liveLoop, context.Canceled)
	c.OK(c.Close())
	last(closed.liveLoop, cache.ErrClosed)

	c = c.peer().sync("cards", eagerCards)
	dropped := c.watchEagerly(inDeck(1)).want(1, 2, 3)
	c.OK(c.DB.Drop(c.Ctx, "cards"))
	last(dropped.liveLoop, cache.ErrRevoked)
}

// countedWatch counts the transactions of a live query, and its statements that read many rows.
// Transactions are added as each result is yielded, so that a read after it cannot race the test.
func (c *cardRun) countedWatch(q query.Query) (loop cardLoop, transactions, scans *atomic.Int64) {
	transactions, scans = new(atomic.Int64), new(atomic.Int64)
	var begun atomic.Int64
	count := func(s sqltap.Statement, run func() error) error {
		if s.BeginsRead() {
			begun.Add(1)
		}
		if s.Selects("stored_rows") && s.ReadsColumn("stored_rows", "key") { // a read by key knows the key
			scans.Add(1)
		}
		return run()
	}
	return cardLoop{eagerLoop(c.rig, func(ctx context.Context) iter.Seq2[[]card, error] {
		return func(yield func([]card, error) bool) {
			for rows, err := range c.Watch(enginetest.WithHook(ctx, count), q) {
				if transactions.Add(begun.Swap(0)); !yield(rows, err) {
					return
				}
			}
		}
	})}, transactions, scans
}

func TestUnrelatedWorkCostsALiveQueryNoSQL(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, eagerCards)
	other := c.cards().sync("others", eagerCards)
	own, err := c.DB.Claim(c.Ctx, "cards", "test")
	c.OK(err)
	// The first load's notice wakes every live query, so it must have been routed by then.
	earlier := c.watchEagerly(inDeck(2)).want(4, 5, 6)
	c.commit(dropCard(4))
	earlier.want(5, 6)
	c.OK(other.WaitReady(c.Ctx))
	loop, transactions, scans := c.countedWatch(inDeck(1).Limit(2))
	loop.want(1, 2)
	if scans.Swap(0) == 0 {
		t.Fatal("the first result's scan was not counted")
	}
	transactions.Store(0)

	for i := range 20 {
		c.OK(own.Renew(c.Ctx))
		other.commit(putCard(1, 1, i))
		c.commit(putCard(9, 3, i), putCard(3, 1, 100+i)) // the second is in the filter, past the window
	}
	for i := 0; i < 300 && !racetest.Short(); i++ { // more than the change log keeps
		c.commit(putCard(9, 3, -i))
	}
	c.commit(putCard(2, 1, 5))
	loop.want(2, 1)
	// A read takes two: one read for the change, and a wake-up can be left over from the first.
	if n := transactions.Load(); n > 4 || scans.Load() > 0 {
		t.Fatalf("the live query ran %d transactions and %d scans", n, scans.Load())
	}
}

func TestStalledConsumerHoldsUpNothing(t *testing.T) {
	t.Parallel()
	if racetest.Short() {
		t.Skip("it writes 94 MiB")
	}
	c := newCardRun(t, eagerCards)
	stalled, quick := c.watch(inDeck(1)).want(1, 2, 3), c.watchEagerly(inDeck(1)).want(1, 2, 3)
	// Past the edge of the change log, which by then has forgotten the first of these.
	c.commit(dropCard(1))
	quick.want(2, 3)
	const commits, rowBytes, bound = 300, 320 << 10, 72 << 20
	for i := range commits {
		filler, _ := json.Marshal(strings.Repeat(string(rune('a'+i%26)), rowBytes))
		c.OK(c.WaitTransaction(c.Ctx, c.server.Commit(putCard(2, 1, 31+i), enginetest.Put("big", `{"filler":`+string(filler)+`}`))))
		quick.want(3, 2)
	}
	if wal, err := os.Stat(c.Path + "-wal"); err != nil || wal.Size() > bound {
		t.Errorf("the WAL is %+v, %v after %d bytes of commits", wal, err, commits*rowBytes)
	}
	if got, want := stalled.next(), []card{{3, 1, 30}, {2, 1, 30 + commits}}; !slices.Equal(got, want) {
		t.Fatalf("the stalled consumer got %v, want the newest result %v", got, want)
	}
}

func TestWatcherThatWritesElsewhereIsNotWokenByIt(t *testing.T) {
	t.Parallel()
	c := newCardRun(t, eagerCards)
	other := c.cards().sync("others", eagerCards)
	var results [][]card
	for rows, err := range c.Watch(c.Ctx, inDeck(1)) {
		c.OK(err)
		if results = append(results, rows); len(results) == 2 {
			break
		}
		other.commit(putCard(1, 1, 1))
		c.commit(dropCard(1))
	}
	wantCards(t, results[1], 2, 3)
}
