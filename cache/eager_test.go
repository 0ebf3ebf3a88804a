package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var errUnplugged = errors.New("the network is unplugged")

func TestStoredRowsAreServedAtOnceAndOffline(t *testing.T) {
	r := newEngineRig(t)
	run, p := r.sync()
	r.same("cold", r.status(run).State, cache.Loading)
	r.pull(p, "").answer("1", keyed("a", "b")...)
	r.ok(run.WaitSynced(r.ctx))
	s, confirmed := r.status(run), r.clock.Now()
	r.same("loaded", []any{s.State, s.Ready, s.Leader, s.Rows, s.Received, s.Written}, "[live true true 2 2 2]")

	r.restart()
	r.clock.Add(time.Hour)
	run, p = r.sync(steady()...)
	r.ok(run.WaitReady(r.ctx))
	r.shows(run, "a b")
	s = r.status(run)
	r.same("restarted", []any{s.State, s.ConfirmedAt.Equal(confirmed)}, "[stored true]")

	r.pull(p, "1").fail(errUnplugged, keyed("torn")...)
	s = r.reaches(run, cache.Offline)
	r.is(s.Err, errUnplugged)
	r.same("offline", []any{s.Ready, s.Since.Equal(r.clock.Now())}, "[true true]")
	r.shows(run, "a b")

	fresh := r.begin(run.WaitFresh)
	r.pull(p, "1").answer("2", keyed("c")...)
	r.ok(fresh())
	r.reaches(run, cache.Live)
	r.shows(run, "a b c")
}

func TestColdReadSaysWhyAndIsNeverEmpty(t *testing.T) {
	r := newEngineRig(t, tapped())
	run, p := r.sync()
	r.pull(p, "").fail(errUnplugged, keyed("torn")...)
	r.reaches(run, cache.Offline)
	view := cache.View[keyedRow](run)
	for _, read := range []func(context.Context) error{
		run.WaitReady,
		func(ctx context.Context) error { return errOnly(view.Find(ctx, query.All())) },
		func(ctx context.Context) error { return errOnly(view.Count(ctx, query.All())) },
		func(ctx context.Context) error { return errOnly(view.Get(ctx, "torn")) },
	} {
		var cancel context.CancelFunc
		begun := 0
		ctx, cancel := context.WithCancel(r.tap(func(s sqltap.Statement, run func() error) error {
			if s.SQL == "BEGIN" {
				if begun++; begun == 2 {
					cancel()
				}
			}
			return run()
		}))
		r.is(read(ctx), cache.ErrNotReady, errUnplugged, context.Canceled)
		cancel()
	}
}

// pause waits for the leader to begin a pause whose length is jittered, and new.
func (r *engineRig) pause(seen map[time.Duration]bool) time.Duration {
	r.Helper()
	d := r.timer(func(d time.Duration) bool { return d < time.Hour && d%(250*time.Millisecond) != 0 && !seen[d] })
	seen[d] = true
	return d
}

func TestBackoffDoublesToACeilingAndStartsOverAfterASuccess(t *testing.T) {
	r := newEngineRig(t)
	run, p := r.sync(steady()...)
	seen, began := map[time.Duration]bool{}, r.clock.Now()
	fail := func(token string, ceiling time.Duration) {
		r.pull(p, token).fail(errUnplugged)
		d := r.pause(seen)
		if d < ceiling/2 || d >= ceiling {
			t.Fatalf("paused for %v under a ceiling of %v", d, ceiling)
		}
		r.clock.Add(d)
	}
	for i := range 10 {
		fail("", min(250*time.Millisecond<<i, 30*time.Second))
	}
	r.same("failing since the first failure", r.status(run).Since.Equal(began), true)
	r.pull(p, "").answer("1")
	fail("1", 250*time.Millisecond)
}

func TestRetryAfterHoldsBackEvenAWaitForFreshness(t *testing.T) {
	r := newEngineRig(t)
	run, p := r.sync(steady()...)
	r.pull(p, "").fail(&source.HTTPError{Status: http.StatusTooManyRequests, RetryAfter: 7 * time.Minute})
	r.timer(func(d time.Duration) bool { return d == 7*time.Minute })
	r.clock.Add(5 * time.Minute)
	fresh := r.begin(run.WaitFresh)
	r.timer(func(d time.Duration) bool { return d == 2*time.Minute })
	r.clock.Add(2 * time.Minute)
	r.pull(p, "").answer("1")
	r.ok(fresh())
}

func TestPermanentFailureResignsAndKeepsRowsReadable(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	r.pull(p, "loaded").fail(&source.HTTPError{Status: http.StatusForbidden})
	r.is(run.WaitSynced(r.ctx), source.ErrPermanent)
	r.until("it resigned", func() bool { return !r.status(run).Leader })
	r.same("the state", r.status(run).State, cache.Failed)
	r.shows(run, "a")

	peer, better := r.sync()
	r.clock.Add(1)
	r.pull(better, "loaded").answer("2", keyed("b")...)
	r.ok(peer.WaitSynced(r.ctx))
	r.reaches(run, cache.Live)
	r.shows(run, "a b")
}

