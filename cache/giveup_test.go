package cache_test

import (
	"context"
	"errors"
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
	run := sure(r.DB.Follow(r.Ctx, "c"))(t)
	if err := run.TrySync(r.Ctx); err == nil || r.Ctx.Err() != nil {
		t.Fatalf("TrySync gave %v", err)
	}
}

func TestTrySyncGivesUpWhenTheRunCannotGetAClaim(t *testing.T) {
	var broken atomic.Bool
	errDisk := errors.New("the disk has failed")
	r := newWaitRig(t, cache.Connector(sqltap.Connector(
		func(_ context.Context, s sqltap.Statement, run func() error) error {
			if broken.Load() && s.Inserts("claims") {
				return errDisk
			}
			return run()
		})))
	defer broken.Store(false)
	silent := enginetest.Source{Server: &r.server, Before: func(ctx context.Context, _ enginetest.Call) error {
		<-ctx.Done()
		return ctx.Err()
	}}
	run := sure(r.DB.Sync(r.Ctx, "c", silent))(t)
	broken.Store(true)
	r.Clock.Add(time.Hour)
	r.gives("TrySync", run.TrySync(r.Ctx), errDisk)
}

// net/http fails with a context's cause, and other clients with errors of their own.
func TestASpanThatTheEngineCutsShortIsCancelled(t *testing.T) {
	ended, sending := make(chan error, 1), make(chan struct{})
	r := newWaitRig(t, cache.Trace(func(ctx context.Context, span cache.Span) (context.Context, func(error)) {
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
		for _, err := range r.DB.SQL(r.Ctx, text, nil) {
			last = err
		}
		r.gives("the text "+text, last, cache.ErrNotSelect)
	}
}
