package powersync_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

func TestTablesCommitTogetherAtTheLastCheckpoint(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a, b := newBucket("a", put(1, "lists/1", "l1")), newBucket("b", put(2, "todos/1", "t1"))
	c.whole(a, b)
	r.shows("lists/l1 todos/t1")
	c.send(diff(a.add(put(3, "lists/1", "l2")), b.add(put(4, "todos/1", "t2"))), a.data(), `{"token_expires_in":3000}`, `{"new_kind":1}`, "\r")
	c.send(diff(a.add(put(5, "lists/1", "l3"))), a.data(), b.data(), complete)
	r.shows("lists/l3 todos/t2")
}

func TestARowShowsItsLatestVersionAndLeavesWithItsLast(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a := newBucket("a", put(2, "todos/1/x", "ax"), put(3, "todos/1/y", "ay"), put(4, "lists/1", "l"))
	b, other := newBucket("b", put(1, "todos/1/x", "b")), newBucket("c", put(5, "todos/1/x", "c"))
	c.whole(other, a, b)
	r.shows("lists/l todos/c")
	c.send(leave("c"), complete)
	r.shows("lists/l todos/ay")
	c.update(a.add(remove(6, "todos/1/y"), remove(7, "todos/absent")))
	r.shows("lists/l todos/ax")
	c.update(a.add(remove(8, "todos/1/x")))
	r.shows("lists/l todos/b")
	c.update(b.add(remove(9, "todos/1/x")))
	r.shows("lists/l")
}

func TestABucketThatLeavesAndReturnsStartsAgain(t *testing.T) {
	r, c := started(t, powersync.Service{})
	c.whole(newBucket("a", put(1, "lists/1", "l")), newBucket("b", put(2, "todos/1", "old")))
	r.shows("lists/l todos/old")
	c.send(leave("b"))
	c.update(newBucket("b", put(3, "todos/2", "new")))
	r.shows("lists/l todos/new")
}

func TestMoveAndClearCountTowardsTheChecksum(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a := newBucket("a", put(1, "todos/1", "gone"), op{ID: 2, Kind: "MOVE", Checksum: 1 << 31}, put(3, "todos/2", "shared"))
	c.whole(a, newBucket("b", put(4, "todos/2", "shared")))
	r.shows("todos/gone todos/shared")
	c.update(newBucket("a", op{ID: 8, Kind: "CLEAR", Checksum: 1<<32 - 7}, put(9, "todos/3", "new")))
	r.shows("todos/shared todos/new")
}

func TestAWrongChecksumHasOnlyItsBucketFetchedAgain(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a, b := newBucket("a", put(1, "lists/1", "l1")), newBucket("b", put(2, "todos/1", "stale"))
	c.whole(a, b)
	r.shows("lists/l1 todos/stale")
	right := newBucket("b", put(5, "todos/2", "right"))
	c.send(diff(a.add(put(3, "lists/1", "l2")), right), a.data(), b.add(put(4, "lists/1", "wrong")).data(), complete)
	r.stream(map[string]int{"a": 3}).whole(a, right)
	r.shows("lists/l2 todos/right")
}

func TestAChecksumThatStaysWrongCommitsNothing(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a := newBucket("a", put(1, "todos/1", "old"))
	c.whole(a)
	r.shows("todos/old")
	a.add(put(2, "todos/1", "new"))
	c.send(diff(a), newBucket("a", put(3, "todos/1", "wrong")).data(), complete)
	r.stream(nil).send(checkpoint(a), complete)
	r.fails(source.ErrMalformed, "still wrong")
	r.retry()
	r.stream(map[string]int{"a": 1}).whole(a)
	r.shows("todos/new")
}

