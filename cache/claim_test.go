package cache_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

// claimedCalls is everything that needs a live claim.
var claimedCalls = map[string]func(context.Context, *cache.Claim, *cache.Term) error{
	"resume": func(ctx context.Context, c *cache.Claim, _ *cache.Term) error { return errOnly(c.Resume(ctx)) },
	"rows":   func(ctx context.Context, c *cache.Claim, _ *cache.Term) error { return errOnly(c.ResumeWithRows(ctx)) },
	"renew":  func(ctx context.Context, c *cache.Claim, _ *cache.Term) error { return c.Renew(ctx) },
	"lead":   func(ctx context.Context, c *cache.Claim, _ *cache.Term) error { return errOnly(c.Lead(ctx)) },
	"reset":  func(ctx context.Context, _ *cache.Claim, t *cache.Term) error { return errOnly(t.Reset(ctx)) },
	"commit": func(ctx context.Context, _ *cache.Claim, t *cache.Term) error {
		return t.Commit(ctx, cache.Commit{Changes: keyed("late")})
	},
	"find": func(ctx context.Context, c *cache.Claim, _ *cache.Term) error {
		return errOnly(cache.View[keyedRow](c).Find(ctx, query.All()))
	},
}

func TestHalfOpenClaimIsDeadAtItsExactExpiry(t *testing.T) {
	r := newRig(t)
	for name, call := range claimedCalls {
		for offset, want := range map[time.Duration]error{-1: nil, 0: cache.ErrExpired, 1: cache.ErrExpired} {
			c := r.load(r.claim(cache.Lifetime(time.Second)))
			term := r.lead(c)
			r.Clock.Add(time.Second + offset)
			if err := call(r.Ctx, c, term); !errors.Is(err, want) {
				t.Errorf("%s at the expiry %+d ns: got %v, want %v", name, offset, err, want)
			}
			r.OK(c.Release(r.Ctx))
		}
	}
}

func TestHalfOpenDeadClaimStaysDeadWhenTheClockStepsBack(t *testing.T) {
	for name, kill := range map[string]func(*rig, *cache.Claim){
		"reported by its handle": func(r *rig, c *cache.Claim) { r.Is(errOnly(c.Resume(r.Ctx)), cache.ErrExpired) },
		"swept by a peer":        func(r *rig, _ *cache.Claim) { r.OK(r.Open().Reclaim(r.Ctx)) },
		"replaced as leader":     func(r *rig, _ *cache.Claim) { r.lead(r.claim()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := r.load(r.claim(cache.Lifetime(time.Second)), keyed("a")...)
			term, expiry := r.lead(c), c.Interval().Expiry
			r.Clock.Add(time.Second)
			kill(r, c)
			r.Clock.Add(-time.Second)
			for name, call := range claimedCalls {
				expired, ok := errors.AsType[*cache.ExpiredError](call(r.Ctx, c, term))
				if !ok || !expired.Expiry.Equal(expiry) || expired.PhysicalID != c.Generation().PhysicalID {
					t.Errorf("%s: got %v", name, expired)
				}
			}
			r.shows(r.claim(), "a")
		})
	}
}

func TestRenewalExtendsFromNowAndNeverShortens(t *testing.T) {
	r := newRig(t)
	c, start := r.claim(), r.Clock.Now()
	r.Same("the default lifetime", c.Interval().Expiry.Sub(start), 5*time.Minute)
	r.Clock.Add(4 * time.Minute)
	r.OK(c.Renew(r.Ctx))
	r.Clock.Add(-time.Hour)
	r.OK(c.Renew(r.Ctx))
	r.Same("the handle's expiry", c.Interval().Expiry.Sub(start), 9*time.Minute)
	r.Same("the stored expiry", r.generations()[0].Claims[0].Expiry.Sub(start), 9*time.Minute)
}

