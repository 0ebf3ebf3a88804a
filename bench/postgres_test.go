package main

import (
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/postgres"
)

// startPostgres returns a connection to a new server that has a data set, and a source for it.
func startPostgres(b *testing.B, d dataset) (*pgx.Conn, postgres.Database) {
	url := pgtest.Start(b, "shared_buffers=512MB", "max_wal_size=4GB").URL()
	conn, err := pgx.Connect(b.Context(), url)
	check(b, err)
	b.Cleanup(func() { _ = conn.Close(b.Context()) })
	pgtest.Exec(b, url, "CREATE TABLE tasks (id text, project_id int, title text, status text, priority int, updated_at int8, body text)")
	columns := []string{"id", "project_id", "title", "status", "priority", "updated_at", "body"}
	_, err = conn.CopyFrom(b.Context(), pgx.Identifier{"tasks"}, columns, pgx.CopyFromSlice(int(d), func(i int) ([]any, error) {
		t := d.row(i, 0)
		return []any{t.ID, t.ProjectID, t.Title, t.Status, t.Priority, t.UpdatedAt, t.Body}, nil
	}))
	check(b, err)
	for _, statement := range []string{"ALTER TABLE tasks ADD PRIMARY KEY (id)", "VACUUM ANALYZE", "CHECKPOINT"} {
		pgtest.Exec(b, url, statement)
	}
	return conn, postgres.Database{URL: url, Tables: []postgres.Table{{Name: "tasks"}}}
}

// BenchmarkPostgresFirstSync copies a million rows, beside the bulk load of the same rows, and then
// compares them as a restart with a temporary slot does. The CPU times leave out the server's.
func BenchmarkPostgresFirstSync(b *testing.B) {
	const d dataset = 1_000_000
	_, src := startPostgres(b, d)
	dir := b.TempDir()
	check(b, writeLines(dir, d, 0))
	timed := func(do func() error) measurement {
		runtime.GC()
		watch := startStopwatch()
		check(b, do())
		return watch.stop()
	}
	var bulks, syncs, restarts []measurement
	var path string
	for b.Loop() {
		path = newPath(b)
		sync := func() error { return syncOnce(b.Context(), path, src, (*cache.Run).TrySync) }
		bulks = append(bulks, timed(func() error { return bulkLoad(newPath(b), filepath.Join(dir, linesFile)) }))
		syncs = append(syncs, timed(sync))
		restarts = append(restarts, timed(sync))
	}
	db, err := cache.Open(b.Context(), path)
	check(b, err)
	defer db.Close()
	check(b, checkLoaded(b.Context(), &cached{tasks: cache.View[task](db.Peek("tasks")).From("tasks")}, d, 0))

	bulk, sync := median(bulks), median(syncs)
	b.ReportMetric(0, "ns/op")
	for name, m := range map[string]measurement{"bulk": bulk, "sync": sync, "restart": median(restarts)} {
		b.ReportMetric(m.WallMS/1000, name+"-s")
		b.ReportMetric(m.CPUMS/1000, name+"-cpu-s")
	}
	b.ReportMetric(sync.WallMS/bulk.WallMS, "sync/bulk")
	b.ReportMetric(sync.CPUMS/bulk.CPUMS, "sync/bulk-cpu")
}

// BenchmarkPostgresWatch times a one-row UPDATE from before it is sent until a live query of 100
// rows has yielded it.
func BenchmarkPostgresWatch(b *testing.B) {
	conn, src := startPostgres(b, watched)
	db, err := cache.Open(b.Context(), newPath(b))
	check(b, err)
	defer db.Close()
	run, err := db.Sync(b.Context(), "tasks", src, cache.Index("project_id"))
	check(b, err)

	var took []time.Duration
	var start time.Time
	for _, err := range cache.View[task](run).Watch(b.Context(), query.Eq("project_id", 0).From("tasks")) {
		check(b, err)
		if !start.IsZero() {
			took = append(took, time.Since(start))
		}
		if !b.Loop() {
			break
		}
		start = time.Now()
		_, err := conn.Exec(b.Context(), "UPDATE tasks SET updated_at = updated_at + 1 WHERE id = $1", keyOf(0))
		check(b, err)
	}
	reportSpread(b, "commit", took)
}