func TestUrgentBucketsShowFirst(t *testing.T) {
	r, c := started(t, powersync.Service{})
	urgent, slow := newBucket("a", put(1, "lists/1", "l1")), newBucket("b", put(2, "todos/1", "t1"))
	urgent.priority = 1
	c.send(checkpoint(urgent, slow), urgent.data(), partial(1), slow.data(), complete)
	r.shows("lists/l1 todos/t1") // a first load is ready only as a whole

	c.send(diff(urgent.add(put(3, "lists/1", "l2")), slow.add(put(4, "todos/1", "t2"))), urgent.data(), partial(1))
	r.shows("lists/l2 todos/t1")
	c.send(slow.data(), complete)
	r.shows("lists/l2 todos/t2")

	// A row on its way to a less urgent bucket is never missing.
	c.send(diff(urgent.add(remove(5, "lists/1")), slow.add(put(6, "lists/1", "l3"))), urgent.data(), partial(1), slow.data(), complete)
	r.shows("lists/l3 todos/t2")

	// Nor does a part of a bucket show, when a checkpoint overtakes it.
	c.send(diff(slow.add(put(7, "todos/1", "half"))), slow.data())
	c.send(diff(urgent.add(put(8, "lists/2", "m")), slow.add(put(9, "todos/1", "t3"))), urgent.data(), partial(1), slow.data(), complete)
	r.shows("lists/l3 lists/m todos/t3")
}

func TestARowOfABucketThatLeavesIsNotMissingOnItsWayToAnother(t *testing.T) {
	r, c := started(t, powersync.Service{})
	urgent, slow := newBucket("a", put(1, "lists/1", "l1")), newBucket("b", put(2, "todos/1", "t1"))
	urgent.priority = 1
	c.whole(urgent, slow, newBucket("leaves", put(3, "todos/2", "moves")))
	r.shows("lists/l1 todos/t1 todos/moves")

	urgent.add(put(4, "lists/1", "l2"))
	slow.add(put(5, "todos/2", "moves"))
	c.send(checkpoint(urgent, slow), urgent.data(), partial(1), slow.data(), complete)
	if got := r.until(func(s step) bool { return s.rows != r.rows }); got.rows != "lists/l2 todos/t1 todos/moves" {
		t.Fatalf("law AtomicCommit violated: a commit shows %q", got.rows)
	}
}

func TestAnEarlyCommitIsNotFresh(t *testing.T) {
	r, c := started(t, powersync.Service{})
	urgent, slow := newBucket("a", put(1, "lists/1", "l1")), newBucket("b", put(2, "todos/1", "t1"))
	urgent.priority = 0
	c.whole(urgent, slow)
	r.shows("lists/l1 todos/t1")
	fresh := r.background(r.run.WaitFresh)
	slow.add(put(4, "todos/1", "t2"))
	r.stream(map[string]int{"a": 1, "b": 2}).send(checkpoint(urgent.add(put(3, "lists/1", "l2")), slow), urgent.data(), partial(0))
	r.shows("lists/l2 todos/t1")
	// The wait goes on, and more urgent rows cannot put it off again.
	r.stream(map[string]int{"a": 3, "b": 2}).send(checkpoint(urgent.add(put(5, "lists/1", "l3")), slow), urgent.data(), partial(0), slow.data(), complete)
	r.shows("lists/l3 todos/t2")
	check(t, receive(t, fresh))
}

func numberedTokens() cache.Option {
	var n atomic.Int64
	return cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Authorization": {fmt.Sprint("Bearer secret-token-", n.Add(1))}}}, nil
	})
}

func (c *call) signedBy(n int) *call {
	c.t.Helper()
	if got := c.http.Header.Get("Authorization"); got != fmt.Sprint("Bearer secret-token-", n) {
		c.t.Fatalf("the request has %q, want token %d", got, n)
	}
	return c
}

func TestAnExpiringTokenIsRenewedAndNothingIsLost(t *testing.T) {
	r, c := started(t, powersync.Service{}, numberedTokens())
	c.signedBy(1).fail(http.StatusUnauthorized)
	a, b := newBucket("a", put(1, "lists/1", "l")), newBucket("b", put(2, "todos/1", "t"))
	r.stream(nil).signedBy(2).send(checkpoint(a, b), `{"token_expires_in":31}`, a.data(), `{"token_expires_in":20}`)
	c = r.stream(map[string]int{"a": 1}).signedBy(3)
	c.whole(a, b)
	r.shows("lists/l todos/t")

	after := map[string]int{"a": 1, "b": 2}
	c.send(`{"token_expires_in":0}`)
	r.stream(after).signedBy(4).send(`{"token_expires_in":0}`)
	r.fails(nil, "must give a newer one") // and so it backs off
}

