package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// The loop has no Keep and the file no Clock option. The bubble makes the system's clock virtual.
func TestAPlainLoopKeepsItsLeadThroughALongFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.NewRig(t, enginetest.Path(t))
		r.Ctx = t.Context()
		open := func() *cache.Claim { return sure(enginetest.Open(t, r.Path).Claim(r.Ctx, "todos", "test"))(t) }
		leader, follower := open(), open()
		reset := sure(sure(leader.Lead(r.Ctx))(t).Reset(r.Ctx))(t)
		for range 20 {
			time.Sleep(6 * time.Second)
			r.Is(errOnly(follower.Lead(r.Ctx)), cache.ErrFollower)
		}
		r.OK(reset.Commit(r.Ctx, cache.Commit{}))

		// Nothing renews its claim, so a loop that hangs does not lead for ever.
		r.OK(follower.Renew(r.Ctx))
		time.Sleep(3 * time.Minute)
		r.OK(errOnly(follower.Lead(r.Ctx)))
	})
}

func TestKeepHoldsAClaimAndItsLeadPastTheirEnds(t *testing.T) {
	r := newRig(t)
	leader := r.claim(cache.Lifetime(20 * time.Second))
	follower := sure(r.Open().Claim(r.Ctx, "todos", "test"))(t)
	r.OK(claim.Keep(r.Ctx, leader, func(ctx context.Context) error {
		reset := sure(sure(leader.WaitLead(ctx))(t).Reset(ctx))(t)
		for range 20 {
			r.Clock.Add(3 * time.Second)
			r.Idle()
			r.Is(errOnly(follower.Lead(ctx)), cache.ErrFollower)
		}
		return reset.Commit(ctx, cache.Commit{})
	}))
	r.Clock.Add(10 * time.Second)
	r.OK(errOnly(follower.Lead(r.Ctx)))
}

func TestKeepEndsAFetchWhenItsClaimEnds(t *testing.T) {
	for want, end := range map[error]func(*rig, *cache.Claim){
		cache.ErrExpired: func(r *rig, _ *cache.Claim) { r.Clock.Jump(time.Hour) },
		cache.ErrRevoked: func(r *rig, _ *cache.Claim) { r.OK(r.DB.Drop(r.Ctx, "todos")) },
		cache.ErrClosed:  func(r *rig, c *cache.Claim) { r.OK(c.Release(r.Ctx)) },
	} {
		r := newRig(t)
		c := r.claim()
		r.Is(claim.Keep(r.Ctx, c, func(ctx context.Context) error {
			r.lead(c)
			end(r, c)
			r.Elapse("the fetch is cancelled", time.Second, func() bool { return ctx.Err() != nil })
			return ctx.Err()
		}), want)
		r.Is(claim.Keep(r.Ctx, c, func(context.Context) error { return errors.New("work has run") }), want)
	}
}

func TestKeepFollowsAClaimThatRotates(t *testing.T) {
	r := newRig(t)
	c := r.claim(cache.Lifetime(9 * time.Second))
	r.OK(claim.Keep(r.Ctx, c, func(ctx context.Context) error {
		r.OK(c.Rotate(ctx))
		for range 5 {
			r.Clock.Add(3 * time.Second)
			r.Idle()
		}
		return errOnly(c.Resume(ctx))
	}))
}

func TestWaitLeadReturnsOnceTheLeadIsVacant(t *testing.T) {
	for name, vacate := range map[string]func(*rig, *cache.Term){
		"resigned": func(r *rig, term *cache.Term) { r.OK(term.Resign(r.Ctx)) },
		"frozen":   func(r *rig, _ *cache.Term) { r.Clock.Add(10 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			term, follower := r.lead(r.claim()), r.claim()
			ended, cancel := context.WithCancel(r.Ctx)
			waits := make(chan error, 2)
			for _, ctx := range []context.Context{ended, r.Ctx} {
				go func() { waits <- errOnly(follower.WaitLead(ctx)) }()
			}
			r.Idle()
			r.Same("waits that have ended", len(waits), 0)
			cancel()
			r.Is(<-waits, context.Canceled)
			vacate(r, term)
			r.OK(<-waits)
		})
	}
}

func TestAnOwnLoopsFailureShowsUntilItsNextCommit(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim())
	run := sure(r.Open().Follow(r.Ctx, "todos"))(t)
	status := func() string {
		s := sure(run.Status(r.Ctx))(t)
		return fmt.Sprint(s.State, " ", s.Err)
	}
	down := &url.Error{Op: "Get", URL: "https://ann:secret@example.com/feed?key=secret", Err: errors.New("refused")}
	r.OK(c.Fail(r.Ctx, fmt.Errorf("fetch: %w", down)))
	r.Same("the status", status(), `offline fetch: Get "https://example.com/feed": refused`)
	r.OK(c.Fail(r.Ctx, source.Permanent(errors.New("no such feed"))))
	r.Same("the status", status(), "failed no such feed")
	r.commit(c)
	r.Is(r.claim().Fail(r.Ctx, down), cache.ErrFenced)
	r.Same("a nil cause is refused", c.Fail(r.Ctx, nil) != nil, true)
	r.Same("the status", status(), "live <nil>")
}

