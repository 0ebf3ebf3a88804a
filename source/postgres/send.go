package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/claimcache/claimcache/source"
)

// WritesTable makes the table in which [Send] keeps the keys of the writes that it has made. A row
// may be deleted once no client can still hold its mutation.
const WritesTable = "CREATE TABLE IF NOT EXISTS claimcache_writes (key text PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT now())"

// A Pool begins transactions. A *pgxpool.Pool is one.
type Pool interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// Send returns a function for cache.Send that makes each mutation exactly once. It runs write in
// the transaction that stores the mutation's key, and that transaction's ID confirms the mutation.
//
// A mutation is refused if write returns a [source.Permanent] error, breaks a constraint or a row
// policy, has a value that does not fit, or meets a RAISE EXCEPTION whose code is not that of a
// passing failure. After any other error it is sent again.
func Send(pool Pool, write func(ctx context.Context, tx pgx.Tx, m source.Mutation) error) func(context.Context, source.Mutation) (source.Receipt, error) {
	var failed atomic.Bool
	return func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		receipt, err := attempt(ctx, pool, write, m)
		if failed.Swap(err != nil && !errors.Is(err, source.ErrPermanent)) {
			// The server may have been restored meanwhile, and be using an ID that the copy has seen
			// before that. So a view from now on is the proof.
			return source.Receipt{}, err
		}
		return receipt, err
	}
}

func attempt(ctx context.Context, pool Pool, write func(context.Context, pgx.Tx, source.Mutation) error, m source.Mutation) (source.Receipt, error) {
	tx, err := pool.Begin(ctx)
	if err != nil {
		return source.Receipt{}, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // after a commit it does nothing, and after a failure the connection ends

	// This waits for an earlier attempt that is still under way.
	var receipt source.Receipt
	err = tx.QueryRow(ctx, `INSERT INTO claimcache_writes (key) VALUES ($1) ON CONFLICT DO NOTHING
		RETURNING pg_current_xact_id()::text::int8`, m.Key).Scan(&receipt.Transaction)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return source.Receipt{}, nil // it has been made, so any view from now on has it
	case hasCode(err, undefinedTable):
		return source.Receipt{}, setupError("postgres: the table for the keys of writes is missing", WritesTable)
	case hasCode(err, insufficientPrivilege):
		return source.Receipt{}, setupError("postgres: "+err.Error(), "GRANT INSERT ON claimcache_writes TO %s", quote(tx.Conn().Config().User))
	case err != nil:
		return source.Receipt{}, fmt.Errorf("postgres: storing the key of a write: %w", err)
	}
	if err = write(ctx, tx, m); err == nil {
		err = commitToDisk(ctx, tx)
	}
	switch {
	case err == nil:
		return receipt, nil
	case refuses(err):
		return source.Receipt{}, source.Permanent(err)
	}
	return source.Receipt{}, err
}

// commitToDisk waits for the server's flush, whatever its settings. A crash before that would lose
// a write that has been accepted.
func commitToDisk(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'")
	if err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// passing reports whether an error comes of the server's state at the time: its connections, a
// conflict, its resources, a lock, an operator, and its system.
func passing(err error) bool { return hasCode(err, "08", "40", "53", "55P03", "57", "58") }

// refuses reports whether an error is the fault of the write itself, so that it would come again.
func refuses(err error) bool {
	failure, fromServer := errors.AsType[*pgconn.PgError](err)
	switch {
	case !fromServer:
		return strings.Contains(err.Error(), "failed to encode args[") // pgx has no type for this
	case failure.Routine == "exec_stmt_raise": // a RAISE, which may give any code
		return !passing(err)
	case failure.Routine == "ExecWithCheckOptions": // a row policy, or a view's check option
		return true
	}
	return hasCode(err, brokenConstraint, badData, tooComplex, raised)
}
