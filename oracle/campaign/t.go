package campaign

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
)

const maxLogLines = 200

// T is a [testing.TB] that lasts for one history, so ordinary test helpers work inside a property.
// Its failures, logs, cleanups, context and temporary directories belong to that history.
// Failing with a lone [*Violation] breaks a law; any other failure is a setup error.
type T struct {
	testing.TB

	ctx   context.Context
	trail *Trail

	mu       sync.Mutex
	outcome  outcome
	cleanups []func()
	ended    bool
}

// outcome is what one history left behind.
type outcome struct {
	failures []error // in the order they happened
	logs     []string
}

func (o outcome) failed() bool { return len(o.failures) > 0 }

// failedLike reports whether o first broke the same law as other, or both are setup errors.
func (o outcome) failedLike(other outcome) bool {
	return o.failed() && lawOf(o.failures[0]) == lawOf(other.failures[0])
}

// runHistory calls check, then every cleanup, however each of them ends.
func runHistory(tb testing.TB, trail *Trail, check func(*T) error) outcome {
	ctx, cancel := context.WithCancel(tb.Context())
	t := &T{TB: tb, ctx: ctx, trail: trail}
	t.guard(func() { t.record(check(t)) })
	cancel()
	for cleanup := t.popCleanup(); cleanup != nil; cleanup = t.popCleanup() {
		t.guard(cleanup)
	}
	trail.End()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	return t.outcome
}

// guard gives f a goroutine of its own for FailNow to end, and records its panic.
func (t *T) guard(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		returned := false
		defer func() {
			if p := recover(); p != nil {
				t.record(fmt.Errorf("panic: %v\n%s", p, debug.Stack()))
			} else if !returned && !t.Failed() {
				t.record(errors.New("the history was abandoned; use the T that Check is given"))
			}
		}()
		f()
		returned = true
	}()
	<-done
}

func (t *T) popCleanup() func() {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := len(t.cleanups) - 1
	if last < 0 {
		return nil
	}
	cleanup := t.cleanups[last]
	t.cleanups = t.cleanups[:last]
	return cleanup
}

func (t *T) record(err error) {
	if err == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		t.TB.Errorf("%safter its history had ended: %v", setupPrefix, err)
		return
	}
	t.outcome.failures = append(t.outcome.failures, err)
}

// Visit reports that this history got to a state of the declared [Reach].
// Any other state fails the history.
func (t *T) Visit(state string) { t.record(t.trail.Visit(state)) }

// Context is cancelled when Check returns, before the cleanups run.
func (t *T) Context() context.Context { return t.ctx }

// Cleanup runs f when the history ends, last added first. Its failure never hides an earlier one.
func (t *T) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

// TempDir returns a new directory that is removed when the history ends.
func (t *T) TempDir() string {
	dir, err := os.MkdirTemp("", "campaign")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { t.record(os.RemoveAll(dir)) })
	return dir
}

// Logf keeps a line to print if this history is reported as a failure. The last 200 are kept.
func (t *T) Logf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	t.mu.Lock()
	defer t.mu.Unlock()
	logs := append(t.outcome.logs, line)
	t.outcome.logs = logs[max(0, len(logs)-maxLogLines):]
}

// Log is like [T.Logf].
func (t *T) Log(args ...any) { t.Logf("%s", sprint(args)) }

// Error fails the history and goes on. A lone error keeps its type, so it may be a [*Violation].
func (t *T) Error(args ...any) {
	if len(args) == 1 {
		if err, ok := args[0].(error); ok {
			t.record(err)
			return
		}
	}
	t.record(errors.New(sprint(args)))
}

// Errorf fails the history with a setup error and goes on.
func (t *T) Errorf(format string, args ...any) { t.Error(fmt.Sprintf(format, args...)) }

// Fatal is [T.Error], then [T.FailNow].
func (t *T) Fatal(args ...any) { t.Error(args...); t.FailNow() }

// Fatalf is [T.Errorf], then [T.FailNow].
func (t *T) Fatalf(format string, args ...any) { t.Errorf(format, args...); t.FailNow() }

// Fail marks the history as failed.
func (t *T) Fail() {
	if !t.Failed() {
		t.Error("Fail was called")
	}
}

// FailNow fails the history and ends the calling goroutine.
func (t *T) FailNow() { t.Fail(); runtime.Goexit() }

// Failed reports whether the history has failed.
func (t *T) Failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.outcome.failed()
}

// SkipNow fails the history: a skipped one would count as a run and check nothing.
func (t *T) SkipNow() { t.Fatal("a history cannot be skipped; generate only valid ones") }

// Skip is [T.Log], then [T.SkipNow].
func (t *T) Skip(args ...any) { t.Log(args...); t.SkipNow() }

// Skipf is [T.Logf], then [T.SkipNow].
func (t *T) Skipf(format string, args ...any) { t.Logf(format, args...); t.SkipNow() }

func sprint(args []any) string { return strings.TrimSuffix(fmt.Sprintln(args...), "\n") }
