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
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var errUnplugged = errors.New("the network is unplugged")

func TestStoredRowsAreServedAtOnceAndOffline(t *testing.T) {
	r := newRig(t)
	run, p := r.sync()
	r.Same("cold", r.status(run).State, cache.Loading)
	r.pull(p, "").answer("1", keyed("a", "b")...)
	r.OK(run.WaitSynced(r.Ctx))
	s, confirmed := r.status(run), r.Clock.Now()
	r.Same("loaded", []any{s.State, s.Ready, s.Leader, s.Rows, s.Received, s.Written}, "[live true true 2 2 2]")

	r.Restart()
	r.Clock.Add(time.Hour)
	run, p = r.sync(steady()...)
	r.OK(run.WaitReady(r.Ctx))
	r.shows(run, "a b")
	s = r.status(run)
	r.Same("restarted", []any{s.State, s.ConfirmedAt.Equal(confirmed)}, "[stored true]")

	r.pull(p, "1").fail(errUnplugged, keyed("torn")...)
	s = r.reaches(run, cache.Offline)
	r.Is(s.Err, errUnplugged)
	r.Same("offline", []any{s.Ready, s.Since.Equal(r.Clock.Now())}, "[true true]")
	r.shows(run, "a b")

	fresh := r.begin(run.WaitFresh)
	r.pull(p, "1").answer("2", keyed("c")...)
	r.OK(fresh())
	r.reaches(run, cache.Live)
	r.shows(run, "a b c")
}

func TestColdReadSaysWhyAndIsNeverEmpty(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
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
		ctx, cancel := context.WithCancel(r.Tap(func(s sqltap.Statement, run func() error) error {
			if s.BeginsRead() {
				if begun++; begun == 2 {
					cancel()
				}
			}
			return run()
		}))
		r.Is(read(ctx), cache.ErrNotReady, errUnplugged, context.Canceled)
		cancel()
	}
}

func TestBackoffDoublesToACeilingAndStartsOverAfterASuccess(t *testing.T) {
	r := newRig(t)
	run, p := r.sync(steady()...)
	seen, began := map[time.Duration]bool{}, r.Clock.Now()
	// fail fails a pull, and steps the clock from timer to timer until the next one comes.
	fail := func(pull *puppetPull, token string, ceiling time.Duration) (next *puppetPull) {
		failed := r.Clock.Now()
		pull.fail(errUnplugged)
		r.quietFor(p, ceiling/2-1)
		for next == nil && r.Clock.Now().Sub(failed) < ceiling && r.Clock.Next() {
			next = r.offered(p)
		}
		d := r.Clock.Now().Sub(failed)
		if next == nil || d >= ceiling || seen[d] {
			t.Fatalf("paused for %v under a ceiling of %v, after pauses of %v", d, ceiling, seen)
		}
		seen[d] = true // each is jittered afresh
		r.Same("the pull's token", string(next.Token), token)
		return next
	}
	pull := r.pull(p, "")
	for i := range 10 {
		pull = fail(pull, "", min(250*time.Millisecond<<i, 30*time.Second))
	}
	r.Same("failing since the first failure", r.status(run).Since.Equal(began), true)
	pull.answer("1")
	fail(r.pull(p, "1"), "1", 250*time.Millisecond)
}

func TestRetryAfterHoldsBackEvenAWaitForFreshness(t *testing.T) {
	r := newRig(t)
	run, p := r.sync(steady()...)
	r.pull(p, "").fail(&source.HTTPError{Status: http.StatusTooManyRequests, RetryAfter: 7 * time.Minute})
	r.quietFor(p, 5*time.Minute)
	fresh := r.begin(run.WaitFresh)
	r.pullAfter(p, "", 2*time.Minute).answer("1")
	r.OK(fresh())
}

func TestPermanentFailureResignsAndKeepsRowsReadable(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	r.pull(p, "loaded").fail(&source.HTTPError{Status: http.StatusForbidden})
	r.Is(run.WaitSynced(r.Ctx), source.ErrPermanent)
	r.Until("it resigned", func() bool { return !r.status(run).Leader })
	r.Same("the state", r.status(run).State, cache.Failed)
	r.shows(run, "a")

	peer, better := r.sync()
	r.Clock.Add(1)
	r.pull(better, "loaded").answer("2", keyed("b")...)
	r.OK(peer.WaitSynced(r.Ctx))
	r.reaches(run, cache.Live)
	r.shows(run, "a b")
}

