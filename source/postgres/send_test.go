package postgres_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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

// After a crash the server gives a lost transaction's ID to another, which would confirm the write.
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
