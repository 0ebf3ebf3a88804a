package cache_test

import (
	"testing"

	"github.com/claimcache/claimcache/cache"
)

func TestEventsOfATerm(t *testing.T) {
	r := newEngineRig(t)
	log, c := r.listen(r.db), r.claim()
	fenced := r.lead(c)
	reset := sure(fenced.Reset(r.ctx))(t)
	r.ok(reset.Stage(r.ctx, keyed("a", "b")...))
	r.ok(reset.Commit(r.ctx, cache.Commit{Changes: keyed("c")}))
	r.is(fenced.Commit(r.ctx, cache.Commit{Changes: keyed("x")}), cache.ErrFenced)
	r.commit(c, keyed("c", "d")...)
	log.saw("lead_taken reset:3 commit:1")

	r.ok(r.lead(c).Distrust(r.ctx))
	next := r.claim()
	r.same("the new head", log.saw("rotation").PhysicalID, next.Generation().PhysicalID)
	r.ok(r.db.Close())
	log.saw("lead_ended")
	log.ended()
}
