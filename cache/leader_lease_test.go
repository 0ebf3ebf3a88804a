package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

func TestAFrozenLeaderKeepsExactlyOneLeaseAfterAStepBack(t *testing.T) {
	const lease = 10 * time.Second
	r := newRig(t)
	r.Clock.Add(100 * time.Hour)
	r.load(sure(r.DB.Claim(r.Ctx, "cards", "test", cache.Lease(lease)))(t), nineCards()...) // it sends no more heartbeats
	r.Clock.Jump(-50 * time.Hour)

	heir := r.cards(nineCards()...).sync("cards", eagerCards) // whose own lease is far longer
	r.pass(lease - time.Second)
	r.Same("the heir leads before the lease has ended", heir.status().Leader, false)
	r.pass(time.Second)
	r.Same("the heir leads once the lease has ended", heir.status().Leader, true)
}
