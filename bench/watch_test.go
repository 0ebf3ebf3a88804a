package bench

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// BenchmarkLiveQueries keeps 1,000 filter queries open on 100,000 rows. It times a one-row
// change from the source, through its commit, to the one query that it affects.
func BenchmarkLiveQueries(b *testing.B) {
	const rows, queries = 100_000, 1_000
	change := func(i, revision int) source.Change {
		row := taskOf(i, rows, revision)
		text, _ := json.Marshal(row)
		return source.Change{Key: row.ID, Value: text}
	}
	var server enginetest.Server
	for i := range rows {
		server.Commit(change(i, 0))
	}
	db, err := cache.Open(b.Context(), newPath(b))
	check(b, err)
	defer db.Close()
	run, err := db.Sync(b.Context(), "tasks", enginetest.Source{Server: &server}, cache.Index("project_id"))
	check(b, err)

	ctx, cancel := context.WithCancel(b.Context())
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel()
	results := make(chan int, queries)
	for project := range queries {
		watchers.Go(func() {
			for found, err := range cache.View[task](run).Watch(ctx, query.Eq("project_id", project)) {
				if err != nil || len(found) != 100 {
					project = -1
				}
				results <- project
			}
		})
	}
	for range queries {
		if <-results < 0 {
			b.Fatal("a query failed")
		}
	}

	var took []time.Duration
	for n := 1; b.Loop(); n++ {
		i := n * 7919 % rows
		next, start := change(i, n), time.Now()
		server.Commit(next)
		if project := <-results; project != i%queries {
			b.Fatalf("row %d reached the query of project %d", i, project)
		}
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1e3, "median-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1e3, "p99-ms")
}
