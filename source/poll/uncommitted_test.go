package poll_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/source/poll"
)

func TestAPassThatWasNotCommittedSparesTheNextNothing(t *testing.T) {
	for _, sparing := range []string{"ETags", "a bookmark"} {
		t.Run(sparing, func(t *testing.T) {
			var failing atomic.Bool
			r := newRig(t, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
				if s.Inserts("changes") && failing.Swap(false) {
					return errors.New("the disk has failed")
				}
				return run()
			})))
			l := &list{size: 2, etags: sparing == "ETags"}
			src := r.serve(l, 5)
			if sparing == "a bookmark" {
				src.Incremental = poll.Incremental{Param: "since", Field: "at"}
			}
			s := r.stepper(src)
			s.pass()

			l.change(1, false)
			failing.Store(true)
			s.pass()
			if failing.Load() {
				t.Fatal("the commit did not fail")
			}
			s.pass()
			r.expectCopy(l)
		})
	}
}
