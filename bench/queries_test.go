package main

import (
	"iter"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// BenchmarkTotals keeps a count and a sum for each of 1,000 groups. It times the first result, and
// a one-row change from before its commit until the watcher has it.
func BenchmarkTotals(b *testing.B) {
	type group struct{ N, Total int }
	writer := open(b, newPath(b), true)
	check(b, replaceAll(b.Context(), writer, watched))
	run, err := writer.Follow(b.Context(), "tasks")
	check(b, err)
	q := query.All().GroupBy("project_id").Count("N").Sum("Total", "priority")
	before, start := liveHeap(), time.Now()
	next, stop := iter.Pull2(cache.View[group](run).Watch(b.Context(), q))
	defer stop()
	await := func() {
		groups, err, _ := next()
		check(b, err)
		if len(groups) != watched.projects() || groups[0].N != projectRows {
			b.Fatalf("%d groups, and the first is %v", len(groups), groups[0])
		}
	}
	await()
	first := time.Since(start)

	var took []time.Duration
	for revision := 3; b.Loop(); revision++ {
		rows, start := []task{watched.row(0, revision)}, time.Now()
		check(b, writer.commit(b.Context(), rows))
		await()
		took = append(took, time.Since(start))
	}
	reportSpread(b, "commit", took)
	b.ReportMetric(milliseconds(first), "first-ms")
	b.ReportMetric((float64(liveHeap())-float64(before))/1e6, "heap-MB")
}

// BenchmarkSearch times the first 20 rows of a search: the best for a word that one row has, and
// those by title for what a user types on the way to it.
func BenchmarkSearch(b *testing.B) {
	db, err := cache.Open(b.Context(), newPath(b))
	check(b, err)
	defer db.Close()
	title := query.Fold("title")
	run, err := db.Sync(b.Context(), "tasks", watched.source(0), cache.Index(query.Words("title", "status")), cache.Index(title))
	check(b, err)
	check(b, run.WaitReady(b.Context()))
	for name, search := range map[string]func(n int) query.Query{
		"rare": func(n int) query.Query {
			return query.Search(strconv.Itoa(1+watched.pick(n))+" ", "title", "status").Ranked()
		},
		"every row": func(int) query.Query { return query.Search("ta", "title", "status").OrderBy(title) },
		"a ninth":   func(n int) query.Query { return query.Search(strconv.Itoa(1+n%9), "title", "status").OrderBy(title) },
	} {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for n := 0; b.Loop(); n++ {
				start := time.Now()
				found, err := cache.View[task](run).Find(b.Context(), search(n).Limit(20))
				took = append(took, time.Since(start))
				if err != nil || len(found) == 0 {
					b.Fatalf("found %d rows: %v", len(found), err)
				}
			}
			reportSpread(b, "search", took)
		})
	}
}
