package postgres_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/mutate"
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