func TestAStreamThatEndsIsOpenedAgainOnce(t *testing.T) {
	r, c := started(t, powersync.Service{})
	c.whole(newBucket("1#a", put(1, "todos/1", "old")))
	r.shows("todos/old")
	c.end()
	c = r.stream(map[string]int{"1#a": 1})
	c.whole(newBucket("2#a", put(2, "todos/2", "new")))
	r.shows("todos/new")
	c.end()
	r.stream(map[string]int{"2#a": 2}).end()
	r.fails(nil, "ended the stream")
}

// large returns a bucket with enough operations for a first load to save its place.
func large(name string) *bucket {
	b := newBucket(name, put(1, "todos/1", "first"))
	for id := 2; id <= 10_000; id++ {
		b.add(op{ID: id, Kind: "MOVE"}.summed())
	}
	return b
}

func TestAFirstLoadGoesOnAfterItIsCutOff(t *testing.T) {
	r, c := started(t, powersync.Service{})
	a, late := large("a"), newBucket("late")
	for id := range 2500 { // enough to be staged
		late.add(put(20_000+id, "notes/"+strconv.Itoa(id), "late"))
	}
	c.send(checkpoint(a), a.data(), diff(late), late.data(), "cut")
	r.fails(source.ErrMalformed, "cut")
	check(t, r.run.Close())
	r.start()
	r.stream(map[string]int{"a": 10_000}).whole(a.add(put(10_001, "todos/2", "second")))
	r.shows("todos/first todos/second")
}

func TestAFirstLoadRemembersThatItGaveUpABucket(t *testing.T) {
	r, c := started(t, powersync.Service{})
	right := newBucket("a", put(7, "todos/2", "right"))
	c.send(checkpoint(right), large("a").data(), complete)
	r.stream(nil).fail(http.StatusServiceUnavailable)
	r.fails(nil, "503")
	r.retry()
	r.stream(nil).whole(right)
	r.shows("todos/right")
}

func TestAnOfflineWriteIsSentAndAWriteCheckpointConfirmsIt(t *testing.T) {
	online := make(chan struct{})
	r, c := started(t, powersync.Service{}, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		select {
		case <-online:
		case <-ctx.Done():
		}
		return source.Receipt{}, ctx.Err()
	}))
	a := newBucket("a", put(1, "todos/1", "old"))
	c.whole(a)
	r.shows("todos/old")
	id, err := r.run.Mutate(r.ctx, mutate.Update("todos", "1", object{"v": "mine"}))
	check(t, err)
	check(t, r.run.Close())

	r.start()
	c = r.stream(map[string]int{"a": 1})
	if row, err := cache.View[object](r.run).First(r.ctx, query.All().From("todos")); err != nil || row["v"] != "mine" {
		t.Fatalf("with a silent service the row is %v, %v", row, err)
	}
	c.whole(a.add(put(2, "todos/1", "theirs")))
	r.shows("todos/theirs")

	close(online)
	ask := receive(t, r.calls)
	if got := ask.http.URL.String(); c.Client == "" || got != "/write-checkpoint2.json?client_id="+c.Client {
		t.Fatalf("the client %q asked for %s", c.Client, got)
	}
	ask.send(`{"data":{"write_checkpoint":"7"}}`)
	ask.end()
	c.send(`{"checkpoint_diff":{"write_checkpoint":"6"}}`, complete)
	c.update(a.add(put(3, "todos/1", "lagging")))
	c.send(diff(a.add(put(4, "todos/1", "mine"))), a.data(), `{"checkpoint_diff":{"write_checkpoint":"8"}}`, complete)
	r.shows("todos/mine")
	check(t, r.run.WaitConfirmed(r.ctx, id))

	r.retry()
	r.stream(map[string]int{"a": 4}) // with no write awaited, it asks for no write checkpoint
}