func TestPermanentFailureEndsAColdReadUntilItIsMended(t *testing.T) {
	r := newRig(t)
	run, p := r.sync()
	r.pull(p, "").fail(source.Permanent(errUnplugged))
	r.Is(errOnly(r.find(run)), cache.ErrNotReady, source.ErrPermanent, errUnplugged)
	fresh := r.begin(run.WaitFresh)
	r.pull(p, "").answer("1", keyed("a")...)
	r.OK(fresh())
	r.shows(run, "a")
}

func TestRunRenewsItsClaim(t *testing.T) {
	r := newRig(t)
	_, p := r.sync()
	r.pull(p, "").answer("1")
	first := r.generations()[0].Claims[0].ID
	for range 4 {
		r.Clock.Add(2 * time.Minute)
		r.Until("the claim was renewed", func() bool {
			r.Clock.Add(100 * time.Millisecond)
			return r.generations()[0].Claims[0].Expiry.Sub(r.Clock.Now()) > 3*time.Minute
		})
	}
	r.Same("the claim", r.generations()[0].Claims[0].ID, first)
}

func TestRunRecoversFromExpiryAndResumes(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	late := r.pull(p, "loaded")
	r.Clock.Add(time.Hour)
	late.answer("late", keyed("late")...)
	r.shows(run, "a")
	r.pull(p, "loaded").answer("2", keyed("b")...)
	r.pull(p, "2")
	r.shows(run, "a b")
}

func TestRunWhoseGenerationWasReclaimedReadsTheHead(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("old"))
	run, _ := r.sync()
	c := r.claim(steady()...)
	r.OK(c.Rotate(r.Ctx))
	r.Clock.Add(time.Hour)
	r.OK(r.DB.Reclaim(r.Ctx))
	r.Same("generations", len(r.generations()), 1)
	ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
	defer cancel()
	r.Is(errOnly(cache.View[keyedRow](run).Find(ctx, query.All())), context.DeadlineExceeded)
}

func TestFollowerSeesItsLeadersStatusAndTakesOver(t *testing.T) {
	r := newRig(t)
	leader, p := r.sync(steady()...)
	own := newPuppet()
	follower := sure(r.Open().Sync(r.Ctx, "todos", own, steady()...))(t)
	r.pull(p, "").answer("1", keyed("a")...)
	r.shows(follower, "a")
	r.Same("who leads", []bool{r.status(leader).Leader, r.status(follower).Leader}, "[true false]")

	poll := r.pull(p, "1")
	r.Same("the second pull waits", poll.Wait, true)
	fresh := r.begin(follower.WaitFresh)
	r.fresh(p, "1").answer("2", keyed("b")...)
	r.OK(fresh())
	r.Is(poll.ctx.Err(), context.Canceled)
	r.shows(follower, "a b")

	r.pull(p, "2").fail(errUnplugged)
	s := r.reaches(follower, cache.Offline)
	r.Same("the follower's error", []any{s.Err, s.Since.Equal(r.Clock.Now())}, []any{errUnplugged, true})

	r.OK(leader.Close())
	r.pull(own, "2").answer("3", keyed("c")...)
	r.Same("the follower leads", r.reaches(follower, cache.Live).Leader, true)
	r.shows(follower, "a b c")
}

func TestWaitFreshIsNotAnsweredByAPullBegunBeforeIt(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	run, p := r.sync()
	early := r.pull(p, "")
	fresh := make(chan error, 1)
	ctx := r.At(func(s sqltap.Statement) bool { return s.Updates("positions", "asked") }, func() { early.answer("1", keyed("a")...) })
	go func() {
		err := run.WaitFresh(ctx)
		fresh <- errors.Join(err, errOnly(cache.View[keyedRow](run).Get(r.Ctx, "b")))
	}()
	r.fresh(p, "1").answer("2", keyed("b")...)
	r.OK(<-fresh)
}

func TestMaxAgeSkipsTheNetworkAcrossRestarts(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.Restart()
	r.Clock.Add(20 * time.Minute)
	run, p := r.sync(steady(cache.MaxAge(time.Hour))...)
	r.OK(run.WaitSynced(r.Ctx))
	r.pullAfter(p, "loaded", 40*time.Minute).answer("2")

	r.quietFor(p, time.Hour-1)
	fresh := r.begin(run.WaitFresh)
	r.pull(p, "2").answer("3")
	r.OK(fresh())

	r.Restart()
	r.Clock.Add(-time.Minute) // so the copy's age is unknown
	_, p = r.sync(cache.MaxAge(time.Hour))
	r.pull(p, "3")
}

