package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// counted is the context key of a call's count of statements.
type counted struct{}

// TestWorkCounts bounds what the workloads cost in statements and allocations, which unlike
// times are the same on every machine.
func TestWorkCounts(t *testing.T) {
	const d dataset = 1000
	tap := cache.Connector(sqltap.Connector(func(ctx context.Context, _ sqltap.Statement, run func() error) error {
		if n, ok := ctx.Value(counted{}).(*int); ok {
			*n++
		}
		return run()
	}))
	path := newPath(t)
	writer, revision := open(t, path, true, tap), 0
	commit := func(rows int) func(context.Context) error {
		return func(ctx context.Context) error {
			revision++
			for batch := range d.batches(revision, rows) {
				return writer.commit(ctx, batch)
			}
			return nil
		}
	}
	check(t, commit(1000)(t.Context()))
	wantWork(t, "a commit of 1,000 rows", 6+2*1000, 60*1000, commit(1000))
	wantWork(t, "a commit of one row", 6+2, 200, commit(1))
	check(t, writer.Close())

	reader := open(t, path, false, tap)
	check(t, reader.all(t.Context(), func(task) {}))
	wantWork(t, "a read by key", 8, 140, func(ctx context.Context) error { _, err := reader.get(ctx, keyOf(7)); return err })
	wantWork(t, "a read of 100 rows", 8, 200+7*100, func(ctx context.Context) error { _, err := reader.project(ctx, 7); return err })
	wantWork(t, "a read of 1,000 rows", 8, 200+9*1000, func(ctx context.Context) error { return reader.all(ctx, func(task) {}) })
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// wantWork repeats call until it does no more work than it should. The first call prepares statements, any
// may open another connection while the background has the last, and other goroutines allocate too.
func wantWork(t *testing.T, name string, statements int, allocations uint64, call func(context.Context) error) {
	t.Helper()
	var ran int
	var allocated uint64
	for range 200 {
		var before, after runtime.MemStats
		ran = 0
		runtime.ReadMemStats(&before)
		check(t, call(context.WithValue(t.Context(), counted{}, &ran)))
		runtime.ReadMemStats(&after)
		allocated = after.Mallocs - before.Mallocs
		if ran == statements && (allocated <= allocations || raceDetector()) { // which changes what is allocated
			return
		}
	}
	t.Fatalf("%s ran %d statements and made %d allocations, want %d and at most %d", name, ran, allocated, statements, allocations)
}
