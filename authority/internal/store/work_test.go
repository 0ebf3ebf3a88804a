package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyTheLastSpansAreRemembered(t *testing.T) {
	r := recent{spans: map[span][]change{}}
	for since := range int64(3 * recentSpans) {
		r.put(span{since, Commit{Version: since + 1}}, nil)
		r.put(span{since, Commit{Version: since + 1}}, nil)
	}
	if _, ok := r.get(span{2 * recentSpans, Commit{Version: 2*recentSpans + 1}}); !ok || len(r.spans) != recentSpans {
		t.Errorf("%d spans are remembered, and the oldest that fits: %t", len(r.spans), ok)
	}
}

// counting stands under a preparing connector, and counts the statements that are compiled.
type counting struct {
	driver.Connector
	sqliteConn
	compiled int
}

func (c *counting) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	c.sqliteConn, _ = conn.(sqliteConn)
	return c, err
}

func (c *counting) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	c.compiled++
	return c.sqliteConn.PrepareContext(ctx, query)
}

func (c *counting) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	c.compiled++
	return c.sqliteConn.QueryContext(ctx, query, args)
}

func TestSQLiteCompilesEachOfTheStoresStatementsOnce(t *testing.T) {
	backend, err := SQLite(t.Context(), filepath.Join(t.TempDir(), "server.db"))
	if err != nil {
		t.Fatal(err)
	}
	reader := &counting{Connector: backend.Reader.(preparing).Connector}
	backend.Reader = preparing{Connector: reader}
	db, err := Open(t.Context(), backend, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for range 3 {
		if err := db.Read(t.Context(), func(tx *Tx) error { _, err := tx.Head(); return err }); err != nil {
			t.Fatal(err)
		}
	}
	if reader.compiled != 1 {
		t.Errorf("it was compiled %d times", reader.compiled)
	}
}

// planning stands under a preparing connector, and keeps the plan of each query.
type planning struct {
	driver.Connector
	sqliteConn
	plans []string
}

func (c *planning) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	c.sqliteConn, _ = conn.(sqliteConn)
	return c, err
}

func (c *planning) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	args := make([]driver.NamedValue, strings.Count(query, "?"))
	for i := range args {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: int64(1)}
	}
	rows, err := c.QueryContext(ctx, "EXPLAIN QUERY PLAN "+query, args)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for row := make([]driver.Value, 4); rows.Next(row) == nil; {
		c.plans = append(c.plans, row[3].(string))
	}
	return c.sqliteConn.PrepareContext(ctx, query)
}

func TestAPullSeeksTheClientsThatHaveAdvanced(t *testing.T) {
	backend, err := SQLite(t.Context(), filepath.Join(t.TempDir(), "server.db"))
	if err != nil {
		t.Fatal(err)
	}
	reader := &planning{Connector: backend.Reader.(preparing).Connector}
	backend.Reader = preparing{Connector: reader}
	db, err := Open(t.Context(), backend, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	advance := func(tx *Tx) error {
		ledger, err := tx.Ledger()
		if err != nil {
			return err
		}
		ledger.Advance("g", map[string]int64{"c": 1}, nil)
		return ledger.Save(Age{})
	}
	err = errors.Join(db.Write(t.Context(), advance),
		db.Read(t.Context(), func(tx *Tx) error {
			_, standing := tx.Standing("ann", "g", Commit{})
			_, progress := tx.Progress("g", 0)
			return errors.Join(standing, progress)
		}))
	for _, want := range []string{
		"claimcache_clients_by_version (group_id=?)", "claimcache_clients_by_version (group_id=? AND version>?)", "claimcache_refusals_by_version (group_id=? AND version>?)",
	} {
		if plans := strings.Join(reader.plans, "\n"); err != nil || !strings.Contains(plans, want) {
			t.Errorf("no plan uses %s: %v\n%s", want, err, plans)
		}
	}
}
