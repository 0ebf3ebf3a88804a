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
func (r *rig) notices(c *cache.Claim) func() string {
	next, stop := iter.Pull2(c.Notices(r.Ctx))
	r.Cleanup(stop)
	return func() string {
		r.Helper()
		n, err, _ := next()
		r.OK(err)
		r.Same("the notice's generation", n.PhysicalID, c.Generation().PhysicalID)
		kind := map[bool]string{false: "commit", true: "reset"}[n.Reset]
		if n.Keys == nil {
			return fmt.Sprint(n.Version, " ", kind, " any")
		}
		return fmt.Sprint(n.Version, " ", kind, " ", n.Keys)
	}
}

func TestNoticesNameOnlyTheRowsThatChanged(t *testing.T) {
	r := newRig(t)
	next := r.notices(sure(r.Open().Claim(r.Ctx, "todos", "test"))(t))
	c := r.load(r.claim(), keyed("a", "b")...)
	r.Same("a load", next(), "1 reset any")
	r.commit(c, append(keyed("a"), enginetest.Delete("nobody"))...)
	r.OK(c.Renew(r.Ctx))
	r.commit(c, append(keyed("a", "c"), enginetest.Delete("b"), source.Change{Table: "t", Key: "d", Value: []byte(`{}`)})...)
	r.Same("a commit", next(), "2 commit map[:[b c] t:[d]]")

	var long []string
	for i := range 40 {
		long = append(long, fmt.Sprint(i, strings.Repeat("k", 2000)))
	}
	r.commit(c, keyed(long...)...)
	r.Same("too many keys to list", next(), "3 commit any")
}

func TestReaderBehindTheLogGetsOneReset(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim())
	behind := r.notices(r.claim())
	r.commit(c, keyed("first")...)
	atTheEdge, term := r.notices(r.claim()), r.lead(c)
	for i := range 256 {
		r.OK(term.Commit(r.Ctx, cache.Commit{Changes: keyed(fmt.Sprint(i))}))
	}
	r.Same("at the edge", atTheEdge(), "3 commit map[:[0]]")
	r.Same("past the edge", behind(), "258 reset any")
	r.commit(c, keyed("last")...)
	r.Same("afterwards", behind(), "259 commit map[:[last]]")

	var entries int
	r.OK(r.Raw(r.Path).QueryRow(`SELECT count(*) FROM changes`).Scan(&entries))
	r.Same("the log's length", entries, 256)
}

func TestRouteByIDDropsNoticesReadBeforeARotation(t *testing.T) {
	r := newRig(t)
	c, peer := r.claim(), r.claim()
	next := r.notices(c)
	r.load(peer)
	r.commit(peer, keyed("old")...)
	r.Same("the first of two", next(), "1 reset any")
	r.OK(c.Rotate(r.Ctx))
	r.commit(r.load(c), keyed("new")...)
	r.Same("a lower version of the new generation", next(), "1 reset any")
	r.Same("the new generation's second", next(), "2 commit map[:[new]]")
}

func TestNoticesEndWithWhatEndedThem(t *testing.T) {
	for want, end := range map[error]func(*rig, *cache.Claim, context.CancelFunc){
		context.Canceled: func(_ *rig, _ *cache.Claim, cancel context.CancelFunc) { cancel() },
		cache.ErrClosed:  func(r *rig, _ *cache.Claim, _ context.CancelFunc) { r.OK(r.DB.Close()) },
		cache.ErrRevoked: func(r *rig, _ *cache.Claim, _ context.CancelFunc) { r.OK(r.DB.Drop(r.Ctx, "todos")) },
		cache.ErrExpired: func(r *rig, c *cache.Claim, _ context.CancelFunc) {
			r.Clock.Add(c.Interval().Expiry.Sub(r.Clock.Now()))
		},
	} {
		r := newRig(t)
		c := r.load(r.claim())
		ctx, cancel := context.WithCancel(r.Ctx)
		var last error
		for _, last = range c.Notices(ctx) {
			if last == nil {
				end(r, c, cancel)
			}
		}
		cancel()
		r.Is(last, want)
	}
}
