package cache_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

func (r *rig) role(c *cache.Claim) cache.Role {
	r.Helper()
	all := r.generations()
	i := slices.IndexFunc(all, func(g cache.GenerationInfo) bool { return g.PhysicalID == c.Generation().PhysicalID })
	if i < 0 {
		return "reclaimed"
	}
	return all[i].Role
}

func TestFreshStorageAfterARotation(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("a")...)
	r.OK(r.lead(c).Commit(r.Ctx, cache.Commit{Metadata: []byte("note")}))
	before := c.Generation()
	r.OK(c.Rotate(r.Ctx))
	after := c.Generation()
	if after.PhysicalID == before.PhysicalID || after.Number <= before.Number {
		t.Fatalf("rotated from %v to %v", before, after)
	}
	r.Same("the snapshot", sure(c.ResumeWithRows(r.Ctx))(t), cache.Snapshot{PhysicalID: after.PhysicalID, Evidence: cache.Unknown})
	r.Is(errOnly(r.find(c)), cache.ErrNotReady)
}

func TestHeadAuthorityNeedsALiveClaimOnTheHead(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	first, second := r.claim(), r.claim()
	r.OK(first.Rotate(r.Ctx))
	r.Same("from the head", []any{r.role(first), r.role(second)}, "[head retired]")
	r.OK(second.Rotate(r.Ctx))
	r.Same("from a retired generation", r.role(second), cache.Private)
	r.OK(second.Rotate(r.Ctx))
	r.Same("from a private generation", r.role(second), cache.Private)

	brief := r.claim(cache.Lifetime(time.Second))
	r.OK(brief.Rotate(r.At(sqltap.Statement.BeginsWrite, func() { r.Clock.Add(time.Second) })))
	r.Same("after expiring while it waited for the lock", r.role(brief), cache.Private)
	r.Same("the head", r.claim().Generation(), first.Generation())
}

func TestWarmPeerKeepsReadingAndWritingAfterARotation(t *testing.T) {
	r := newRig(t)
	peer := r.load(r.claim(), keyed("a")...)
	term, rotating := r.lead(peer), r.claim()
	r.OK(rotating.Rotate(r.Ctx))
	r.load(rotating, keyed("x")...)
	r.OK(r.DB.Reclaim(r.Ctx))
	r.OK(term.Commit(r.Ctx, cache.Commit{Changes: keyed("b")}))
	r.shows(peer, "a b")
	r.shows(rotating, "x")
}

func TestEachFingerprintHasItsOwnHeadAndToken(t *testing.T) {
	r := newRig(t)
	base := r.load(r.claim(), keyed("a")...)
	for i, option := range []cache.Option{cache.Scope("bo"), cache.SchemaVersion(2), cache.Identity("other")} {
		c := r.claim(option)
		r.Same("a new head's token", sure(c.Resume(r.Ctx))(t).Token == nil, true)
		r.shows(r.load(c, keyed(fmt.Sprint(i))...), fmt.Sprint(i))
	}
	r.shows(base, "a")
	r.Same("the head with another index list", r.claim(cache.Index("k")).Generation(), base.Generation())
}

func TestHonestEvidenceComesOnlyFromAWholeReplacement(t *testing.T) {
	r := newRig(t)
	c := r.claim()
	evidence := func() cache.Evidence { return sure(c.Resume(r.Ctx))(t).Evidence }
	r.Is(r.lead(c).Commit(r.Ctx, cache.Commit{Changes: keyed("a"), Token: []byte("1")}), cache.ErrNotLoaded)
	r.Same("after a commit", evidence(), cache.Unknown)
	r.storeWithoutEvidence(c, keyed("a")...)
	r.Is(errOnly(cache.View[keyedRow](c).Count(r.Ctx, query.All())), cache.ErrNotReady)
	r.shows(r.claim(cache.Partial()), "a")

	r.shows(r.load(c), "")
	r.Same("after an empty reset", evidence(), cache.Complete)

	r.OK(r.lead(c).Distrust(r.Ctx))
	r.Same("once distrusted", evidence(), cache.Incompatible)
	r.Is(errOnly(r.find(c)), cache.ErrNotReady)
	r.Is(errOnly(r.find(r.DB.Peek("todos"))), cache.ErrNotReady)
	next, another := r.claim(), r.claim()
	r.Same("roles", []any{r.role(c), r.role(next)}, "[retired head]")
	r.Same("the second claim's generation", another.Generation(), next.Generation())
}
