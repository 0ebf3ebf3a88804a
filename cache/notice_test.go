package cache_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// notices returns a function that waits for c's next notice, and prints it.
func (r *engineRig) notices(c *cache.Claim) func() string {
	next, stop := iter.Pull2(c.Notices(r.ctx))
	r.Cleanup(stop)
	return func() string {
		r.Helper()
		n, err, _ := next()
		r.ok(err)
		r.same("the notice's generation", n.PhysicalID, c.Generation().PhysicalID)
		kind := map[bool]string{false: "commit", true: "reset"}[n.Reset]
		if n.Keys == nil {
			return fmt.Sprint(n.Version, " ", kind, " any")
		}
		return fmt.Sprint(n.Version, " ", kind, " ", n.Keys)
	}
}

func TestNoticesNameOnlyTheRowsThatChanged(t *testing.T) {
	r := newEngineRig(t)
	next := r.notices(sure(r.open().Claim(r.ctx, "todos", "test"))(t))
	c := r.load(r.claim(), keyed("a", "b")...)
	r.same("a load", next(), "1 reset any")
	r.commit(c, append(keyed("a"), enginetest.Delete("nobody"))...)
	r.ok(c.Renew(r.ctx))
	r.commit(c, append(keyed("a", "c"), enginetest.Delete("b"), source.Change{Table: "t", Key: "d", Value: []byte(`{}`)})...)
	r.same("a commit", next(), "2 commit map[:[b c] t:[d]]")

	var long []string
	for i := range 40 {
		long = append(long, fmt.Sprint(i, strings.Repeat("k", 2000)))
	}
	r.commit(c, keyed(long...)...)
	r.same("too many keys to list", next(), "3 commit any")
}

func TestReaderBehindTheLogGetsOneReset(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim())
	behind := r.notices(r.claim())
	r.commit(c, keyed("first")...)
	atTheEdge, term := r.notices(r.claim()), r.lead(c)
	for i := range 256 {
		r.ok(term.Commit(r.ctx, cache.Commit{Changes: keyed(fmt.Sprint(i))}))
	}
	r.same("at the edge", atTheEdge(), "3 commit map[:[0]]")
	r.same("past the edge", behind(), "258 reset any")
	r.commit(c, keyed("last")...)
	r.same("afterwards", behind(), "259 commit map[:[last]]")

	var entries int
	r.ok(r.raw(r.path).QueryRow(`SELECT count(*) FROM changes`).Scan(&entries))
	r.same("the log's length", entries, 256)
}

func TestRouteByIDDropsNoticesReadBeforeARotation(t *testing.T) {
	r := newEngineRig(t)
	c, peer := r.claim(), r.claim()
	next := r.notices(c)
	r.load(peer)
	r.commit(peer, keyed("old")...)
	r.same("the first of two", next(), "1 reset any")
	r.ok(c.Rotate(r.ctx))
	r.commit(c, keyed("new")...)
	r.same("a lower version of the new generation", next(), "1 commit map[:[new]]")
}

func TestNoticesEndWithWhatEndedThem(t *testing.T) {
	for want, end := range map[error]func(*engineRig, *cache.Claim, context.CancelFunc){
		context.Canceled: func(_ *engineRig, _ *cache.Claim, cancel context.CancelFunc) { cancel() },
		cache.ErrClosed:  func(r *engineRig, _ *cache.Claim, _ context.CancelFunc) { r.ok(r.db.Close()) },
		cache.ErrRevoked: func(r *engineRig, _ *cache.Claim, _ context.CancelFunc) { r.ok(r.db.Drop(r.ctx, "todos")) },
		cache.ErrExpired: func(r *engineRig, c *cache.Claim, _ context.CancelFunc) {
			r.clock.Add(c.Interval().Expiry.Sub(r.clock.Now()))
		},
	} {
		r := newEngineRig(t)
		c := r.load(r.claim())
		ctx, cancel := context.WithCancel(r.ctx)
		var last error
		for _, last = range c.Notices(ctx) {
			if last == nil {
				end(r, c, cancel)
			}
		}
		cancel()
		r.is(last, want)
	}
}
