package postgres_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

func testSend(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n >= 0)); INSERT INTO t VALUES (1, 0)", "t")
	pool, err := pgxpool.New(r.ctx, r.url)
	r.must(err)
	defer pool.Close()
	send := postgres.Send(pool, func(ctx context.Context, tx pgx.Tx, m source.Mutation) error {
		var args struct{ Value struct{ N int } }
		if err := json.Unmarshal(m.Args, &args); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "UPDATE t SET n = n + $1 WHERE $1 <> 0", args.Value.N)
		return err
	})
	_, err = send(r.ctx, source.Mutation{Key: "early"})
	setup, ok := errors.AsType[*postgres.SetupError](err)
	if !ok || errors.Is(err, source.ErrPermanent) {
		t.Fatalf("with no table of keys, got %v", err)
	}
	r.exec(setup.Statement)

	lose := true // the answer to the first attempt
	r.start(cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		receipt, err := send(ctx, m)
		if err == nil && lose {
			lose = false
			return source.Receipt{}, errors.New("the answer was lost")
		}
		return receipt, err
	}))
	r.agrees()
	add := func(n int) error {
		id, err := r.run.Mutate(r.ctx, mutate.Update("t", "1", map[string]int{"n": n}))
		r.must(err)
		return r.run.WaitConfirmed(r.ctx, id)
	}
	r.must(errors.Join(add(5), add(2)))
	r.shows(query.All().From("t"), "SELECT 1 AS id, 7 AS n")
	if err := add(-100); err == nil || !strings.Contains(err.Error(), "check constraint") {
		t.Errorf("a write that breaks a constraint gave %v", err)
	}

	// No change shows this transaction, so a view must.
	receipt, err := send(r.ctx, source.Mutation{Key: "idle", Args: []byte("{}")})
	r.must(errors.Join(err, r.run.WaitFresh(r.ctx)))
	if receipt.Transaction == 0 {
		t.Error("the receipt names no transaction")
	}
	r.must(r.run.WaitTransaction(r.ctx, receipt.Transaction))
	r.shows(query.All().From("t"), "SELECT 1 AS id, 7 AS n")
}

func testRefusals(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, postgres.WritesTable+`; CREATE TABLE t (n int, name text UNIQUE); CREATE VIEW v AS SELECT * FROM t WHERE n > 0 WITH CHECK OPTION;
		CREATE ROLE writer; GRANT INSERT ON t TO writer; ALTER TABLE t ENABLE ROW LEVEL SECURITY`)
	conn, err := pgx.Connect(r.ctx, r.url)
	r.must(err)
	defer conn.Close(r.ctx)
	raise := func(code string) string { return "DO $$ BEGIN RAISE 'no' USING ERRCODE = '" + code + "'; END $$" }
	for _, c := range []struct {
		statement string
		args      []any
		refused   bool
	}{
		{"INSERT INTO t (n) VALUES ($1)", []any{int64(1) << 40}, true},
		{"INSERT INTO t (name) VALUES (" + fmt.Sprintf(large, "") + ")", nil, true}, // too long for its index
		{"INSERT INTO v (n) VALUES (0)", nil, true},
		{"SET LOCAL ROLE writer; INSERT INTO t (n) VALUES (0)", nil, true},
		{"DO $$ BEGIN ASSERT false; END $$", nil, true},
		{raise("AB123"), nil, true},
		{raise("insufficient_privilege"), nil, true},
		{raise("serialization_failure"), nil, false},
		{"INSERT INTO not_yet_migrated VALUES (1)", nil, false},
	} {
		_, err := postgres.Send(conn, func(ctx context.Context, tx pgx.Tx, _ source.Mutation) error {
			_, err := tx.Exec(ctx, c.statement, c.args...)
			return err
		})(r.ctx, source.Mutation{Key: "key"})
		if err == nil || errors.Is(err, source.ErrPermanent) != c.refused {
			t.Errorf("%s gave %v, want it refused: %v", c.statement, err, c.refused)
		}
	}
}

func testSendSurvivesCrash(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows+"; "+postgres.WritesTable)
	r.exec("SET synchronous_commit = off")
	_, err := postgres.Send(r.server(), func(ctx context.Context, tx pgx.Tx, _ source.Mutation) error {
		_, err := tx.Exec(ctx, "UPDATE a SET n = 7 WHERE id = 1")
		return err
	})(r.ctx, source.Mutation{Key: "key"})
	r.must(err)
	cluster.Restart(t)
	if len(r.ask("SELECT id FROM a WHERE n = 7")) == 0 {
		t.Fatal(campaign.Violated("NoFalseConfirm", "the server has lost a write for which there is a receipt"))
	}
}

