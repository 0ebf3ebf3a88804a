package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/internal/base/backup"
)

// Backup copies one snapshot of a SQLite store to a new file at path.
func (db *DB) Backup(ctx context.Context, path string) error {
	if db.Placeholders != sqlx.QUESTION {
		return fmt.Errorf("%w: the store is not SQLite; use pg_dump", errors.ErrUnsupported)
	}
	if err := db.enter(); err != nil {
		return err
	}
	defer db.running.Done()
	// It takes a connection of its own, because a reader that is query-only cannot write the copy.
	pool := sql.OpenDB(db.Reader)
	defer pool.Close()
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, `PRAGMA query_only = 0`); err != nil {
		return err
	}
	return backup.Write(ctx, conn, path, nil)
}
