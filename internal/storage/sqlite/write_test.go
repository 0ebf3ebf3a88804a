package sqlite_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

func addTableSet(tx *sqlite.Tx) error {
	_, err := tx.Exec(`INSERT INTO table_sets DEFAULT VALUES`)
	return err
}

func replaceByCopy(path string) error {
	data, err := os.ReadFile(path)
	return errors.Join(err, os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path))
}

func TestADurableWriteFailsOnceItsFileHasGone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted there")
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		for how, harm := range map[string]func(string) error{"deleted": os.Remove, "replaced": replaceByCopy} {
			t.Run("cache.db"+suffix+" is "+how+" before the write", func(t *testing.T) { writeAfterHarm(t, suffix, harm, false) })
			t.Run("cache.db"+suffix+" is "+how+" in its commit", func(t *testing.T) { writeAfterHarm(t, suffix, harm, true) })
		}
	}
}

func writeAfterHarm(t *testing.T, suffix string, harm func(string) error, inCommit bool) {
	path := blank(t)
	var armed atomic.Bool
	db := open(t, path, sqlite.Config{Connector: sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.Commits() && armed.Swap(false) {
			ok(t, harm(path+suffix))
		}
		return run()
	})})
	ok(t, db.WriteDurably(t.Context(), addTableSet))
	want := 1
	if !inCommit {
		ok(t, harm(path+suffix))
	} else {
		armed.Store(true)
		want++
	}
	for range 3 {
		if err := db.WriteDurably(t.Context(), addTableSet); !errors.Is(err, sqlite.ErrFileGone) {
			t.Fatalf("got %v", err)
		}
	}
	var got int
	ok(t, db.Write(t.Context(), func(tx *sqlite.Tx) error {
		_, err := tx.Get(&got, `SELECT count(*) FROM table_sets`)
		return err
	}))
	if got != want {
		t.Errorf("%d writes were made, want %d", got, want)
	}
}

func TestAWALThatSQLiteHasMadeAgainIsNoLoss(t *testing.T) {
	db := open(t, blank(t), sqlite.Config{})
	for range 3 {
		ok(t, db.WriteDurably(t.Context(), addTableSet))
		ok(t, db.Scrub(t.Context()))
		ok(t, db.WriteDurably(t.Context(), addTableSet))
		db.Disconnect()
	}
}

func TestEveryConnectionAsksForAFullSync(t *testing.T) {
	db := open(t, blank(t), sqlite.Config{})
	for _, transact := range []func(context.Context, func(*sqlite.Tx) error) error{db.Read, db.WriteDurably, db.ReadAside} {
		ok(t, transact(t.Context(), func(tx *sqlite.Tx) error {
			var on bool
			if _, err := tx.Get(&on, `PRAGMA fullfsync`); err != nil || on {
				return err
			}
			return errors.New("fullfsync is off")
		}))
	}
}

// freeze holds db's write lock until the test ends.
func freeze(t *testing.T, db *sqlite.DB) {
	holding, done := make(chan struct{}), make(chan error)
	go func() {
		done <- db.Write(t.Context(), func(*sqlite.Tx) error {
			close(holding)
			<-t.Context().Done()
			return nil
		})
	}()
	<-holding
	t.Cleanup(func() { ok(t, <-done) })
}

func TestTheBusyTimeoutEndsEveryWaitOfACall(t *testing.T) {
	path := blank(t)
	brief := open(t, path, sqlite.Config{BusyTimeout: time.Millisecond})
	patient := open(t, path, sqlite.Config{BusyTimeout: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // so that a wait which begins again fails, and does not hang
	defer cancel()
	begun, _ := brief.Bound(ctx)
	ok(t, patient.Write(begun, addTableSet))

	freeze(t, brief)
	for name, err := range map[string]error{
		"behind a write of this process":   brief.Write(t.Context(), addTableSet),
		"a checkpoint behind that":         brief.Checkpoint(t.Context()),
		"with the time used up beforehand": patient.Write(begun, addTableSet),
	} {
		if !errors.Is(err, sqlite.ErrBusy) || ctx.Err() != nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestColumnsAreScannedByName(t *testing.T) {
	type (
		name  string
		inner struct{ Flag bool }
		row   struct {
			inner
			Name    name `db:"called"`
			Missing *int
			Count   *uint64
			Bytes   []byte
		}
	)
	ok(t, open(t, blank(t), sqlite.Config{}).Read(t.Context(), func(tx *sqlite.Tx) error {
		var rows []row
		ok(t, tx.Select(&rows, `SELECT 1 AS flag, value AS called, NULL AS missing, key AS count, x'00' AS bytes FROM json_each('["a","b"]')`))
		if len(rows) != 2 {
			t.Fatalf("got %+v", rows)
		}
		if r := rows[1]; !r.Flag || r.Name != "b" || r.Missing != nil || *r.Count != 1 || string(r.Bytes) != "\x00" {
			t.Errorf("got %+v", r)
		}
		if _, err := tx.Get(new(row), `SELECT 'yes please' AS flag`); !errors.Is(err, sqlite.ErrDamaged) {
			t.Errorf("a value of another type gave %v", err)
		}
		if _, err := tx.Get(new(row), `SELECT 1 AS unknown`); err == nil {
			t.Error("a column was dropped")
		}
		return nil
	}))
}
