package cache_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

func TestTroubleWithTheFileIsDatedFromItsFirstFailure(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.pusher(1))
	errDisk := errors.New("the disk has failed")
	var renewals atomic.Int64
	a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if strings.HasPrefix(s.SQL, "UPDATE claims") {
			renewals.Add(1)
			return errDisk
		}
		return run()
	})
	r.Clock.Jump(600 * time.Hour) // of the claim's 1,000
	r.Elapse("the failure", time.Second, func() bool { return errors.Is(a.status().Err, errDisk) })
	began, tried := a.status().Since, renewals.Load()
	r.Elapse("more attempts", time.Second, func() bool { return renewals.Load() >= tried+3 })
	r.Same("since", a.status().Since, began)
	a.hook.Store(nil)
}
