package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// The two runs are on two generations, so that neither takes the lease as a new leader.
func TestADeadSendersLeaseDoesNotOutlastAStepBack(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		t.Run("the heir starts "+when+" the step", func(t *testing.T) {
			r := newOutboxRig(t)
			r.Clock.Add(100 * time.Hour)
			dead := r.synced(r.pusher(1))
			r.push.Shut()
			dead.mutate(insertBin("a", 1))
			r.UntilHeld(&r.push)
			if when == "before" {
				r.synced(r.pusher(1), cache.SchemaVersion(2))
			}
			dead.kill()
			r.push.Open(nil)
			r.Clock.Jump(-50 * time.Hour)
			stepped := r.Clock.Now()
			if when == "after" {
				r.synced(r.pusher(1), cache.SchemaVersion(2))
			}
			r.Elapse("the heir to send", time.Second, func() bool { return len(r.tried()) > 1 })
			if waited := r.Clock.Now().Sub(stepped); waited < 10*time.Second || waited >= 50*time.Hour {
				t.Fatalf("the mutation was sent again after %v, with a lease of 10s", waited)
			}
		})
	}
}