func TestPermanentFailureEndsAColdReadUntilItIsMended(t *testing.T) {
	r := newEngineRig(t)
	run, p := r.sync()
	r.pull(p, "").fail(source.Permanent(errUnplugged))
	r.is(errOnly(r.find(run)), cache.ErrNotReady, source.ErrPermanent, errUnplugged)
	fresh := r.begin(run.WaitFresh)
	r.pull(p, "").answer("1", keyed("a")...)
	r.ok(fresh())
	r.shows(run, "a")
}

func TestRunRenewsItsClaim(t *testing.T) {
	r := newEngineRig(t)
	_, p := r.sync()
	r.pull(p, "").answer("1")
	first := r.generations()[0].Claims[0].ID
	for range 4 {
		r.clock.Add(2 * time.Minute)
		r.until("the claim was renewed", func() bool {
			r.clock.Add(100 * time.Millisecond)
			return r.generations()[0].Claims[0].Expiry.Sub(r.clock.Now()) > 3*time.Minute
		})
	}
	r.same("the claim", r.generations()[0].Claims[0].ID, first)
}

func TestRunRecoversFromExpiryAndResumes(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	late := r.pull(p, "loaded")
	r.clock.Add(time.Hour)
	late.answer("late", keyed("late")...)
	r.shows(run, "a")
	r.pull(p, "loaded").answer("2", keyed("b")...)
	r.pull(p, "2")
	r.shows(run, "a b")
}

func TestRunWhoseGenerationWasReclaimedReadsTheHead(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("old"))
	run, _ := r.sync()
	c := r.claim(steady()...)
	r.ok(c.Rotate(r.ctx))
	r.clock.Add(time.Hour)
	r.ok(r.db.Reclaim(r.ctx))
	r.same("generations", len(r.generations()), 1)
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	r.is(errOnly(cache.View[keyedRow](run).Find(ctx, query.All())), context.DeadlineExceeded)
}

func TestFollowerSeesItsLeadersStatusAndTakesOver(t *testing.T) {
	r := newEngineRig(t)
	leader, p := r.sync(steady()...)
	own := newPuppet()
	follower := sure(r.open().Sync(r.ctx, "todos", own, steady()...))(t)
	r.pull(p, "").answer("1", keyed("a")...)
	r.shows(follower, "a")
	r.same("who leads", []bool{r.status(leader).Leader, r.status(follower).Leader}, "[true false]")

	poll := r.pull(p, "1")
	r.same("the second pull waits", poll.Wait, true)
	fresh := r.begin(follower.WaitFresh)
	r.fresh(p, "1").answer("2", keyed("b")...)
	r.ok(fresh())
	r.is(poll.ctx.Err(), context.Canceled)
	r.shows(follower, "a b")

	r.pull(p, "2").fail(errUnplugged)
	s := r.reaches(follower, cache.Offline)
	r.same("the follower's error", []any{s.Err, s.Since.Equal(r.clock.Now())}, []any{errUnplugged, true})

	r.ok(leader.Close())
	r.pull(own, "2").answer("3", keyed("c")...)
	r.same("the follower leads", r.reaches(follower, cache.Live).Leader, true)
	r.shows(follower, "a b c")
}

func TestWaitFreshIsNotAnsweredByAPullBegunBeforeIt(t *testing.T) {
	r := newEngineRig(t, tapped())
	run, p := r.sync()
	early := r.pull(p, "")
	fresh := make(chan error, 1)
	ctx := r.at("asked = asked + 1", func() { early.answer("1", keyed("a")...) })
	go func() {
		err := run.WaitFresh(ctx)
		fresh <- errors.Join(err, errOnly(cache.View[keyedRow](run).Get(r.ctx, "b")))
	}()
	r.fresh(p, "1").answer("2", keyed("b")...)
	r.ok(<-fresh)
}

func TestMaxAgeSkipsTheNetworkAcrossRestarts(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	r.restart()
	r.clock.Add(20 * time.Minute)
	run, p := r.sync(steady(cache.MaxAge(time.Hour))...)
	r.ok(run.WaitSynced(r.ctx))
	r.timer(func(d time.Duration) bool { return d == 40*time.Minute })
	r.clock.Add(40 * time.Minute)
	r.pull(p, "loaded").answer("2")

	r.timer(func(d time.Duration) bool { return d == time.Hour })
	fresh := r.begin(run.WaitFresh)
	r.pull(p, "2").answer("3")
	r.ok(fresh())

	r.restart()
	r.clock.Add(-time.Minute) // so the copy's age is unknown
	_, p = r.sync(cache.MaxAge(time.Hour))
	r.pull(p, "3")
}

