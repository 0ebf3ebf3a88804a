package main

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

const secret = "plain-as-day"

var right, wrong = encrypted([32]byte{1}), encrypted([32]byte{2})

type user struct{ Name string }

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func rowsFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "users.json")
	must(t, os.WriteFile(path, []byte(`{"id":1,"name":"`+secret+`"}`), 0o600))
	return path
}

func open(t *testing.T, path string, option cache.OpenOption) *cache.DB {
	t.Helper()
	db, err := cache.Open(t.Context(), path, option)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// start syncs a row that has the secret. No mutation of its run is ever answered.
func start(t *testing.T, db *cache.DB, rows string) *cache.Run {
	t.Helper()
	run, err := db.Sync(t.Context(), "users", poll.File{Path: rows, Key: []string{"id"}}, cache.Index("name"),
		cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
			<-ctx.Done()
			return source.Receipt{}, ctx.Err()
		}))
	must(t, err)
	must(t, run.WaitSynced(t.Context()))
	return run
}

// fill leaves the secret in a row and in a pending mutation.
func fill(t *testing.T, db *cache.DB) {
	t.Helper()
	_, err := start(t, db, rowsFile(t)).Mutate(t.Context(), mutate.Insert("", "2", map[string]string{"name": secret}))
	must(t, err)
}

func holds(t *testing.T, db *cache.DB, rows, mutations int) {
	t.Helper()
	must(t, db.Check(t.Context()))
	n, err := cache.View[user](db.Peek("users")).Count(t.Context(), query.Eq("name", secret))
	must(t, err)
	outbox, err := db.Mutations(t.Context(), "users")
	must(t, err)
	if n != rows || len(outbox) != mutations {
		t.Fatalf("got %d rows and %d mutations, want %d and %d", n, len(outbox), rows, mutations)
	}
}

// leaks names the files under dir that have the secret.
func leaks(t *testing.T, dir string) string {
	var names []string
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, _ := os.ReadFile(path) // Windows refuses those that are locked
		if bytes.Contains(content, []byte(secret)) {
			names = append(names, entry.Name())
		}
		return nil
	}))
	return strings.Join(names, " ")
}

// The same steps without the option show that the search finds what is there.
func TestNoFileHasThePlaintext(t *testing.T) {
	for _, c := range []struct {
		option       cache.OpenOption
		open, closed string
	}{{right, "", ""}, {nil, "app.db-wal copy.db", "app.db copy.db"}} {
		dir := t.TempDir()
		db := open(t, filepath.Join(dir, "app.db"), c.option)
		fill(t, db)
		must(t, db.Backup(t.Context(), filepath.Join(dir, "copy.db")))
		if got := leaks(t, dir); got != c.open {
			t.Errorf("while the file is open the secret is in %q, want %q", got, c.open)
		}
		must(t, db.Close())
		if got := leaks(t, dir); got != c.closed {
			t.Errorf("once the file is closed the secret is in %q, want %q", got, c.closed)
		}
		holds(t, open(t, filepath.Join(dir, "app.db"), c.option), 2, 1)
		holds(t, open(t, filepath.Join(dir, "copy.db"), c.option), 2, 1)
	}
}

// The file is as a crash leaves it, with all its content in the WAL.
func TestAWrongKeyFailsAndLosesNothing(t *testing.T) {
	live, crashed := filepath.Join(t.TempDir(), "app.db"), filepath.Join(t.TempDir(), "app.db")
	fill(t, open(t, live, right))
	for _, suffix := range []string{"", "-wal"} {
		content, err := os.ReadFile(live + suffix)
		must(t, errors.Join(err, os.WriteFile(crashed+suffix, content, 0o600)))
	}
	for range 2 { // with that WAL, and then without
		if _, err := cache.Open(t.Context(), crashed, wrong); !errors.Is(err, errWrongKey) || errors.Is(err, cache.ErrDamaged) {
			t.Fatalf("Open: got %v", err)
		}
		if _, err := cache.Rebuild(t.Context(), crashed, wrong); !errors.Is(err, errWrongKey) {
			t.Fatalf("Rebuild: got %v", err)
		}
		if _, err := cache.Open(t.Context(), crashed); !errors.Is(err, cache.ErrDamaged) {
			t.Fatalf("with no key: got %v", err)
		}
		db := open(t, crashed, right)
		holds(t, db, 2, 1)
		must(t, db.Close())
	}
}

func TestWritersShareTheFileAndSQLStaysReadOnly(t *testing.T) {
	path, rows := filepath.Join(t.TempDir(), "app.db"), rowsFile(t)
	db := open(t, path, right)
	var writers errgroup.Group
	for _, run := range []*cache.Run{start(t, db, rows), start(t, open(t, path, right), rows)} {
		writers.Go(func() (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				_, err = run.Mutate(t.Context(), mutate.Update("", "1", map[string]int{"n": i}))
			}
			return err
		})
	}
	must(t, writers.Wait())
	holds(t, db, 1, 40)

	answer := func(statement string) (text string, err error) {
		for row, failure := range db.SQL(t.Context(), statement, nil) {
			text, err = text+string(row), failure
		}
		return text, err
	}
	if got, err := answer(`SELECT name FROM users`); err != nil || got != `{"name":"`+secret+`"}` {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := answer(`DELETE FROM mutations`); !errors.Is(err, cache.ErrNotSelect) {
		t.Errorf("got %v", err)
	}
	must(t, db.Purge(t.Context(), "", cache.Force()))
}

func TestRebuildKeepsTheFileEncrypted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	db := open(t, path, right)
	fill(t, db)
	must(t, db.Close())
	content, err := os.ReadFile(path)
	must(t, err)
	content[2*4096] ^= 1 // which garbles a whole page of the catalog
	must(t, os.WriteFile(path, content, 0o600))
	if got, err := cache.Rebuild(t.Context(), path, right); err != nil || got.Kept == "" || got.Rescued != 1 || got.Lost {
		t.Fatalf("got %+v, %v", got, err)
	}
	if got := leaks(t, filepath.Dir(path)); got != "" {
		t.Errorf("the secret is in %s", got)
	}
}

func TestFilesArePrivateAndAPurgeWaitsForReaders(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	path := filepath.Join(t.TempDir(), "my app.db")
	db, err := cache.Open(t.Context(), path, right, cache.BusyTimeout(time.Second))
	must(t, err)
	defer db.Close()
	start(t, db, rowsFile(t))
	for _, suffix := range []string{"", "-wal"} {
		info, err := os.Stat(path + suffix)
		if must(t, err); info.Mode() != 0o600 {
			t.Errorf("%s has the mode %v", info.Name(), info.Mode())
		}
	}
	connector, err := connect([32]byte{1})((&url.URL{Scheme: "file", Path: path}).String())
	must(t, err)
	reader := sql.OpenDB(connector)
	defer reader.Close()
	snapshot, err := reader.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	must(t, err)
	must(t, snapshot.QueryRow(`SELECT count(*) FROM generations`).Scan(new(int)))
	if err := db.Purge(t.Context(), ""); !errors.Is(err, cache.ErrBusy) {
		t.Errorf("a purge behind a snapshot gave %v", err)
	}
	must(t, snapshot.Rollback())
}

func TestProgram(t *testing.T) {
	var out strings.Builder
	must(t, run(t.Context(), [32]byte{1}, filepath.Join(t.TempDir(), "app.db"), rowsFile(t), &out))
	if want := `{"id":1,"name":"` + secret + "\"}\n"; out.String() != want {
		t.Errorf("it printed %s", &out)
	}
}