func TestNewSchemaVersionFetchesEverythingOnce(t *testing.T) {
	r := newRig(t)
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
	r := newRig(t)
	r.store("todos", keyed("old"))
	run, p := r.sync()
	r.pull(p, "loaded").answer("1")
	r.pull(p, "1")
	resync := r.begin(run.Resync)
	r.fresh(p, "").fail(errUnplugged, padded(30, 100_000, "x")...)
	r.reaches(run, cache.Offline)
	r.shows(run, "old")
	r.Restart()
	r.Is(resync(), cache.ErrClosed)

	run, p = r.sync()
	r.pull(p, "").answer("2", keyed("new")...)
	r.pull(p, "2")
	r.shows(run, "new")
	resync = r.begin(run.Resync)
	r.fresh(p, "").answer("3")
	r.OK(resync())
	r.shows(run, "")
}

func TestIncompatibleTokenRotatesAndLoadsAgain(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("old"))
	run, p := r.sync()
	before := r.status(run).PhysicalID
	r.pull(p, "loaded").fail(fmt.Errorf("an old format: %w", source.ErrIncompatible))
	r.pull(p, "").answer("1", keyed("new")...)
	r.shows(run, "new")
	r.Same("it moved", r.status(run).PhysicalID != before, true)
}

func TestPatchToAnAbsentRowStartsOverOnce(t *testing.T) {
	r := newRig(t)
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
	r := newRig(t)
	_, p := r.sync(cache.Lifetime(time.Hour))
	r.pull(p, "").answer("1")
	silent := r.pull(p, "1")
	r.Idle()
	r.Clock.Add(time.Minute)
	r.fresh(p, "1")
	r.Is(silent.ctx.Err(), context.Canceled)
}

func TestCleanRestartLeavesNoGoroutineAndNothingReady(t *testing.T) {
	before := goleak.IgnoreCurrent()
	r := newRig(t)
	run, p := r.sync()
	follower := sure(r.DB.Follow(r.Ctx, "todos"))(t)
	pull, ready := r.pull(p, ""), r.begin(run.WaitReady)
	r.OK(r.DB.Close())
	r.Is(pull.ctx.Err(), context.Canceled)
	for _, err := range []error{
		ready(), run.Close(), run.WaitFresh(r.Ctx), errOnly(run.Status(r.Ctx)), errOnly(r.find(follower)),
		errOnly(r.DB.Sync(r.Ctx, "todos", p)),
	} {
		r.Is(err, cache.ErrClosed)
	}
	r.OK(goleak.Find(before))
}

func TestFollowMovesToTheNewestReadyHeadOfItsScope(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("bo's"), cache.Scope("bo"), cache.SchemaVersion(9))
	run := sure(r.Open().Follow(r.Ctx, "todos"))(t)
	r.Same("with no head", r.status(run).Ready, false)
	r.store("todos", keyed("v1"), cache.SchemaVersion(1))
	r.shows(run, "v1")
	next := r.claim(cache.SchemaVersion(2))
	r.shows(run, "v1")
	r.shows(r.DB.Peek("todos"), "v1")
	r.load(next, keyed("v2")...)
	r.shows(r.DB.Peek("todos"), "v2")
	r.Until("it moved", func() bool { return r.status(run).PhysicalID == next.Generation().PhysicalID })
	r.shows(run, "v2")
}

func TestPeekWritesNothingAndSaysWhyItCannotAnswer(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	run, p := r.sync()
	r.pull(p, "").fail(errUnplugged)
	r.Until("a peek gave the reason", func() bool {
		err := errOnly(r.find(r.DB.Peek("todos")))
		r.Is(err, cache.ErrNotReady)
		return strings.Contains(err.Error(), errUnplugged.Error())
	})
	r.OK(run.Close())
	r.store("todos", keyed("a"))
	r.Ctx = r.Tap(func(s sqltap.Statement, run func() error) error {
		if s.BeginsWrite() {
			t.Error("a peek took the write lock")
		}
		return run()
	})
	r.shows(r.DB.Peek("todos"), "a")
	r.Is(errOnly(r.find(r.DB.Peek("todos", cache.Scope("bo")))), cache.ErrNotReady)
	r.Is(errOnly(r.find(r.DB.Peek(""))), cache.ErrInvalidOption)
}
