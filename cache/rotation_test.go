package cache_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

func (r *engineRig) role(c *cache.Claim) cache.Role {
	r.Helper()
	all := r.generations()
	i := slices.IndexFunc(all, func(g cache.GenerationInfo) bool { return g.PhysicalID == c.Generation().PhysicalID })
	if i < 0 {
		return "reclaimed"
	}
	return all[i].Role
}

func TestFreshStorageAfterARotation(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), keyed("a")...)
	r.ok(r.lead(c).Commit(r.ctx, cache.Commit{Metadata: []byte("note")}))
	before := c.Generation()
	r.ok(c.Rotate(r.ctx))
	after := c.Generation()
	if after.PhysicalID == before.PhysicalID || after.Number <= before.Number {
		t.Fatalf("rotated from %v to %v", before, after)
	}
	r.same("the snapshot", sure(c.ResumeWithRows(r.ctx))(t), cache.Snapshot{PhysicalID: after.PhysicalID, Evidence: cache.Unknown})
	r.is(errOnly(r.find(c)), cache.ErrNotReady)
}

func TestHeadAuthorityNeedsALiveClaimOnTheHead(t *testing.T) {
	r := newEngineRig(t, tapped())
	first, second := r.claim(), r.claim()
	r.ok(first.Rotate(r.ctx))
	r.same("from the head", []any{r.role(first), r.role(second)}, "[head retired]")
	r.ok(second.Rotate(r.ctx))
	r.same("from a retired generation", r.role(second), cache.Private)
	r.ok(second.Rotate(r.ctx))
	r.same("from a private generation", r.role(second), cache.Private)

	brief := r.claim(cache.Lifetime(time.Second))
	r.ok(brief.Rotate(r.at("BEGIN IMMEDIATE", func() { r.clock.Add(time.Second) })))
	r.same("after expiring while it waited for the lock", r.role(brief), cache.Private)
	r.same("the head", r.claim().Generation(), first.Generation())
}

func TestWarmPeerKeepsReadingAndWritingAfterARotation(t *testing.T) {
	r := newEngineRig(t)
	peer := r.load(r.claim(), keyed("a")...)
	term, rotating := r.lead(peer), r.claim()
	r.ok(rotating.Rotate(r.ctx))
	r.load(rotating, keyed("x")...)
	r.ok(r.db.Reclaim(r.ctx))
	r.ok(term.Commit(r.ctx, cache.Commit{Changes: keyed("b")}))
	r.shows(peer, "a b")
	r.shows(rotating, "x")
}

func TestEachFingerprintHasItsOwnHeadAndToken(t *testing.T) {
	r := newEngineRig(t)
	base := r.load(r.claim(), keyed("a")...)
	for i, option := range []cache.Option{cache.Scope("bo"), cache.SchemaVersion(2), cache.Identity("other")} {
		c := r.claim(option)
		r.same("a new head's token", sure(c.Resume(r.ctx))(t).Token == nil, true)
		r.shows(r.load(c, keyed(fmt.Sprint(i))...), fmt.Sprint(i))
	}
	r.shows(base, "a")
	r.same("the head with another index list", r.claim(cache.Index("k")).Generation(), base.Generation())
}

func TestHonestEvidenceComesOnlyFromAWholeReplacement(t *testing.T) {
	r := newEngineRig(t)
	c := r.claim()
	evidence := func() cache.Evidence { return sure(c.Resume(r.ctx))(t).Evidence }
	r.ok(r.lead(c).Commit(r.ctx, cache.Commit{Changes: keyed("a"), Token: []byte("1")}))
	r.same("after a commit", evidence(), cache.Unknown)
	r.is(errOnly(cache.View[keyedRow](c).Count(r.ctx, query.All())), cache.ErrNotReady)
	r.shows(r.claim(cache.Partial()), "a")

	r.shows(r.load(c), "")
	r.same("after an empty reset", evidence(), cache.Complete)

	r.ok(r.lead(c).Distrust(r.ctx))
	r.same("once distrusted", evidence(), cache.Incompatible)
	r.is(errOnly(r.find(c)), cache.ErrNotReady)
	r.is(errOnly(r.find(r.db.Peek("todos"))), cache.ErrNotReady)
	next, another := r.claim(), r.claim()
	r.same("roles", []any{r.role(c), r.role(next)}, "[retired head]")
	r.same("the second claim's generation", another.Generation(), next.Generation())
}
