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
	r.answer.shut()
	r.start(r.pusher(1))
	r.awaitHeld(&r.answer)
	follower := r.open()
	follower.run = sure(follower.db.Follow(r.ctx, "bins"))(t)
	r.elapse("the leader's count", 100*time.Millisecond, func() bool { return follower.status().Received == 2 })
}
