package sqlite

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// SQLite's own checkpoint comes right after a commit, when a short read is nearly always still
// on the snapshot before it. Here one always is, and ends only if the writer tries again.
func TestShortReadsWithoutPauseLetTheWALStartOver(t *testing.T) {
	endRead := func() {}
	tap := sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.Pragma("wal_checkpoint", "*") {
			defer endRead()
		}
		return run()
	})
	db, err := Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), Config{Connector: tap})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for i := range 40 {
		reading, ending := make(chan struct{}), make(chan struct{})
		var reader sync.WaitGroup
		endRead = sync.OnceFunc(func() { close(ending); reader.Wait() })
		reader.Go(func() {
			_ = db.Read(t.Context(), func(tx *Tx) error {
				_, err := tx.Scan(nil, `SELECT 1 FROM claims`)
				close(reading)
				<-ending
				return err
			})
		})
		<-reading
		err := db.Write(t.Context(), func(tx *Tx) error {
			_, err := tx.Exec(`INSERT INTO revocations VALUES (CAST(? || zeroblob(2 << 20) AS BLOB), 0)`, i)
			return err
		})
		if endRead(); err != nil || db.WALSize() > 72<<20 {
			t.Fatalf("the WAL has %d bytes after %d commits: %v", db.WALSize(), i+1, err)
		}
	}
}
