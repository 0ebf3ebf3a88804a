package enginetest

import (
	"context"
	"sync/atomic"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// A CallHook stands in for the statements of the calls that are made under one context.
type CallHook func(s sqltap.Statement, run func() error) error

type hookKey struct{}

// Tapped opens a file so that [WithHook], [Rig.Tap] and [Rig.At] work.
func Tapped() cache.OpenOption { return cache.Connector(sqltap.Connector(RunHook)) }

// RunHook passes a statement to the hook of its context, if that has one.
func RunHook(ctx context.Context, s sqltap.Statement, run func() error) error {
	if hook, ok := ctx.Value(hookKey{}).(CallHook); ok {
		return hook(s, run)
	}
	return run()
}

// WithHook returns a context whose calls pass their statements through hook.
func WithHook(ctx context.Context, hook CallHook) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}

// Tap is [WithHook] on the rig's context.
func (r *Rig) Tap(hook CallHook) context.Context { return WithHook(r.Ctx, hook) }

// At returns a context that calls do just ahead of its first statement of a kind. The test
// fails if there is none.
func (r *Rig) At(kind func(sqltap.Statement) bool, do func()) context.Context {
	var fired atomic.Bool
	r.Cleanup(func() {
		if !fired.Load() {
			r.Error("the awaited statement never ran")
		}
	})
	return r.Tap(func(s sqltap.Statement, run func() error) error {
		if kind(s) && !fired.Swap(true) {
			do()
		}
		return run()
	})
}
