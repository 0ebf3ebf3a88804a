package session

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// tracePatience is how long a request waits for the app's tracer.
const tracePatience = time.Second

// A Span is one request to a source. Package cache documents it.
type Span struct {
	Name                          string
	Collection, Scope, PhysicalID string
	Wait                          bool
}

// A Tracer calls the app's hook around each request.
type Tracer struct {
	// Begin is nil if the app does not trace. It is set before any session starts.
	Begin func(context.Context, Span) (context.Context, func(error))

	overdue atomic.Int64 // calls of the app that a request has stopped waiting for
}

// Trace begins a span. The request runs under the context that it returns, and then calls end.
func (b *Binding) Trace(ctx context.Context, name string, wait bool) (_ context.Context, end func(error)) {
	// A hook that is stuck gets no more calls, so they cannot pile up.
	if t := &b.Store.Tracer; t.Begin == nil || t.overdue.Load() > 0 {
		return ctx, func(error) {}
	}
	return b.Store.trace(ctx, Span{name, b.Generation.Collection, b.Generation.Scope, b.Generation.PhysicalID, wait})
}

func (s *Store) trace(ctx context.Context, span Span) (context.Context, func(error)) {
	var values context.Context
	var end func(error)
	finish := func(err error) {
		if end != nil {
			end(err)
		}
	}
	begin := func() { values, end = s.Tracer.Begin(ctx, span) }
	if !s.callApp(begin, func() { finish(context.Canceled) }) {
		return ctx, func(error) {}
	}
	work := ctx
	if values != nil {
		work = traced{ctx, values}
	}
	return work, func(err error) {
		err = cutShort(ctx, err)
		s.callApp(func() { finish(err) }, func() {})
	}
}

// cutShort marks the failure of a request that the engine has ended. A client may not say so
// itself: net/http, for one, fails with the context's cause.
func cutShort(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w (%w)", err, context.Canceled)
}

// callApp reports whether hook returned in time. If not, late runs once it has. The hook
// has a goroutine of its own, since it may wait for this very request or close its run.
func (s *Store) callApp(hook, late func()) bool {
	returned, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		s.guard(hook)
		select {
		case returned <- struct{}{}:
		case <-abandoned:
			s.guard(late)
			s.Tracer.overdue.Add(-1)
		}
	}()
	select {
	case <-returned:
		return true
	case <-s.Clock.After(tracePatience):
		s.Log.Warn("the trace hook has not returned; requests go untraced until it does")
		s.Tracer.overdue.Add(1)
		close(abandoned)
		return false
	}
}

func (s *Store) guard(hook func()) {
	defer func() {
		if cause := recover(); cause != nil {
			s.Log.Error("the trace hook panicked", "panic", fmt.Sprint(cause))
		}
	}()
	hook()
}

// A traced context has the tracer's values, but only the engine ends it.
type traced struct {
	context.Context
	values context.Context
}

func (t traced) Value(key any) any { return t.values.Value(key) }