// The server goes back to before a write, and gives its ID to another transaction. Unless it is
// promoted, nothing in its log shows that, since the copy is no further than the backup.
func TestAWriteThatARestoreHasLostIsSentAgain(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t, bounded)
	for name, c := range map[string]struct {
		mode                                        source.Mode
		temporary, promoted, late, resyncs, reopens bool
	}{
		"a kept slot":                      {},
		"a temporary slot":                 {temporary: true},
		"a load meets a promoted server":   {mode: source.OnDemand, promoted: true},
		"the receipt comes after the news": {late: true},
		"the copy has no token":            {resyncs: true},
		"nor has the run ever had one":     {resyncs: true, reopens: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cluster, twoRows+"; "+postgres.WritesTable, "a")
			r.source.Mode, r.source.TemporarySlot = c.mode, c.temporary
			receipts := shutGate()
			send := cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
				receipt, err := r.increment(ctx, m)
				return receipt, errors.Join(err, receipts.Pass(r.ctx))
			})
			r.start(paused, send)
			r.must(r.run.WaitFresh(r.ctx))
			restore := cluster.Save(t)
			_, err := r.run.Mutate(r.ctx, mutate.Update("a", "1", map[string]int{"n": 1}))
			r.must(err)
			r.untilHeld(receipts)
			if !c.late {
				receipts.Open(nil)
				r.await("the receipt", func() bool { return r.outbox()[0].State == cache.Accepted })
			}

			if c.reopens {
				r.stop()
			}
			restore(c.promoted)
			r.useTransactionIDs()
			if c.reopens {
				r.start(paused, send)
			}
			if c.resyncs {
				r.must(r.run.Resync(r.ctx))
			}
			r.rows(query.All().From("a"))
			r.must(r.run.WaitFresh(r.ctx))
			receipts.Open(nil)
			r.await("the confirmation", func() bool {
				r.must(r.run.WaitFresh(r.ctx))
				return len(r.outbox()) == 0
			})
			if n := r.ask("SELECT n FROM a WHERE id = 1")[0]; n != "1" {
				t.Fatal(campaign.Violated("NoFalseConfirm", "a write is confirmed, and the server has made it %s times", n))
			}
			r.agrees()
		})
	}
}

// increment sends on a new connection, since the server may have restarted.
func (r *rig) increment(ctx context.Context, m source.Mutation) (source.Receipt, error) {
	conn, err := pgx.Connect(ctx, r.url)
	if err != nil {
		return source.Receipt{}, err
	}
	defer conn.Close(ctx)
	return postgres.Send(conn, addOne)(ctx, m)
}

func addOne(ctx context.Context, tx pgx.Tx, _ source.Mutation) error {
	_, err := tx.Exec(ctx, "UPDATE a SET n = n + 1 WHERE id = 1")
	return err
}

// A beginner is a [postgres.Pool].
type beginner func(context.Context) (pgx.Tx, error)

func (b beginner) Begin(ctx context.Context) (pgx.Tx, error) { return b(ctx) }

func (r *rig) outbox() []cache.Mutation {
	r.Helper()
	all, err := r.db.Mutations(r.ctx, collection)
	r.must(err)
	return all
}

// A second attempt reaches a restored server, and gets an ID that the copy's last snapshot covers.
func TestASnapshotFromBeforeARestoreConfirmsNothing(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t)
	r := newRig(t, cluster, twoRows+"; "+postgres.WritesTable, "a")
	restore, requests := cluster.Save(t), shutGate()
	var attempts atomic.Int64
	r.start(paused, cache.Send(postgres.Send(beginner(func(ctx context.Context) (pgx.Tx, error) {
		if attempts.Add(1) == 1 {
			return nil, errors.New("the server is down")
		}
		if err := requests.Pass(ctx); err != nil {
			return nil, err
		}
		conn, err := pgx.Connect(ctx, r.url)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = conn.Close(r.ctx) })
		return conn.Begin(ctx)
	}), addOne)))
	r.agrees()
	id, err := r.run.Mutate(r.ctx, mutate.Update("a", "1", map[string]int{"n": 1}))
	r.must(err)
	r.await("the second attempt", func() bool {
		r.must(r.run.WaitFresh(r.ctx)) // which ends the sender's pause
		return requests.Held.Load() > 0
	})
	r.useTransactionIDs()
	r.must(r.run.WaitFresh(r.ctx))
	restore(true)
	requests.Open(nil)
	r.must(r.run.WaitConfirmed(r.ctx, id))
	if len(r.rows(query.Eq("n", 1).From("a"))) != 1 {
		t.Fatal(campaign.Violated("NoFalseConfirm", "a write is confirmed, and the rows lack it"))
	}
}

// The receipt comes before the copy's first commit, and names a transaction that is still open.
func TestAWriteIsSentOnceAndConfirmedByItsTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t), twoRows, "a")
	r.gates = barrier{"a": shutGate()}
	conn, err := pgx.Connect(r.ctx, r.url)
	r.must(err)
	defer conn.Close(r.ctx)
	var sends atomic.Int64
	r.start(cache.Send(func(ctx context.Context, _ source.Mutation) (receipt source.Receipt, err error) {
		sends.Add(1)
		if _, err := conn.Exec(ctx, "BEGIN; UPDATE a SET n = n + 1 WHERE id = 1"); err != nil {
			return receipt, err
		}
		err = conn.QueryRow(ctx, "SELECT pg_current_xact_id()::text::int8").Scan(&receipt.Transaction)
		return receipt, err
	}))
	r.untilHeld(r.gates["a"])
	id, err := r.run.Mutate(r.ctx, mutate.Update("a", "1", map[string]int{"n": 1}))
	r.must(err)
	r.await("the receipt", func() bool { return r.outbox()[0].State == cache.Accepted })
	r.gates["a"].Open(nil)
	r.must(r.run.WaitFresh(r.ctx))
	if len(r.outbox()) == 0 {
		t.Fatal(campaign.Violated("NoFalseConfirm", "a write is confirmed before its transaction has committed"))
	}
	_, err = conn.Exec(r.ctx, "COMMIT")
	r.must(errors.Join(err, r.run.WaitConfirmed(r.ctx, id)))
	if n := sends.Load(); n != 1 {
		t.Errorf("the write was sent %d times", n)
	}
}

func (r *rig) useTransactionIDs() {
	for range 10 {
		r.exec("SELECT pg_current_xact_id()")
	}
}
