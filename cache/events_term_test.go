package cache_test

import (
	"testing"

	"github.com/claimcache/claimcache/cache"
)

func TestEventsOfATerm(t *testing.T) {
	r := newRig(t)
	log, c := r.listen(r.DB), r.claim()
	fenced := r.lead(c)
	reset := sure(fenced.Reset(r.Ctx))(t)
	r.OK(reset.Stage(r.Ctx, keyed("a", "b")...))
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: keyed("c")}))
	r.Is(fenced.Commit(r.Ctx, cache.Commit{Changes: keyed("x")}), cache.ErrFenced)
	r.commit(c, keyed("c", "d")...)
	log.saw("lead_taken reset:3 commit:1")

	r.OK(r.lead(c).Distrust(r.Ctx))
	next := r.claim()
	r.Same("the new head", log.saw("rotation").PhysicalID, next.Generation().PhysicalID)
	r.OK(r.DB.Close())
	log.saw("lead_ended")
	log.ended()
}
