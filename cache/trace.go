package cache

import (
	"context"

	"github.com/claimcache/claimcache/internal/engine/session"
)

// A Span is one request that a run makes of its source, or of its [Send] function. Its fields are:
//
//	Name                          string // "pull", "load" (a subset) or "push"; later releases may add names
//	Collection, Scope, PhysicalID string
//	Wait                          bool   // the pull may wait for a change, so its length is no measure of the server
type Span = session.Span

// Trace sets a hook for traces. begin is called ahead of each [Span], and the request gets
// the values of the context that it returns, so the spans of an HTTP client nest. end, if
// not nil, is called once with the request's error. Under errors.Is that matches
// [context.Canceled] if the engine cut the request short. A [Claim] makes its own requests,
// and so has no spans.
//
// The hook is called concurrently, and under no lock. A panic in it is logged. A request
// waits for it for a second at most; then none is traced until it has returned.
func Trace(begin func(ctx context.Context, span Span) (_ context.Context, end func(error))) OpenOption {
	return func(s *fileSettings) { s.trace = begin }
}
