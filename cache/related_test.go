package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// In these tests a read is made on one run, and something happens to another run that it reads.

var decksWithCards = query.All().From("decks").OrderBy("name").Include("cards", query.On("id", "cards", "deck"))

// decks starts a second run, which has the decks a and b, and returns a view of it.
func (c *cardRun) decks(options ...cache.Option) cache.Collection[deckOfCards] {
	c.Helper()
	decks := c.cards(putDeck(1, "a"), putDeck(2, "b")).sync("decks", eagerCards, options...)
	c.OK(decks.WaitSynced(c.Ctx))
	return cache.View[deckOfCards](decks.Run)
}

func TestAJoinWaitsForTheRebaseOfAnotherCollection(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	var pause enginetest.Gate
	a.mutate(r.pausing(&pause).With(bin{"a", 1}))

	var labels enginetest.Server
	labels.Commit(enginetest.Put("a", `{"id":"a"}`))
	type label struct {
		Bin bin `json:"bin"`
	}
	view := cache.View[label](sure(a.DB.Sync(r.Ctx, "labels", enginetest.Source{Server: &labels}))(t))
	joined := query.All().Join("bin", query.On("id", "bins", "id"))
	r.Same("the rows", sure(view.Find(r.Ctx, joined))(t), "[{a=1}]")

	pause.Shut()
	r.set(bin{"a", 10})
	a.fresh()
	r.UntilHeld(&pause)
	r.Same("the confirmed rows", sure(view.Confirmed().Find(r.Ctx, joined))(t), "[{a=10}]")
	answer := make(chan string, 1)
	go func() { answer <- fmt.Sprint(view.Find(r.Ctx, joined)) }()
	r.Idle()
	pause.Open(nil)
	r.Same("the rows of a read that began amid the rebase", <-answer, "[{a=11}] <nil>")
}

func TestAReadOutlastsTheClaimOfAnotherCollection(t *testing.T) {
	cards := newCardRun(t, streamedCards)
	decks := cards.decks(cache.Lifetime(1000*time.Hour), cache.Lease(1000*time.Hour))
	cards.Same("the rows", sure(decks.Find(cards.Ctx, decksWithCards))(t), "[a123 b456]")
	for i, want := range []string{"[a23 b456]", "[a3 b456]"} {
		cards.commit(dropCard(i + 1))
		cards.Idle()
		cards.Clock.Jump(25 * time.Hour) // no timer fires, so the read is the first to meet the expiry
		cards.Same("the rows after an expiry", sure(decks.Find(cards.Ctx, decksWithCards))(t), want)
	}
}

func TestALiveQueryEndsWithAnyRunThatItReads(t *testing.T) {
	for _, end := range []error{cache.ErrClosed, cache.ErrRevoked} {
		cards := newCardRun(t, eagerCards)
		decks := cards.decks()
		loop := eagerLoop(cards.rig, func(ctx context.Context) iter.Seq2[[]deckOfCards, error] { return decks.Watch(ctx, decksWithCards) })
		cards.Same("the first result", loop.next(), "[a123 b456]")
		cards.Idle()
		if errors.Is(end, cache.ErrClosed) {
			cards.OK(cards.Close())
		} else {
			cards.OK(cards.DB.Drop(cards.Ctx, "cards"))
		}
		cards.Is(loop.failure(), end)
	}
}

func TestAReadSaysWhichOtherCollectionHasFailed(t *testing.T) {
	inEveryMode(t, func(t *testing.T, info source.Info) {
		cards := newRig(t).cards(nineCards()...).hook(failCalls(anyCall, source.Permanent(errCardsDown)), nil).sync("cards", info)
		decks := cards.decks()
		for range 2 {
			_, err := decks.Find(cards.Ctx, decksWithCards)
			cards.Is(err, cache.ErrNotReady, errCardsDown)
			notReady, _ := errors.AsType[*cache.NotReadyError](err)
			cards.Same("the collection, and what ended the wait", []any{notReady.Collection, notReady.Ended}, "[cards <nil>]")
		}
	})
}

func TestAPeekJoinsOnlyWhatAnotherCollectionHasWhole(t *testing.T) {
	t.Parallel()
	cards := newCardRun(t, streamedCards)
	cards.decks()
	peek := cache.View[deckOfCards](cards.DB.Peek("decks"))
	cards.wantFound(inDeck(1), 1, 2, 3)
	cards.Is(errOnly(peek.Find(cards.Ctx, decksWithCards)), cache.ErrNotReady)
	cards.wantFound(inDeck(2), 4, 5, 6)
	cards.Same("the rows", sure(peek.Find(cards.Ctx, decksWithCards))(t), "[a123 b456]")
}
