// Package postgres stores an authority in PostgreSQL, for any number of replicas.
//
//	server, err := authority.Open(ctx, postgres.Store(url), config)
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/internal/store"
)

// Store stores in the database that a connection string names, in the first schema of its
// search path. Each replica opens up to 10 connections. One of them listens, so a pooler
// in between must keep sessions.
func Store(url string) authority.Store {
	return store.OpenerFunc(func(context.Context) (store.Backend, error) {
		config, err := pgx.ParseConfig(url)
		if err != nil {
			// The parser's error quotes the string, and cannot always find the password in it.
			return store.Backend{}, errors.New("the PostgreSQL connection string is not valid, or names a file that cannot be read; its form is postgres://user:password@host:5432/database")
		}
		witness := new(store.Witness)
		writer := writerConfig(config, witness)
		setAfterConnecting(config)
		return store.Backend{
			Writer:       planning(stdlib.GetConnector(*writer), writer),
			Reader:       stdlib.GetConnector(*config),
			Snapshot:     sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true},
			Placeholders: sqlx.DOLLAR,
			Bytes:        "bytea",
			Lock:         " FOR UPDATE",
			Setup:        "SELECT pg_advisory_xact_lock(hashtext('claimcache'), hashtext(current_schema()))",
			Tables: `SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
				AND relnamespace != 'pg_catalog'::regnamespace AND pg_table_is_visible(oid)`,
			Locals:   true,
			Classify: classify,
			Witness:  witness,
			Notify:   "SELECT pg_notify(?, ?)",
			Listen: func(ctx context.Context, channel string, heard func(string)) error {
				return listen(ctx, config, channel, heard)
			},
		}, nil
	})
}

func listen(ctx context.Context, config *pgx.ConnConfig, channel string, heard func(text string)) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return err
	}
	heard("") // of whatever was committed while nobody listened
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		heard(notification.Payload)
	}
}

// classify goes by the SQLSTATE. A broken connection has none, but then fails the next statement too.
func classify(err error) store.Fault {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if _, unreachable := errors.AsType[*pgconn.ConnectError](err); unreachable {
			return store.Passing
		}
		return store.None
	}
	in := func(prefixes ...string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(failure.Code, prefix) {
				return true
			}
		}
		return false
	}
	switch {
	case in("25P02"):
		return store.Aborted
	case in("23", "P0"): // a constraint, or an exception that a trigger raised
		return store.Constraint
	case in("08", "25", "40", "53", "55P03", "57", "58", "XX"): // connection, transaction state, deadlock, resources, lock, shutdown, I/O, damage
		return store.Passing
	case failure.Routine == "RevalidateCachedQuery": // a prepared statement that a change of its table has outdated
		return store.Passing
	default:
		return store.Statement
	}
}