func TestSnapshotOlderThanARenewalDoesNotKillTheClaim(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), keyed("a")...)
	renewed := false
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		err := run()
		if s.Reads("claims") && !renewed {
			renewed = true
			r.Clock.Add(4 * time.Minute)
			r.OK(c.Renew(r.Ctx))
			r.Clock.Add(2 * time.Minute)
		}
		return err
	})
	r.Same("rows, renewed", []any{len(sure(c.ResumeWithRows(ctx))(t).Rows), renewed}, []any{1, true})
}

func TestAdmitFirstTimeSpentWaitingCounts(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	for name, call := range claimedCalls {
		c := r.load(r.claim(cache.Lifetime(time.Second)))
		term, waited := r.lead(c), false
		ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
			if touchesRows(s) || s.Touches("positions") {
				t.Errorf("%s ran %q", name, s.SQL)
			}
			err := run()
			if s.Reads("claims") && !waited {
				waited = true
				r.Clock.Add(time.Second)
			}
			return err
		})
		r.Is(call(ctx, c, term), cache.ErrExpired)
	}
}

func TestNoLateReadHandsOutNothing(t *testing.T) {
	for want, end := range map[error]func(*rig, *cache.Claim){
		cache.ErrExpired: func(r *rig, _ *cache.Claim) { r.Clock.Add(5 * time.Minute) },
		cache.ErrClosed:  func(r *rig, c *cache.Claim) { r.OK(c.Release(r.Ctx)) },
		cache.ErrRevoked: func(r *rig, _ *cache.Claim) { r.OK(r.DB.Drop(r.Ctx, "todos")) },
	} {
		r := newRig(t, enginetest.Tapped())
		ending := func() (context.Context, *cache.Claim) {
			c := r.load(r.claim(), keyed("a", "b")...)
			return r.At(touchesRows, func() { end(r, c) }), c
		}
		ctx, c := ending()
		snapshot, err := c.ResumeWithRows(ctx)
		r.Is(err, want)
		r.Same("the rows and the token", len(snapshot.Rows)+len(snapshot.Token), 0)

		ctx, c = ending()
		r.Is(errOnly(cache.View[keyedRow](c).Get(ctx, "a")), want)

		ctx, c = ending()
		items := 0
		for _, err := range cache.View[keyedRow](c).All(ctx, query.All()) {
			r.Is(err, want)
			items++
		}
		r.Same("the items of All", items, 1)
	}
}

func TestPositionOnlyRunsNoRowQuery(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), keyed("a")...)
	rowQueries := 0
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if touchesRows(s) {
			rowQueries++
		}
		return run()
	})
	s := sure(c.Resume(ctx))(t)
	r.Same("the position", fmt.Sprintf("%s %s %d %v %d", s.Token, s.Evidence, s.Version, s.Rows == nil, rowQueries), "loaded complete 1 true 0")
	sure(c.ResumeWithRows(ctx))(t)
	r.Same("row queries with rows", rowQueries, 1)
}

func TestClaimRefusesWorkAfterReleaseOrClose(t *testing.T) {
	r := newRig(t)
	released := r.claim()
	old := r.lead(released)
	r.OK(released.Release(r.Ctx))
	open := r.load(r.claim())
	term := r.lead(open)
	r.Is(released.Release(r.Ctx), cache.ErrClosed)
	r.Is(released.Rotate(r.Ctx), cache.ErrClosed)
	r.OK(term.Commit(r.Ctx, cache.Commit{}))

	closed := r.DB
	r.Restart()
	for _, call := range claimedCalls {
		r.Is(call(r.Ctx, released, old), cache.ErrClosed)
		r.Is(call(r.Ctx, open, term), cache.ErrClosed)
	}
	for _, err := range []error{
		closed.Close(), closed.Check(r.Ctx), closed.Reclaim(r.Ctx), closed.Drop(r.Ctx, "todos"), closed.Purge(r.Ctx, ""),
		errOnly(closed.Claim(r.Ctx, "todos", "test")), errOnly(closed.Follow(r.Ctx, "todos")),
		errOnly(closed.Inspect(r.Ctx)), errOnly(r.find(closed.Peek("todos"))),
	} {
		r.Is(err, cache.ErrClosed)
	}
	r.Same("claims left by Close", len(r.generations()[0].Claims), 0)
}
