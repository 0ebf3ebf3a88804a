package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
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
	r := newEngineRig(t)
	for name, call := range claimedCalls {
		for offset, want := range map[time.Duration]error{-1: nil, 0: cache.ErrExpired, 1: cache.ErrExpired} {
			c := r.load(r.claim(cache.Lifetime(time.Second)))
			term := r.lead(c)
			r.clock.Add(time.Second + offset)
			if err := call(r.ctx, c, term); !errors.Is(err, want) {
				t.Errorf("%s at the expiry %+d ns: got %v, want %v", name, offset, err, want)
			}
			r.ok(c.Release(r.ctx))
		}
	}
}

func TestHalfOpenDeadClaimStaysDeadWhenTheClockStepsBack(t *testing.T) {
	for name, kill := range map[string]func(*engineRig, *cache.Claim){
		"reported by its handle": func(r *engineRig, c *cache.Claim) { r.is(errOnly(c.Resume(r.ctx)), cache.ErrExpired) },
		"swept by a peer":        func(r *engineRig, _ *cache.Claim) { r.ok(r.open().Reclaim(r.ctx)) },
		"replaced as leader":     func(r *engineRig, _ *cache.Claim) { r.lead(r.claim()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newEngineRig(t)
			c := r.load(r.claim(cache.Lifetime(time.Second)), keyed("a")...)
			term, expiry := r.lead(c), c.Interval().Expiry
			r.clock.Add(time.Second)
			kill(r, c)
			r.clock.Add(-time.Second)
			for name, call := range claimedCalls {
				expired, ok := errors.AsType[*cache.ExpiredError](call(r.ctx, c, term))
				if !ok || !expired.Expiry.Equal(expiry) || expired.PhysicalID != c.Generation().PhysicalID {
					t.Errorf("%s: got %v", name, expired)
				}
			}
			r.shows(r.claim(), "a")
		})
	}
}

func TestRenewalExtendsFromNowAndNeverShortens(t *testing.T) {
	r := newEngineRig(t)
	c, start := r.claim(), r.clock.Now()
	r.same("the default lifetime", c.Interval().Expiry.Sub(start), 5*time.Minute)
	r.clock.Add(4 * time.Minute)
	r.ok(c.Renew(r.ctx))
	r.clock.Add(-time.Hour)
	r.ok(c.Renew(r.ctx))
	r.same("the handle's expiry", c.Interval().Expiry.Sub(start), 9*time.Minute)
	r.same("the stored expiry", r.generations()[0].Claims[0].Expiry.Sub(start), 9*time.Minute)
}

func TestSnapshotOlderThanARenewalDoesNotKillTheClaim(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(), keyed("a")...)
	renewed := false
	ctx := r.tap(func(s sqltap.Statement, run func() error) error {
		err := run()
		if strings.Contains(s.SQL, "FROM claims") && !renewed {
			renewed = true
			r.clock.Add(4 * time.Minute)
			r.ok(c.Renew(r.ctx))
			r.clock.Add(2 * time.Minute)
		}
		return err
	})
	r.same("rows, renewed", []any{len(sure(c.ResumeWithRows(ctx))(t).Rows), renewed}, []any{1, true})
}

func TestAdmitFirstTimeSpentWaitingCounts(t *testing.T) {
	r := newEngineRig(t, tapped())
	for name, call := range claimedCalls {
		c := r.load(r.claim(cache.Lifetime(time.Second)))
		term, waited := r.lead(c), false
		ctx := r.tap(func(s sqltap.Statement, run func() error) error {
			if strings.Contains(s.SQL, "rows_") || strings.Contains(s.SQL, "positions") {
				t.Errorf("%s ran %q", name, s.SQL)
			}
			err := run()
			if strings.Contains(s.SQL, "FROM claims") && !waited {
				waited = true
				r.clock.Add(time.Second)
			}
			return err
		})
		r.is(call(ctx, c, term), cache.ErrExpired)
	}
}

func TestNoLateReadHandsOutNothing(t *testing.T) {
	for want, end := range map[error]func(*engineRig, *cache.Claim){
		cache.ErrExpired: func(r *engineRig, _ *cache.Claim) { r.clock.Add(5 * time.Minute) },
		cache.ErrClosed:  func(r *engineRig, c *cache.Claim) { r.ok(c.Release(r.ctx)) },
		cache.ErrRevoked: func(r *engineRig, _ *cache.Claim) { r.ok(r.db.Drop(r.ctx, "todos")) },
	} {
		r := newEngineRig(t, tapped())
		ending := func() (context.Context, *cache.Claim) {
			c := r.load(r.claim(), keyed("a", "b")...)
			return r.at("rows_", func() { end(r, c) }), c
		}
		ctx, c := ending()
		snapshot, err := c.ResumeWithRows(ctx)
		r.is(err, want)
		r.same("the rows and the token", len(snapshot.Rows)+len(snapshot.Token), 0)

		ctx, c = ending()
		r.is(errOnly(cache.View[keyedRow](c).Get(ctx, "a")), want)

		ctx, c = ending()
		items := 0
		for _, err := range cache.View[keyedRow](c).All(ctx, query.All()) {
			r.is(err, want)
			items++
		}
		r.same("the items of All", items, 1)
	}
}

func TestPositionOnlyRunsNoRowQuery(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(), keyed("a")...)
	rowQueries := 0
	ctx := r.tap(func(s sqltap.Statement, run func() error) error {
		rowQueries += strings.Count(s.SQL, "rows_")
		return run()
	})
	s := sure(c.Resume(ctx))(t)
	r.same("the position", fmt.Sprintf("%s %s %d %v %d", s.Token, s.Evidence, s.Version, s.Rows == nil, rowQueries), "loaded complete 1 true 0")
	sure(c.ResumeWithRows(ctx))(t)
	r.same("row queries with rows", rowQueries, 1)
}

func TestClaimRefusesWorkAfterReleaseOrClose(t *testing.T) {
	r := newEngineRig(t)
	released := r.claim()
	old := r.lead(released)
	r.ok(released.Release(r.ctx))
	open := r.claim()
	term := r.lead(open)
	r.is(released.Release(r.ctx), cache.ErrClosed)
	r.is(released.Rotate(r.ctx), cache.ErrClosed)
	r.ok(term.Commit(r.ctx, cache.Commit{}))

	closed := r.db
	r.restart()
	for _, call := range claimedCalls {
		r.is(call(r.ctx, released, old), cache.ErrClosed)
		r.is(call(r.ctx, open, term), cache.ErrClosed)
	}
	for _, err := range []error{
		closed.Close(), closed.Check(r.ctx), closed.Reclaim(r.ctx), closed.Drop(r.ctx, "todos"), closed.Purge(r.ctx, ""),
		errOnly(closed.Claim(r.ctx, "todos", "test")), errOnly(closed.Follow(r.ctx, "todos")),
		errOnly(closed.Inspect(r.ctx)), errOnly(r.find(closed.Peek("todos"))),
	} {
		r.is(err, cache.ErrClosed)
	}
	r.same("claims left by Close", len(r.generations()[0].Claims), 0)
}
