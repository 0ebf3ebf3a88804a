package store_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
)

// later are two formats that a release might add. Neither can be applied twice.
func later() []string {
	return []string{
		"CREATE TABLE new_groups (id BYTES PRIMARY KEY, owner BYTES NOT NULL) KEYED;\n\n" +
			"INSERT INTO new_groups SELECT * FROM claimcache_groups;\n\n" +
			"DROP TABLE claimcache_groups;\n\n" +
			"ALTER TABLE new_groups RENAME TO claimcache_groups",
		"ALTER TABLE claimcache_commits ADD COLUMN weight BIGINT NOT NULL DEFAULT 0;\n\n" +
			"UPDATE claimcache_commits SET weight = weight + 1",
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A place is the URL of a PostgreSQL schema, or the path of a file.
type place string

func (p place) backend(ctx context.Context) (store.Backend, error) {
	if filepath.IsAbs(string(p)) {
		return store.SQLite(ctx, string(p))
	}
	return store.Prepare(ctx, postgres.Store(string(p)))
}

func (p place) open(t *testing.T, later ...string) *store.DB {
	t.Helper()
	backend, err := p.backend(t.Context())
	ok(t, err)
	db, err := store.OpenLater(t.Context(), backend, later...)
	ok(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// state opens a store, and returns each table's columns and rows as text, without its random secret.
func (p place) state(t *testing.T, later ...string) map[string]string {
	t.Helper()
	db := p.open(t, later...)
	defer db.Close()
	tables := map[string]string{}
	ok(t, db.Read(t.Context(), func(tx *store.Tx) error {
		for _, table := range strings.Fields("head commits rows history terms groups clients refusals") {
			tables[table] = strings.ReplaceAll(dump(t, tx.SQL, table), fmt.Sprintf("%d", db.Secret), "secret")
		}
		return nil
	}))
	return tables
}

func dump(t *testing.T, tx *sql.Tx, table string) string {
	rows, err := tx.QueryContext(t.Context(), "SELECT * FROM claimcache_"+table)
	ok(t, err)
	defer rows.Close()
	var lines []string
	for rows.Next() {
		values, err := sqlx.SliceScan(rows)
		ok(t, err)
		lines = append(lines, fmt.Sprint(values))
	}
	ok(t, rows.Err())
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func blankFile(t *testing.T) place   { return place(filepath.Join(t.TempDir(), "authority.db")) }
func blankSchema(t *testing.T) place { return place(pgtest.URL(t)) }

func sampleFile(t *testing.T) place {
	data, err := os.ReadFile("../../../testdata/format/1/authority.db")
	p := blankFile(t)
	ok(t, errors.Join(err, os.WriteFile(string(p), data, 0o600)))
	return p
}

func filledSchema(t *testing.T) place {
	p := blankSchema(t)
	db := p.open(t)
	defer db.Close()
	ok(t, db.Write(t.Context(), func(tx *store.Tx) error {
		return errors.Join(tx.Exec(`INSERT INTO claimcache_groups VALUES ('g', 'ada')`), tx.Exec(`INSERT INTO claimcache_clients VALUES ('g', 'c', 7, 1)`))
	}))
	return p
}

// A barrier calls before ahead of each statement that changes anything.
type barrier struct {
	driver.Connector
	before func(statement string)
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type barrierConn struct {
	fullConn
	barrier
}

type barrierTx struct {
	driver.Tx
	barrier
}

func (b barrier) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := b.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return barrierConn{conn.(fullConn), b}, nil
}

func (c barrierConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.before(query)
	return c.fullConn.ExecContext(ctx, query, args)
}

func (c barrierConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, options)
	return barrierTx{tx, c.barrier}, err
}

func (tx barrierTx) Commit() error {
	tx.before("COMMIT")
	return tx.Tx.Commit()
}

// An order has a child open a store, and stop ahead of one statement.
type order struct {
	Place place
	Later []string
	Stop  int
}

func TestMain(m *testing.M) {
	if processtest.Role() == "" {
		os.Exit(m.Run())
	}
	// The answer is the statement at which it has stopped, or "" if the store is open.
	processtest.Serve(func(o order) (string, error) {
		backend, err := o.Place.backend(context.Background())
		if err != nil {
			return "", err
		}
		stopped, done := make(chan string), make(chan error)
		backend.Writer = barrier{backend.Writer, func(statement string) {
			if o.Stop--; o.Stop < 0 {
				stopped <- statement
				<-stopped
			}
		}}
		go func() {
			_, err := store.OpenLater(context.Background(), backend, o.Later...)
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

func killAtEachStatement(t *testing.T, fresh func(*testing.T) place, later []string) {
	before, want := fresh(t).state(t), fresh(t).state(t, later...)
	for _, table := range []string{"rows", "history", "groups", "clients", "refusals"} {
		// A migration may add columns, which come last.
		old, now := strings.Split(before[table], "\n"), strings.Split(want[table], "\n")
		if !slices.EqualFunc(old, now, func(a, b string) bool {
			return a == b || a != "" && strings.HasPrefix(b, strings.TrimSuffix(a, "]")+" ")
		}) {
			t.Errorf("a migration changed %s from %q to %q", table, before[table], want[table])
		}
	}
	stride := racetest.Size(1, 5)
	var statements []string
	for stop := 0; !slices.Contains(statements, ""); stop += stride {
		p := fresh(t)
		statement := kill(t, order{p, later, stop})
		if later != nil && statement != "" && !maps.Equal(p.state(t), before) {
			t.Fatalf("a kill at %q changed the older format", statement)
		}
		if got := p.state(t, later...); !maps.Equal(got, want) {
			t.Fatalf("after a kill at %q:\n got %v\nwant %v", statement, got, want)
		}
		statements = append(statements, statement)
	}
	if t.Logf("%d kills", len(statements)); !racetest.Short() && (len(statements) < 10 || !slices.Contains(statements, "COMMIT")) {
		t.Errorf("the kills were at only %q", statements)
	}
}

func TestCreationIsKilledAtEachStatement(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { killAtEachStatement(t, blankFile, nil) })
	t.Run("postgres", func(t *testing.T) { killAtEachStatement(t, blankSchema, nil) })
}

func TestAMigrationIsKilledAtEachStatement(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { killAtEachStatement(t, sampleFile, later()) })
	t.Run("postgres", func(t *testing.T) { killAtEachStatement(t, filledSchema, later()) })
}

func TestOurMigrationIsKilledAtEachStatement(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { killAtEachStatement(t, sampleFile, store.Ours()) })
	t.Run("postgres", func(t *testing.T) { killAtEachStatement(t, filledSchema, store.Ours()) })
}

func TestRefusalsThatFormat1DroppedAreUnexplained(t *testing.T) {
	for name, fresh := range map[string]func(*testing.T) place{"sqlite": blankFile, "postgres": blankSchema} {
		t.Run(name, func(t *testing.T) {
			p := fresh(t)
			ok(t, p.open(t).Write(t.Context(), func(tx *store.Tx) error {
				lost, whole, a, b := []byte("lost"), []byte("whole"), []byte("a"), []byte("b")
				return errors.Join(
					tx.Exec(`INSERT INTO claimcache_clients VALUES (?, ?, 9, 8), (?, ?, 4, 2), (?, ?, 9, 8)`, lost, a, lost, b, whole, a),
					tx.Exec(`INSERT INTO claimcache_refusals VALUES (?, 3, 5, ?, 7, ?), (?, 1, 5, ?, 7, ?)`, lost, a, b, whole, a, b))
			}))
			ok(t, p.open(t, store.Ours()...).Read(t.Context(), func(tx *store.Tx) error {
				for _, c := range []struct {
					group string
					since int64
					want  string
				}{
					{"lost", 0, "{map[a:9 b:4] [{a 7 b }] map[a:6 b:4]}"},
					{"lost", 5, "{map[a:9] [] map[]}"},
					{"whole", 0, "{map[a:9] [{a 7 b }] map[]}"},
				} {
					if got, err := tx.Progress(c.group, c.since); err != nil || fmt.Sprint(got) != c.want {
						t.Errorf("%+v: got %v, %v", c, got, err)
					}
				}
				return nil
			}))
		})
	}
}

func TestAnOlderReplicaStopsOnceTheTablesAreMigrated(t *testing.T) {
	for name, fresh := range map[string]func(*testing.T) place{"sqlite": sampleFile, "postgres": filledSchema} {
		t.Run(name, func(t *testing.T) {
			p := fresh(t)
			old := p.open(t)
			head := func(tx *store.Tx) error { _, err := tx.Head(); return err }
			ok(t, errors.Join(old.Write(t.Context(), head), old.Read(t.Context(), head)))
			p.open(t, later()...)
			for _, err := range []error{old.Write(t.Context(), head), old.Read(t.Context(), head)} {
				if err == nil || !strings.Contains(err.Error(), "upgrade") {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}
