package cache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

func TestAYoungCopyIsNotSyncedWhileAResyncStands(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	before := r.synced(r.pusher(1), cache.MaxAge(time.Hour))
	r.pull.Shut()
	asked := make(chan error, 1)
	go func() { asked <- before.run.Resync(r.Ctx) }()
	r.UntilHeld(&r.pull)
	before.quit()
	r.Is(<-asked, cache.ErrClosed)

	r.set(bin{"a", 1})
	a := r.start(r.pusher(1), cache.MaxAge(time.Hour))
	brief, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
	defer cancel()
	if err := a.run.WaitSynced(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("law HonestWait violated: nothing has been fetched again, and WaitSynced has ended with %v", err)
	}
	r.pull.Open(nil)
	r.OK(a.run.WaitSynced(r.Ctx))
	a.shows("a=1")
}
