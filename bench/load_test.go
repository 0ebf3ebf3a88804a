package bench

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// BenchmarkFirstLoad takes turns between a first sync and bare prepared inserts.
func BenchmarkFirstLoad(b *testing.B) {
	const rows = 100_000
	var engine, bare time.Duration
	for b.Loop() {
		start := time.Now()
		check(b, syncTasks(b.Context(), newPath(b), rows, 0, false))
		middle := time.Now()
		check(b, insertBare(b.Context(), newPath(b), rows))
		engine, bare = engine+middle.Sub(start), bare+time.Since(middle)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(engine.Seconds()/float64(b.N), "s/load")
	b.ReportMetric(bare.Seconds()/float64(b.N), "s/bare")
	b.ReportMetric(float64(engine)/float64(bare), "times-bare")
}

// insertBare stores the rows with one index, and with the engine's pragmas and commit size.
func insertBare(ctx context.Context, path string, rows int) error {
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)&_pragma=cache_size(-16384)&_pragma=wal_autocheckpoint(4096)")
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, `CREATE TABLE tasks (key TEXT NOT NULL UNIQUE, value TEXT NOT NULL);
		CREATE INDEX by_project ON tasks (json_extract(value, '$.project_id'))`)
	const commitRows = 4096
	for from := 0; from < rows && err == nil; from += commitRows {
		err = commitBare(db, from, min(from+commitRows, rows), rows)
	}
	return err
}

func commitBare(db *sql.DB, from, to, rows int) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	insert, err := tx.Prepare(`INSERT INTO tasks VALUES (?, ?)`)
	for i := from; i < to && err == nil; i++ {
		row := taskOf(i, rows, 0)
		text, _ := json.Marshal(row)
		_, err = insert.Exec(row.ID, string(text))
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// BenchmarkUnchangedPoll compares a whole data set with its stored copy.
func BenchmarkUnchangedPoll(b *testing.B) {
	path := newPath(b)
	check(b, syncTasks(b.Context(), path, 100_000, 0, false))
	for b.Loop() {
		check(b, syncTasks(b.Context(), path, 100_000, 0, false))
	}
}

// BenchmarkWarmStart times opening a file, starting a run and reading 20 rows by index.
func BenchmarkWarmStart(b *testing.B) {
	for _, rows := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			ctx, path := b.Context(), newPath(b)
			check(b, syncTasks(ctx, path, rows, 0, false))
			for b.Loop() {
				db, err := cache.Open(ctx, path)
				check(b, err)
				run, err := db.Sync(ctx, "tasks", tasks(rows, 0), cache.Index("project_id"), cache.MaxAge(time.Hour))
				check(b, err)
				found, err := cache.View[task](run).Find(ctx, query.Eq("project_id", 7).Limit(20))
				b.StopTimer()
				if err != nil || len(found) != 20 {
					b.Fatalf("found %d rows: %v", len(found), err)
				}
				check(b, db.Close())
				b.StartTimer()
			}
		})
	}
}
