package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"flag"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

var large = flag.Int("rows", 1_000_000, "the size of the large benchmarks")

// BenchmarkReset reads by index without pause while a managed run replaces every row and
// reclaims the old ones. It times the reads, each hold of the write lock, and another writer's wait
// for it, which is longer when that misses the gap between two steps.
func BenchmarkReset(b *testing.B) {
	ctx, d, path := b.Context(), dataset(*large), newPath(b)
	var holds lockHolds
	db, err := cache.Open(ctx, path, holds.connector())
	check(b, err)
	defer db.Close()
	run, err := db.Sync(ctx, "tasks", d.source(0), cache.Index("project_id"))
	check(b, err)
	check(b, run.WaitReady(ctx))
	reader := &cached{tasks: cache.View[task](run)}

	var reads, waits, staging, reclaiming []time.Duration
	for b.Loop() {
		holds.take()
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
		staging = append(staging, holds.take()...)
		b.ReportMetric(time.Since(start).Seconds(), "reset-s")
		start = time.Now()
		waits = append(waits, probeLock(b, path, db.Reclaim)...)
		reclaiming = append(reclaiming, holds.take()...)
		b.ReportMetric(time.Since(start).Seconds(), "reclaim-s")
		done()
		reading.Wait()
	}
	reportSpread(b, "read", reads)
	reportSpread(b, "wait", waits)
	reportSpread(b, "reset-lock", staging)
	reportSpread(b, "reclaim-lock", reclaiming)
	b.ReportMetric(float64(peakRSS())/1e6, "peak-MB")
}

// lockHolds times each write transaction of a file.
type lockHolds struct {
	mu    sync.Mutex
	began time.Time
	conn  int64
	all   []time.Duration
}

// connector turns off the checkpoint that SQLite runs inside COMMIT, after letting the lock go.
// The engine's own then does that work.
func (h *lockHolds) connector() cache.OpenOption {
	connect := sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		err := run()
		if err != nil || !s.BeginsWrite() && !s.Commits() {
			return err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if !s.Commits() {
			h.began, h.conn = time.Now(), s.Conn
		} else if s.Conn == h.conn {
			h.all = append(h.all, time.Since(h.began))
		}
		return nil
	})
	automatic := regexp.MustCompile(`(wal_autocheckpoint%28)\d+`)
	return cache.Connector(func(dsn string) (driver.Connector, error) { return connect(automatic.ReplaceAllString(dsn, "${1}0")) })
}

func (h *lockHolds) take() (all []time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	all, h.all = h.all, nil
	return all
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
