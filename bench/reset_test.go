package main

import (
	"context"
	"database/sql"
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

var large = flag.Int("rows", 1_000_000, "the size of the large benchmarks")

// BenchmarkReset reads by index without pause while a managed run replaces every row and
// reclaims the old ones. It times the reads, and another writer's wait for the write lock,
// which is longer than a hold when that misses the gap between two steps.
func BenchmarkReset(b *testing.B) {
	ctx, d, path := b.Context(), dataset(*large), newPath(b)
	db, err := cache.Open(ctx, path)
	check(b, err)
	defer db.Close()
	run, err := db.Sync(ctx, "tasks", d.source(0), cache.Index("project_id"))
	check(b, err)
	check(b, run.WaitReady(ctx))
	reader := &cached{tasks: cache.View[task](run)}

	var reads, waits []time.Duration
	for b.Loop() {
		resetting, done := context.WithCancel(ctx)
		var reading sync.WaitGroup
		reading.Go(func() {
			for k := 0; resetting.Err() == nil; k++ {
				start := time.Now()
				if rows, err := reader.project(ctx, d.pick(k)%d.projects()); err != nil || len(rows) != projectRows {
					b.Errorf("read %d rows: %v", len(rows), err)
					return
				}
				reads = append(reads, time.Since(start))
			}
		})
		start := time.Now()
		waits = append(waits, probeLock(b, path, run.Resync)...)
		b.ReportMetric(time.Since(start).Seconds(), "reset-s")
		start = time.Now()
		waits = append(waits, probeLock(b, path, db.Reclaim)...)
		b.ReportMetric(time.Since(start).Seconds(), "reclaim-s")
		done()
		reading.Wait()
	}
	reportSpread(b, "read", reads)
	reportSpread(b, "wait", waits)
	b.ReportMetric(float64(peakRSS())/1e6, "peak-MB")
}

// probeLock tries for the write lock every millisecond while work runs, and returns how long
// each stretch of refusals lasted.
func probeLock(b *testing.B, path string, work func(context.Context) error) (waits []time.Duration) {
	probe, err := sql.Open("sqlite", path)
	check(b, err)
	defer probe.Close()
	done := make(chan error)
	go func() { done <- work(b.Context()) }()
	var refused time.Time
	for tick := time.Tick(time.Millisecond); ; {
		select {
		case err := <-done:
			check(b, err)
			return waits
		case <-tick:
		}
		_, err := probe.ExecContext(context.Background(), "BEGIN IMMEDIATE; ROLLBACK")
		if err != nil && refused.IsZero() {
			refused = time.Now()
		} else if err == nil && !refused.IsZero() {
			waits, refused = append(waits, time.Since(refused)), time.Time{}
		}
	}
}