func TestNewSchemaVersionFetchesEverythingOnce(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("v1"), cache.SchemaVersion(1))
	one, p1 := r.sync(cache.SchemaVersion(1))
	two, p2 := r.sync(cache.SchemaVersion(2))
	r.pull(p2, "").answer("two", keyed("v2")...)
	r.pull(p1, "loaded").answer("one")
	r.pull(p2, "two")
	r.pull(p1, "one")
	r.shows(one, "v1")
	r.shows(two, "v2")
}

func TestResyncShowsTheOldRowsUntilItSucceedsAndOutlivesItsRun(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("old"))
	run, p := r.sync()
	r.pull(p, "loaded").answer("1")
	r.pull(p, "1")
	resync := r.begin(run.Resync)
	r.fresh(p, "").fail(errUnplugged, padded(30, 100_000, "x")...)
	r.reaches(run, cache.Offline)
	r.shows(run, "old")
	r.restart()
	r.is(resync(), cache.ErrClosed)

	run, p = r.sync()
	r.pull(p, "").answer("2", keyed("new")...)
	r.pull(p, "2")
	r.shows(run, "new")
	resync = r.begin(run.Resync)
	r.fresh(p, "").answer("3")
	r.ok(resync())
	r.shows(run, "")
}

func TestIncompatibleTokenRotatesAndLoadsAgain(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("old"))
	run, p := r.sync()
	before := r.status(run).PhysicalID
	r.pull(p, "loaded").fail(fmt.Errorf("an old format: %w", source.ErrIncompatible))
	r.pull(p, "").answer("1", keyed("new")...)
	r.shows(run, "new")
	r.same("it moved", r.status(run).PhysicalID != before, true)
}

func TestPatchToAnAbsentRowStartsOverOnce(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	r.pull(p, "loaded").answer("1", append(keyed("b"), patchOf("ghost", `{"k":"part"}`))...)
	again := r.pull(p, "")
	r.shows(run, "a")
	again.answer("2", keyed("b", "ghost")...)
	r.pull(p, "2")
	r.shows(run, "b ghost")
}

func TestWallClockJumpEndsALongPoll(t *testing.T) {
	r := newEngineRig(t)
	_, p := r.sync(cache.Lifetime(time.Hour))
	r.pull(p, "").answer("1")
	silent := r.pull(p, "1")
	r.timer(func(d time.Duration) bool { return d == 10*time.Second/3 })
	r.clock.Add(time.Minute)
	r.fresh(p, "1")
	r.is(silent.ctx.Err(), context.Canceled)
}

func TestCleanRestartLeavesNoGoroutineAndNothingReady(t *testing.T) {
	before := goleak.IgnoreCurrent()
	r := newEngineRig(t)
	run, p := r.sync()
	follower := sure(r.db.Follow(r.ctx, "todos"))(t)
	pull, ready := r.pull(p, ""), r.begin(run.WaitReady)
	r.ok(r.db.Close())
	r.is(pull.ctx.Err(), context.Canceled)
	for _, err := range []error{
		ready(), run.Close(), run.WaitFresh(r.ctx), errOnly(run.Status(r.ctx)), errOnly(r.find(follower)),
		errOnly(r.db.Sync(r.ctx, "todos", p)),
	} {
		r.is(err, cache.ErrClosed)
	}
	r.ok(goleak.Find(before))
}

func TestFollowMovesToTheNewestReadyHeadOfItsScope(t *testing.T) {
	r := newEngineRig(t)
	r.store("todos", keyed("bo's"), cache.Scope("bo"), cache.SchemaVersion(9))
	run := sure(r.open().Follow(r.ctx, "todos"))(t)
	r.same("with no head", r.status(run).Ready, false)
	r.store("todos", keyed("v1"), cache.SchemaVersion(1))
	r.shows(run, "v1")
	next := r.claim(cache.SchemaVersion(2))
	r.shows(run, "v1")
	r.shows(r.db.Peek("todos"), "v1")
	r.load(next, keyed("v2")...)
	r.shows(r.db.Peek("todos"), "v2")
	r.until("it moved", func() bool { return r.status(run).PhysicalID == next.Generation().PhysicalID })
	r.shows(run, "v2")
}

func TestPeekWritesNothingAndSaysWhyItCannotAnswer(t *testing.T) {
	r := newEngineRig(t, tapped())
	run, p := r.sync()
	r.pull(p, "").fail(errUnplugged)
	r.until("a peek gave the reason", func() bool {
		err := errOnly(r.find(r.db.Peek("todos")))
		r.is(err, cache.ErrNotReady)
		return strings.Contains(err.Error(), errUnplugged.Error())
	})
	r.ok(run.Close())
	r.store("todos", keyed("a"))
	r.ctx = r.tap(func(s sqltap.Statement, run func() error) error {
		if s.SQL == "BEGIN IMMEDIATE" {
			t.Error("a peek took the write lock")
		}
		return run()
	})
	r.shows(r.db.Peek("todos"), "a")
	r.is(errOnly(r.find(r.db.Peek("todos", cache.Scope("bo")))), cache.ErrNotReady)
	r.is(errOnly(r.find(r.db.Peek(""))), cache.ErrInvalidOption)
}
