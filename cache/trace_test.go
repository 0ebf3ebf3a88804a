package cache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

type spanKey struct{}

// A spanLog is a tracer that keeps how each span ended.
type spanLog struct {
	mu    sync.Mutex
	ended []string
}

func (l *spanLog) begin(ctx context.Context, span cache.Span) (context.Context, func(error)) {
	return context.WithValue(ctx, spanKey{}, span), func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ended = append(l.ended, fmt.Sprint(span.Name, " ", span.Wait, " ", err))
	}
}

func (l *spanLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ended)
}

func TestEachPullIsASpan(t *testing.T) {
	var log spanLog
	r := newRig(t, cache.Trace(log.begin))
	run, p := r.sync(steady(cache.Scope("ann"))...)
	pull := r.pull(p, "")
	r.Same("the request's span", pull.ctx.Value(spanKey{}), cache.Span{Name: "pull", Collection: "todos", Scope: "ann", PhysicalID: r.status(run).PhysicalID})
	pull.answer("1")
	r.pull(p, "1").fail(errors.New("down"))
	r.reaches(run, cache.Offline)
	_ = r.begin(run.WaitFresh)
	r.fresh(p, "1")
	r.OK(run.Close())
	r.Same("the spans", log.all(), "[pull false <nil> pull true down pull false context canceled]")
}

func TestLoadsAndPushesAreSpans(t *testing.T) {
	var log spanLog
	r := newRig(t, cache.Trace(log.begin))
	nested := func(ctx context.Context, name string) {
		if span, _ := ctx.Value(spanKey{}).(cache.Span); span.Name != name {
			t.Errorf("a %s has the span %+v", name, span)
		}
	}
	src := enginetest.Source{Server: &enginetest.Server{}, Info: refetchedCards, Before: func(ctx context.Context, _ enginetest.Call) error {
		nested(ctx, "load")
		return nil
	}}
	run := sure(r.DB.Sync(r.Ctx, "todos", src, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		nested(ctx, "push")
		return source.Receipt{}, source.Permanent(errors.New("no"))
	})))(t)
	r.count(run, query.Eq("k", "a"))
	r.Same("the spans of a read", log.all(), "[load false <nil>]")
	if err := run.WaitConfirmed(r.Ctx, sure(run.Mutate(r.Ctx, insertBin("a", 1)))(t)); err == nil {
		t.Fatal("the mutation was not refused")
	}
	r.Same("a refused push is among the spans", slices.Contains(log.all(), "push false no"), true)

	depot := newOutboxRig(t)
	pushing := sure(r.DB.Sync(r.Ctx, "bins", depot.pusher(2)))(t)
	r.OK(pushing.WaitConfirmed(r.Ctx, sure(pushing.Mutate(r.Ctx, insertBin("a", 1)))(t)))
	r.OK(pushing.Close())
	r.Same("a Pusher's push is among them", slices.Contains(log.all(), "push false <nil>"), true)
}

func TestAFaultyTraceHookHarmsNoRequest(t *testing.T) {
	for name, hook := range map[string]func(context.Context, cache.Span) (context.Context, func(error)){
		"none":   nil,
		"panics": func(context.Context, cache.Span) (context.Context, func(error)) { panic("begin") },
		"panics in end": func(c context.Context, _ cache.Span) (context.Context, func(error)) {
			return c, func(error) { panic("end") }
		},
		"returns nothing": func(context.Context, cache.Span) (context.Context, func(error)) { return nil, nil },
		"detaches":        func(context.Context, cache.Span) (context.Context, func(error)) { return context.Background(), nil },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cache.Trace(hook))
			run, p := r.sync(steady()...)
			r.pull(p, "").answer("1", keyed("a")...)
			waiting := r.pull(p, "1")
			r.shows(run, "a")
			r.OK(run.Close())
			r.Is(waiting.ctx.Err(), context.Canceled)
		})
	}
}

func TestATraceHookMayWriteToTheFile(t *testing.T) {
	var r *rig
	r = newRig(t, cache.Trace(func(ctx context.Context, _ cache.Span) (context.Context, func(error)) {
		write := func(error) {
			c, err := r.DB.Claim(r.Ctx, "other", "test")
			if err == nil {
				err = c.Release(r.Ctx)
			}
			if err != nil {
				t.Error(err)
			}
		}
		write(nil)
		return ctx, write
	}))
	run, p := r.sync(steady()...)
	r.pull(p, "").answer("1", keyed("a")...)
	r.shows(run, "a")
	r.OK(run.Close())
}

func TestATraceHookThatWaitsForItsOwnRequestIsLeftBehind(t *testing.T) {
	var calls atomic.Int64
	runs, release, ended := make(chan *cache.Run, 1), make(chan struct{}), make(chan error)
	r := newRig(t, cache.Trace(func(ctx context.Context, _ cache.Span) (context.Context, func(error)) {
		calls.Add(1)
		err := (<-runs).WaitReady(ctx)
		<-release
		return ctx, func(cause error) { ended <- errors.Join(err, cause) }
	}))
	run, p := r.sync(steady()...)
	runs <- run
	r.Until("the request stopped waiting", func() bool {
		r.Clock.Add(time.Second)
		select {
		case pull := <-p.pulls:
			pull.answer("1", keyed("a")...)
			return true
		default:
			return false
		}
	})
	r.shows(run, "a")
	r.pull(p, "1")
	r.OK(run.Close())
	close(release)
	r.Is(<-ended, context.Canceled)
	r.Same("the calls of a hook that is stuck", calls.Load(), 1)
}
