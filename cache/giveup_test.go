package cache_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/source"
)

func TestTrySyncGivesUpOnACollectionThatNobodySyncs(t *testing.T) {
	r := newWaitRig(t)
	run := sure(r.db.Follow(r.ctx, "c"))(t)
	if err := run.TrySync(r.ctx); err == nil || r.ctx.Err() != nil {
		t.Fatalf("TrySync gave %v", err)
	}
}

func TestTrySyncGivesUpWhenTheRunCannotGetAClaim(t *testing.T) {
	var broken atomic.Bool
	errDisk, clock := errors.New("the disk has failed"), &handClock{now: time.Unix(1e9, 0)}
	r := &waitRig{T: t, ctx: enginetest.Context(t)}
	r.db = enginetest.Open(t, rigPath(t), cache.Clock(clock), cache.Connector(sqltap.Connector(
		func(_ context.Context, s sqltap.Statement, run func() error) error {
			if broken.Load() && strings.Contains(s.SQL, "INSERT INTO claims") {
				return errDisk
			}
			return run()
		})))
	defer broken.Store(false)
	silent := enginetest.Source{Server: &r.server, Before: func(ctx context.Context, _ enginetest.Call) error {
		<-ctx.Done()
		return ctx.Err()
	}}
	run := sure(r.db.Sync(r.ctx, "c", silent))(t)
	broken.Store(true)
	clock.Add(time.Hour)
	r.gives("TrySync", run.TrySync(r.ctx), errDisk)
}

// net/http fails with a context's cause, and other clients with errors of their own.
func TestASpanThatTheEngineCutsShortIsCancelled(t *testing.T) {
	ended, sending := make(chan error, 1), make(chan struct{})
	r := &waitRig{T: t, ctx: enginetest.Context(t)}
	r.db = enginetest.Open(t, rigPath(t), cache.Trace(func(ctx context.Context, span cache.Span) (context.Context, func(error)) {
		if span.Name != "push" {
			return ctx, nil
		}
		return ctx, func(err error) { ended <- err }
	}))
	run := r.start(cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		close(sending)
		<-ctx.Done()
		return source.Receipt{}, errCutOff
	}))
	r.insert(run, "a")
	<-sending
	r.gives("Close", run.Close(), nil)
	err := <-ended
	r.gives("the span", err, context.Canceled)
	r.gives("the span", err, errCutOff)
}

func TestSQLWithNoStatementIsNoEmptyResult(t *testing.T) {
	r := newWaitRig(t)
	for _, text := range []string{"", " ;\r\n", "-- SELECT 1", "/* SELECT 1 */;"} {
		var last error
		for _, err := range r.db.SQL(r.ctx, text, nil) {
			last = err
		}
		r.gives("the text "+text, last, cache.ErrNotSelect)
	}
}
