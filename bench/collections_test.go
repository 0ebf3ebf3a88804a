package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

const (
	// collectionsVariable tells a spawned process how many collections to measure.
	collectionsVariable = "CLAIMCACHE_BENCH_COLLECTIONS"
	// Collections are small, so that what they cost each other is not lost in their rows.
	collectionRows dataset = projectRows
	// idleFor covers every leader's heartbeat.
	idleFor = 5 * time.Second
)

// BenchmarkCollections keeps many managed runs in one file. Each size has a process of its own.
// Idle and rss-KB are per collection. A commit is timed until its watcher has it. The peak
// includes the servers.
func BenchmarkCollections(b *testing.B) {
	for _, n := range []int{20, 200} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			totals := figures{}
			for b.Loop() {
				child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^TestCollectionsInChild$")
				child.Env, child.Stderr = append(os.Environ(), fmt.Sprint(collectionsVariable, "=", n)), os.Stderr
				out, err := child.Output()
				if err != nil {
					b.Fatalf("%v: %s", err, out)
				}
				var got figures
				check(b, json.NewDecoder(bytes.NewReader(out)).Decode(&got))
				for unit, value := range got {
					totals[unit] += value
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, total := range totals {
				b.ReportMetric(total/float64(b.N), unit)
			}
		})
	}
}

func TestCollectionsInChild(t *testing.T) {
	n, err := strconv.Atoi(os.Getenv(collectionsVariable))
	if err != nil {
		t.Skip("BenchmarkCollections spawns it")
	}
	f, got := newCollections(t, n), figures{}
	before := peakRSS()
	f.sync(n)
	f.watch()
	got.median("commit", 1000, f.commit)
	start := cpuTime()
	time.Sleep(idleFor)
	got["idle-cpu-ms/s"] = milliseconds(cpuTime()-start) / idleFor.Seconds() / float64(n)
	got["peak-rss-MB"] = float64(peakRSS()) / 1e6
	got["rss-KB"] = float64(peakRSS()-before) / 1e3 / float64(n)

	f.follow()
	f.watch()
	got.median("commit-followed", 600, f.commit)
	check(t, f.db.Close())

	check(t, json.NewEncoder(os.Stdout).Encode(got))
}

// figures are measurements by unit.
type figures map[string]float64

// median times n calls. Its CPU time is a mean, and includes the background.
func (f figures) median(name string, n int, call func()) {
	took, cpu := make([]time.Duration, n), cpuTime()
	for i := range took {
		start := time.Now()
		call()
		took[i] = time.Since(start)
	}
	f[name+"-cpu-ms"] = milliseconds(cpuTime()-cpu) / float64(n)
	slices.Sort(took)
	f[name+"-ms"] = milliseconds(took[n/2])
}

// collections is a file with a collection for each server.
type collections struct {
	*testing.T
	path    string
	options []cache.OpenOption
	servers []enginetest.Server

	db      *cache.DB
	runs    []*cache.Run
	titles  []chan string // of each watched row
	unwatch context.CancelFunc
	commits int
}

func newCollections(t *testing.T, n int, options ...cache.OpenOption) *collections {
	f := &collections{T: t, path: newPath(t), options: options, servers: make([]enginetest.Server, n)}
	rows := make([]source.Change, collectionRows)
	for i := range rows {
		rows[i] = collectionRows.change(i, 0)
	}
	for i := range f.servers {
		f.servers[i].Commit(rows...)
	}
	return f
}

// sync opens the file and its first n collections, and reads a row of each.
func (f *collections) sync(n int) {
	db, err := cache.Open(f.Context(), f.path, f.options...)
	check(f, err)
	f.Cleanup(func() { _ = db.Close() }) // the test may have closed it
	f.db, f.runs = db, make([]*cache.Run, n)
	for i := range f.runs {
		f.runs[i], err = db.Sync(f.Context(), fmt.Sprint("tasks", i), enginetest.Source{Server: &f.servers[i]}, cache.Index("project_id"))
		check(f, err)
	}
	for _, run := range f.runs {
		row, err := cache.View[task](run).Get(f.Context(), keyOf(7))
		check(f, err)
		if row != collectionRows.row(7, 0) {
			f.Fatalf("read %+v", row)
		}
	}
}

// follow opens a second run of each collection, which has no source, and reads through that.
func (f *collections) follow() {
	for i := range f.runs {
		run, err := f.db.Follow(f.Context(), fmt.Sprint("tasks", i))
		check(f, err)
		f.runs[i] = run
	}
}

// watch keeps a live query on the first row of each collection, in place of any earlier one.
func (f *collections) watch() {
	if f.unwatch != nil {
		f.unwatch()
	}
	var ctx context.Context
	ctx, f.unwatch = context.WithCancel(f.Context())
	f.titles = make([]chan string, len(f.runs))
	for i, run := range f.runs {
		titles := make(chan string, 1)
		f.titles[i] = titles
		go func() {
			defer close(titles)
			for rows, err := range cache.View[task](run).Watch(ctx, query.ByKey(keyOf(0))) {
				if err != nil || len(rows) != 1 {
					return
				}
				titles <- rows[0].Title
			}
		}()
		<-titles
	}
}

// commit changes a row of the next collection, and waits until its watcher has that.
func (f *collections) commit() {
	f.commits++
	i := f.commits % len(f.runs)
	f.servers[i].Commit(collectionRows.change(0, f.commits))
	if got, want := <-f.titles[i], collectionRows.row(0, f.commits).Title; got != want {
		f.Fatalf("the watcher of collection %d got %q, want %q", i, got, want)
	}
}