func TestACommitBeforeTheFirstResetIsRefused(t *testing.T) {
	r := newRig(t)
	c := r.claim()
	early := cache.Commit{Changes: keyed("a"), Token: []byte("1")}
	r.Is(r.lead(c).Commit(r.Ctx, early), cache.ErrNotLoaded)
	r.OK(errOnly(r.lead(c).Reset(r.Ctx)))
	r.Is(r.lead(c).Commit(r.Ctx, early), cache.ErrNotLoaded)
	r.Same("the copy", r.stored(c), `0 unknown "" "" []`)
}

// storeWithoutEvidence leaves rows and a token in a generation that is not complete, as a commit
// before the first reset did in the first release.
func (r *rig) storeWithoutEvidence(c *cache.Claim, changes ...source.Change) {
	r.load(c, changes...)
	r.Tamper(r.Path, `UPDATE positions SET evidence = 'unknown'`)
}

func (r *rig) resumeReset(c *cache.Claim, want string) *cache.Reset {
	r.Helper()
	reset, checkpoint, err := r.lead(c).ResumeReset(r.Ctx)
	r.OK(err)
	r.Same("the checkpoint", string(checkpoint), want)
	return reset
}

func TestAFirstLoadGoesOnFromItsCheckpoint(t *testing.T) {
	r := newRig(t)
	r.OK(r.resumeReset(r.claim(), "").Stage(r.Ctx, keyed("before any checkpoint")...))
	r.Restart()
	reset := r.resumeReset(r.claim(), "")
	r.OK(reset.Stage(r.Ctx, keyed("a")...))
	r.OK(reset.Checkpoint(r.Ctx, []byte("after a")))
	r.Same("an empty checkpoint is refused", reset.Checkpoint(r.Ctx, nil) != nil, true)
	r.OK(reset.Stage(r.Ctx, keyed("b")...))
	r.Restart()

	c := r.claim()
	cutOff, reset := r.resumeReset(c, "after a"), r.resumeReset(c, "after a")
	r.Is(cutOff.Stage(r.Ctx, keyed("late")...), cache.ErrFenced)
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: keyed("b", "c")}))
	r.shows(c, "a b c")
	r.resumeReset(c, "")
}

func TestAnOwnLoopAnswersAResync(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("old")...)
	earlier := r.resumeReset(c, "")
	r.OK(earlier.Stage(r.Ctx, keyed("fetched before the request")...))
	r.OK(earlier.Checkpoint(r.Ctx, []byte("1")))

	run, resynced := sure(r.DB.Follow(r.Ctx, "todos"))(t), make(chan error, 1)
	go func() { resynced <- run.Resync(r.Ctx) }()
	decision := func() resume.Decision { return sure(c.Resume(r.Ctx))(t).Decide(source.Eager) }
	r.Until("the loop is told to reload", func() bool { return decision() == resume.Reload })
	r.OK(r.resumeReset(c, "").Commit(r.Ctx, cache.Commit{Changes: keyed("new")}))
	r.OK(<-resynced)
	r.shows(run, "new")
	r.Same("the next decision", decision(), resume.Resume)
}

func TestAResetAnswersNoRequestThatItsFirstRowsAreOlderThan(t *testing.T) {
	for _, how := range []string{"WaitFresh", "WaitFresh, and the reset is resumed", "Resync"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			c := r.load(r.claim(), keyed("old")...)
			reset := r.resumeReset(c, "")
			r.OK(reset.Stage(r.Ctx, keyed("early")...))
			r.OK(reset.Checkpoint(r.Ctx, []byte("1")))

			run, answered := sure(r.DB.Follow(r.Ctx, "todos"))(t), make(chan error, 1)
			wait := run.WaitFresh
			if how == "Resync" {
				wait = run.Resync
			}
			go func() { answered <- wait(r.Ctx) }()
			r.Idle()
			if how == "WaitFresh, and the reset is resumed" {
				reset = r.resumeReset(c, "1")
			}
			r.OK(reset.Commit(r.Ctx, cache.Commit{}))
			if how == "Resync" {
				r.commit(c) // which is fresh, but fetches no row again
			}
			r.Idle()
			if len(answered) > 0 {
				t.Fatalf("law HonestWait violated: rows from before the call have ended it with %v", <-answered)
			}
			r.load(c, keyed("new")...)
			r.OK(<-answered)
			r.shows(run, "new")
		})
	}
}
