package cache_test

import (
	"testing"
	"time"
)

// A pass that finds nothing new writes nothing, so only the heartbeat can tell of it.
func TestAFollowerSeesHowMuchItsLeaderHasReceived(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	r.synced(r.pusher(1)).quit()
	r.answer.Shut()
	r.start(r.pusher(1))
	r.UntilHeld(&r.answer)
	follower := r.open()
	follower.run = sure(follower.DB.Follow(r.Ctx, "bins"))(t)
	r.Elapse("the leader's count", 100*time.Millisecond, func() bool { return follower.status().Received == 2 })
}
