package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// TestMain lets the test binary stand in for the processes that are spawned.
func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
	}
	if path := os.Getenv(watcherVariable); path != "" {
		watchInChild(path)
	}
	os.Exit(m.Run())
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newPath(tb testing.TB) string { return filepath.Join(tb.TempDir(), fileName) }

// open returns a cache that is closed when the test ends.
func open(tb testing.TB, path string, writes bool, options ...cache.OpenOption) *cached {
	tb.Helper()
	c, err := openCachedWith(tb.Context(), path, writes, options...)
	check(tb, err)
	tb.Cleanup(func() { _ = c.Close() }) // the test may have closed it
	return c
}

func (d dataset) change(i, revision int) source.Change {
	row := d.row(i, revision)
	text, _ := json.Marshal(row) // a task always marshals
	return source.Change{Key: row.ID, Value: text}
}

// reportSpread reports the median, the 99th percentile and the longest of some times.
func reportSpread(b *testing.B, name string, took []time.Duration) {
	b.Helper()
	if len(took) == 0 {
		b.Fatalf("no %s was timed", name)
	}
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(took[len(took)/2]), name+"-median-ms")
	b.ReportMetric(milliseconds(took[len(took)*99/100]), name+"-p99-ms")
	b.ReportMetric(milliseconds(took[len(took)-1]), name+"-max-ms")
}
