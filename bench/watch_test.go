package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
)

const watched dataset = 100_000

// BenchmarkWatch times a one-row change from before its commit until a live query of 100 rows
// has yielded it.
func BenchmarkWatch(b *testing.B) {
	path := newPath(b)
	writer := open(b, path, true)
	check(b, replaceAll(b.Context(), writer, watched))
	revision := 2
	timeCommits := func(b *testing.B, seen func()) {
		var took []time.Duration
		for seen(); b.Loop(); {
			revision++
			rows, start := []task{watched.row(0, revision)}, time.Now()
			check(b, writer.commit(b.Context(), rows))
			seen()
			took = append(took, time.Since(start))
		}
		reportSpread(b, "commit", took)
	}

	b.Run("same process", func(b *testing.B) {
		run, err := writer.Follow(b.Context(), "tasks")
		check(b, err)
		defer run.Close()
		results := watchProjects(b, run, 1)
		timeCommits(b, func() { <-results })
	})
	b.Run("another process", func(b *testing.B) {
		child := exec.CommandContext(b.Context(), os.Args[0])
		child.Env, child.Stderr = append(os.Environ(), watcherVariable+"="+path), os.Stderr
		out, err := child.StdoutPipe()
		check(b, err)
		check(b, child.Start())
		b.Cleanup(func() { _ = child.Wait() }) // it has been killed
		lines := bufio.NewScanner(out)
		timeCommits(b, func() {
			if !lines.Scan() {
				b.Fatal("the watcher has ended")
			}
		})
	})
}

// watcherVariable names the file that a spawned watcher follows.
const watcherVariable = "CLAIMCACHE_BENCH_WATCH"

// watchInChild prints a line for each result, until it is killed.
func watchInChild(path string) {
	ctx := context.Background()
	c, err := openCachedWith(ctx, path, false)
	if err == nil {
		for _, err = range c.tasks.Watch(ctx, query.Eq("project_id", 0)) {
			if err != nil {
				break
			}
			fmt.Println()
		}
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// watchProjects keeps a live query on each of the first projects, and sends its number at each result.
func watchProjects(b *testing.B, run *cache.Run, projects int) <-chan int {
	var watchers sync.WaitGroup
	b.Cleanup(watchers.Wait)
	results := make(chan int, 2*projects)
	for project := range projects {
		watchers.Go(func() {
			for found, err := range cache.View[task](run).Watch(b.Context(), query.Eq("project_id", project)) {
				if err != nil {
					return
				}
				if len(found) != projectRows {
					b.Errorf("project %d has %d rows", project, len(found))
				}
				results <- project
			}
		})
	}
	return results
}

// BenchmarkLiveQueries keeps 1,000 queries open on a managed run. It times a one-row change
// from the source, through its commit, to the one query that it affects.
func BenchmarkLiveQueries(b *testing.B) {
	var server enginetest.Server
	for i := range int(watched) {
		server.Commit(watched.change(i, 0))
	}
	db, err := cache.Open(b.Context(), newPath(b))
	check(b, err)
	defer db.Close()
	run, err := db.Sync(b.Context(), "tasks", enginetest.Source{Server: &server}, cache.Index("project_id"))
	check(b, err)
	results := watchProjects(b, run, watched.projects())
	for range watched.projects() {
		<-results
	}

	var took []time.Duration
	for n := 1; b.Loop(); n++ {
		i := watched.pick(n)
		next, start := watched.change(i, n), time.Now()
		server.Commit(next)
		if project := <-results; project != i%watched.projects() {
			b.Fatalf("row %d reached the query of project %d", i, project)
		}
		took = append(took, time.Since(start))
	}
	reportSpread(b, "change", took)
}
