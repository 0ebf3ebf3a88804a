package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// With a kept slot, a reset is a change of schema. With a temporary one, it is the server being
// killed and started again.
func TestConformance(t *testing.T) {
	t.Parallel()
	var harnesses []sourcetest.Harness
	for _, kept := range []bool{true, false} {
		for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
			h := sourcetest.Harness{Name: "postgres, kept slot", Mode: mode, Table: "t", Lacks: map[sourcetest.Capability]string{}}
			settings := []string{bounded}
			if !kept {
				h.Name, settings = "postgres, temporary slot", nil
				h.Lacks[sourcetest.Resume] = "the slot ends with the run"
			}
			if mode == source.OnDemand {
				h.Lacks[sourcetest.Subscriptions] = "one slot serves every subset"
			}
			cluster := pgtest.Start(t, settings...)
			h.Start = func(t testing.TB, gate *sourcetest.Gate) sourcetest.Backend {
				return startBackend(t, cluster, gate, mode, kept)
			}
			harnesses = append(harnesses, h)
		}
	}
	sourcetest.CheckTable(t, "../../docs/sources/adapters.md", harnesses...)
	sourcetest.Run(t, racetest.Size(harnesses, harnesses[1:2])...)
}

// newSchema returns a URL whose search path is a new schema, which is quicker to make than a
// database. When the test ends, that is dropped with every slot and publication.
func newSchema(t testing.TB, cluster *pgtest.Cluster) string {
	schema := "test_" + strings.ToLower(rand.Text())
	pgtest.Exec(t, cluster.URL(), "CREATE SCHEMA "+schema)
	t.Cleanup(func() {
		pgtest.Exec(t, cluster.URL(), `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active;
			DROP SCHEMA `+schema+` CASCADE`)
	})
	return cluster.URL() + "&search_path=" + schema
}

func startBackend(t testing.TB, cluster *pgtest.Cluster, gate *sourcetest.Gate, mode source.Mode, kept bool) sourcetest.Backend {
	r := rigOn(t, newSchema(t, cluster), "t")
	r.source.Mode = mode
	r.exec("CREATE TYPE mood AS ENUM (); CREATE TABLE t (num int8 PRIMARY KEY, grp int, pos int, parent int, rev int, mood mood)")
	var mu sync.Mutex // the suite may write from several goroutines
	write := func(statement string) func(sourcetest.Row) (source.Receipt, error) {
		return func(row sourcetest.Row) (receipt source.Receipt, err error) {
			mu.Lock()
			defer mu.Unlock()
			args := pgx.NamedArgs{"num": row.Num, "grp": row.Group, "pos": row.Pos, "parent": row.Parent, "rev": row.Rev}
			err = r.sql.QueryRow(r.ctx, statement+" RETURNING pg_current_xact_id()::text::int8", args).Scan(&receipt.Transaction)
			return receipt, err
		}
	}
	resets := 0
	return sourcetest.Backend{
		Source: gated{r.source, gate},
		Insert: write("INSERT INTO t VALUES (@num, @grp, @pos, @parent, @rev)"),
		Update: write("UPDATE t SET grp = @grp, pos = @pos, parent = @parent, rev = @rev WHERE num = @num"),
		Delete: write("DELETE FROM t WHERE num = @num"),
		Reset: func() error {
			mu.Lock()
			defer mu.Unlock()
			if !kept {
				cluster.Restart(t)
				return r.server().Ping(r.ctx)
			}
			resets++
			// Altering the table itself would wait for a load that the suite is holding.
			_, err := r.sql.Exec(r.ctx, fmt.Sprintf("ALTER TYPE mood ADD VALUE 'mood %d'", resets))
			return err
		},
	}
}

// gated passes the gate before each call, ahead of its first row and after it. At the row, the
// adapter is in the middle of a snapshot or of a transaction.
type gated struct {
	postgres.Database
	gate *sourcetest.Gate
}

func (g gated) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := g.Database.Open(ctx, env)
	return gatedConn{conn, g.gate}, err
}

type gatedConn struct {
	source.Conn
	gate *sourcetest.Gate
}

func (c gatedConn) Pull(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
	err = c.gate.Do(ctx, func() (err error) {
		result, err = c.Conn.Pull(ctx, req, &gatedWriter{Writer: w, gate: c.gate})
		return err
	})
	return result, err
}

func (c gatedConn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (result source.Result, err error) {
	err = c.gate.Do(ctx, func() (err error) {
		result, err = c.Conn.(source.Loader).Load(ctx, req, &gatedWriter{Writer: w, gate: c.gate})
		return err
	})
	return result, err
}

type gatedWriter struct {
	source.Writer
	gate   *sourcetest.Gate
	passed bool
}

func (w *gatedWriter) Write(ctx context.Context, c source.Change) error {
	if w.passed {
		return w.Writer.Write(ctx, c)
	}
	w.passed = true
	return w.gate.Do(ctx, func() error { return w.Writer.Write(ctx, c) })
}
