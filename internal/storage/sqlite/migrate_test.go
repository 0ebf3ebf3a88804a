package sqlite_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// later are two formats that a release might add. The first rebuilds the table that the whole
// outbox hangs from, with so small a cache that pages reach the disk before the commit.
func later() []string {
	return []string{`PRAGMA cache_size = 1;
CREATE TABLE new_outboxes (
  id INTEGER PRIMARY KEY AUTOINCREMENT, collection TEXT NOT NULL, scope TEXT NOT NULL, identity TEXT NOT NULL,
  client TEXT NOT NULL, since INTEGER, number INTEGER, accepted INTEGER, sender TEXT, lease INTEGER, failure TEXT
) STRICT;
INSERT INTO new_outboxes SELECT * FROM outboxes;
DROP TABLE outboxes;
ALTER TABLE new_outboxes RENAME TO outboxes;
CREATE UNIQUE INDEX outboxes_by_name ON outboxes (collection, scope, identity);
`, `CREATE TABLE notes (n INTEGER, text BLOB) STRICT;
INSERT INTO notes SELECT id, zeroblob(20000) FROM mutations;
CREATE TRIGGER notes_end AFTER DELETE ON mutations BEGIN
  DELETE FROM notes WHERE n = old.id;
END;
UPDATE notes SET n = n + 1;
`}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func blank(t *testing.T) string { return filepath.Join(t.TempDir(), "cache.db") }

// sample returns a copy of the stored file of format 1.
func sample(t *testing.T) string {
	data, err := os.ReadFile("../../../testdata/format/1/cache.db")
	ok(t, err)
	path := blank(t)
	ok(t, os.WriteFile(path, data, 0o600))
	return path
}

func converting(config sqlite.Config) sqlite.Config {
	config.Convert = func(tx *sqlite.Tx) error { return store.Convert(tx, time.Unix(1, 0)) }
	return config
}

func open(t *testing.T, path string, config sqlite.Config, later ...string) *sqlite.DB {
	t.Helper()
	db, err := sqlite.OpenLater(t.Context(), path, converting(config), later...)
	ok(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// state opens a file, and returns its header and each table's rows as text.
func state(t *testing.T, path string, later ...string) map[string]string {
	t.Helper()
	db := open(t, path, sqlite.Config{}, later...)
	defer db.Close()
	tables := map[string]string{}
	ok(t, db.Read(t.Context(), func(tx *sqlite.Tx) error {
		var names []string
		err := tx.Select(&names, `SELECT name FROM sqlite_schema WHERE type = 'table'`)
		for _, name := range append(names, "sqlite_schema", "pragma_integrity_check", "pragma_user_version", "pragma_application_id", "pragma_journal_mode", "pragma_auto_vacuum") {
			var rows []string
			err = errors.Join(err, tx.Each(`SELECT * FROM `+name, nil, func(row sqlite.Row) error {
				rows = append(rows, fmt.Sprintf("%q", row))
				return nil
			}))
			slices.Sort(rows)
			tables[name] = strings.Join(rows, "\n")
		}
		return err
	}))
	if got := tables["pragma_integrity_check"]; got != `["ok"]` {
		t.Fatal(got)
	}
	return tables
}

func same(t *testing.T, got, want map[string]string, except ...string) {
	t.Helper()
	for table, rows := range want {
		if got[table] != rows && !slices.Contains(except, table) {
			t.Fatalf("%s has\n%.2000s\nand not\n%.2000s", table, got[table], rows)
		}
	}
}

// An order has a child open a file, and stop ahead of one statement.
type order struct {
	Path  string
	Later []string
	Stop  int
}

func TestMain(m *testing.M) {
	if processtest.Role() == "" {
		os.Exit(m.Run())
	}
	// The answer is the statement at which it has stopped, or "" if the file is open.
	processtest.Serve(func(o order) (string, error) {
		stopped, done := make(chan string), make(chan error)
		hook := func(_ context.Context, s sqltap.Statement, run func() error) error {
			if o.Stop--; o.Stop < 0 {
				stopped <- s.SQL
				<-stopped
			}
			return run()
		}
		go func() {
			_, err := sqlite.OpenLater(context.Background(), o.Path, converting(sqlite.Config{Connector: sqltap.Connector(hook)}), o.Later...)
			done <- err
		}()
		select {
		case statement := <-stopped:
			return statement, nil
		case err := <-done:
			return "", err
		}
	})
}

func kill(t *testing.T, o order) (statement string) {
	child, err := processtest.Start[order, string]("opener")
	ok(t, err)
	statement, err = child.Ask(o)
	_, killed := child.Kill()
	ok(t, errors.Join(err, killed))
	return statement
}

// killAtEachStatement calls left with the file that each kill leaves, and then opens it again.
func killAtEachStatement(t *testing.T, file func(*testing.T) string, later []string, left func(path, statement string)) (statements []string) {
	want := state(t, file(t), later...)
	stride := racetest.Size(1, 17)
	for stop := 0; ; stop += stride {
		path := file(t)
		statement := kill(t, order{path, later, stop})
		left(path, statement)
		same(t, state(t, path, later...), want)
		if statements = append(statements, statement); statement == "" {
			t.Logf("%d kills", len(statements))
			return statements
		}
	}
}

func reached(t *testing.T, statements []string, want ...string) {
	for _, part := range want {
		if !racetest.Short() && !slices.ContainsFunc(statements, func(s string) bool { return strings.HasPrefix(s, part) }) {
			t.Errorf("no kill was at %s", part)
		}
	}
}

func TestCreationIsKilledAtEachStatement(t *testing.T) {
	statements := killAtEachStatement(t, blank, sqlite.Ours(), func(path, statement string) {
		db, err := sqlite.Open(t.Context(), path, sqlite.Config{ReadOnly: true})
		if err == nil {
			err = db.Close()
		}
		if whole := statement == ""; whole && err != nil || !whole && !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("after a kill at %q a reader got %v", statement, err)
		}
	})
	reached(t, statements, "PRAGMA auto_vacuum", "CREATE TABLE claims", "CREATE TRIGGER tally_update", "PRAGMA user_version =", "COMMIT")
}

func TestAMigrationIsKilledAtEachStatement(t *testing.T) {
	before := state(t, sample(t))
	if strings.Count(before["mutations"], "pending") < 4 || before["effects"] == "" {
		t.Fatal("the sample has no outbox")
	}
	same(t, state(t, sample(t), later()...), before, "sqlite_schema", "pragma_user_version")

	var stamped, committed, spilled bool
	statements := killAtEachStatement(t, sample, later(), func(path, statement string) {
		if !committed && !racetest.Short() { // so the older release finds its file as it left it
			wal, _ := os.ReadFile(path + "-wal")
			spilled = spilled || len(wal) > 0
			data, err := os.ReadFile(path)
			twin := blank(t)
			ok(t, errors.Join(err, os.WriteFile(twin, data, 0o600), os.WriteFile(twin+"-wal", wal, 0o600)))
			same(t, state(t, twin), before)
		}
		stamped = stamped || strings.HasPrefix(statement, "PRAGMA user_version =")
		committed = committed || stamped && statement == "COMMIT"
	})
	reached(t, statements, "DROP TABLE outboxes", "ALTER TABLE", "UPDATE notes", "UPDATE sqlite_sequence", "COMMIT")
	if !spilled && !racetest.Short() {
		t.Error("no kill left half of a migration on disk")
	}
}

func TestTheMigrationToThisFormatIsKilledAtEachStatement(t *testing.T) {
	t.Parallel()
	statements := killAtEachStatement(t, sample, sqlite.Ours(), func(string, string) {})
	reached(t, statements, "INSERT OR FAIL INTO stored_rows", "DROP TABLE IF EXISTS rows_", "INSERT OR IGNORE INTO index_entries", "COMMIT")
}

func TestANewFileAndAMigratedOneHaveOneSchema(t *testing.T) {
	schema := func(path string, later []string) (all []string) {
		ok(t, open(t, path, sqlite.Config{}, later...).Read(t.Context(), func(tx *sqlite.Tx) error {
			return tx.Select(&all, `SELECT type || ' ' || name FROM sqlite_schema WHERE name NOT GLOB 'rows_*' ORDER BY 1`)
		}))
		return all
	}
	if got, want := schema(sample(t), later()), schema(blank(t), later()); !slices.Equal(got, want) || !slices.Contains(got, "trigger notes_end") {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := schema(sample(t), sqlite.Ours()), schema(blank(t), sqlite.Ours()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := 1 + len(sqlite.Ours()); got != sqlite.FormatVersion {
		t.Errorf("there are scripts for %d formats", got)
	}
}

func TestARebuiltTableGivesOutNoIDTwice(t *testing.T) {
	for _, gone := range []string{"id = 99", "true"} {
		path := sample(t)
		insert := func(db *sqlite.DB, id any) (given int) {
			ok(t, db.Write(t.Context(), func(tx *sqlite.Tx) error {
				_, err := tx.Get(&given, `INSERT INTO outboxes (id, collection, scope, identity, client) VALUES (?, '', '', '', '') RETURNING id`, id)
				if err == nil {
					_, err = tx.Exec(`DELETE FROM outboxes WHERE ` + gone)
				}
				return err
			}))
			ok(t, db.Close())
			return given
		}
		insert(open(t, path, sqlite.Config{}), 99)
		if id := insert(open(t, path, sqlite.Config{}, later()...), nil); id != 100 {
			t.Errorf("the ID after 99 is %d", id)
		}
	}
}

func TestAMigrationThatFailsChangesNothing(t *testing.T) {
	for _, script := range []string{"DELETE FROM outboxes;", "DELETE FROM effects;\nDROP TABLE missing;"} {
		path := sample(t)
		if _, err := sqlite.OpenLater(t.Context(), path, sqlite.Config{}, script); err == nil {
			t.Fatalf("%q was committed", script)
		}
		same(t, state(t, path), state(t, sample(t)))
	}
}

func TestAnOlderFormatIsNotReadAsANewerOne(t *testing.T) {
	path := sample(t)
	_, err := sqlite.OpenLater(t.Context(), path, sqlite.Config{ReadOnly: true}, later()...)
	if !errors.Is(err, sqlite.ErrReadOnly) || !strings.Contains(err.Error(), "opened for writing once") {
		t.Fatalf("got %v", err)
	}
	same(t, state(t, path), state(t, sample(t)))
}

func TestAFileIsNotMigratedUnderAnOlderProcess(t *testing.T) {
	path := sample(t)
	child, err := processtest.Start[order, string]("opener")
	ok(t, err)
	defer func() { _, _ = child.Kill() }()
	_, err = child.Ask(order{Path: path, Stop: 1 << 30})
	ok(t, err)
	refused := func() {
		t.Helper()
		_, err := sqlite.OpenLater(t.Context(), path, sqlite.Config{BusyTimeout: 20 * time.Millisecond}, later()...)
		if !errors.Is(err, sqlite.ErrBusy) || !strings.Contains(err.Error(), "close it in every process") {
			t.Fatalf("got %v", err)
		}
	}
	refused()
	_, err = child.Kill()
	ok(t, err)

	reader := open(t, path, sqlite.Config{ReadOnly: true})
	refused()
	ok(t, reader.Close())
	open(t, path, sqlite.Config{}, later()...)
}

func TestAnOlderProcessThatHadNoConnectionIsRefused(t *testing.T) {
	path := sample(t)
	old := open(t, path, sqlite.Config{})
	old.Disconnect()
	open(t, path, sqlite.Config{}, later()...)
	for name, transact := range map[string]func(context.Context, func(*sqlite.Tx) error) error{"Read": old.Read, "Write": old.Write, "ReadAside": old.ReadAside} {
		if err := transact(t.Context(), func(*sqlite.Tx) error { return nil }); !errors.Is(err, sqlite.ErrNewer) {
			t.Errorf("%s returned %v", name, err)
		}
	}
}

func TestOpenersThatStartTogetherMigrateOnce(t *testing.T) {
	path, want := sample(t), state(t, sample(t), later()...)
	var openers errgroup.Group
	dbs := make([]*sqlite.DB, 6)
	for i := range dbs {
		openers.Go(func() (err error) {
			dbs[i], err = sqlite.OpenLater(t.Context(), path, sqlite.Config{BusyTimeout: time.Minute}, later()...)
			return err
		})
	}
	ok(t, openers.Wait())
	for _, db := range dbs {
		ok(t, db.Close())
	}
	same(t, state(t, path, later()...), want)
}

func TestABackupOfAnOlderFormatIsMigrated(t *testing.T) {
	backup := blank(t)
	ok(t, open(t, sample(t), sqlite.Config{}).Backup(t.Context(), backup, func(*sqlite.Tx) error { return nil }))
	same(t, state(t, backup, later()...), state(t, sample(t), later()...), "sqlite_schema")
}
