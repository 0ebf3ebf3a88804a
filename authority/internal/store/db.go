// Package store keeps an authority's rows, history and clients, with the same SQL in
// SQLite and in PostgreSQL.
//
// Writers take turns, so versions rise in commit order and every snapshot is one version.
package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"

	"github.com/jmoiron/sqlx"
)

// ErrClosed is returned after [DB.Close].
var ErrClosed = errors.New("the authority is closed")

// ErrRejected wraps the error of a commit that broke a deferred constraint.
var ErrRejected = errors.New("the database rejected the transaction")

const readers = 8

// A Backend is all that differs between databases.
type Backend struct {
	Writer, Reader driver.Connector
	Snapshot       sql.TxOptions // of a read
	Placeholders   int           // as sqlx names them
	Bytes          string        // the column type
	Keyed          string        // ends the definition of a table that is read by its key
	Lock           string        // ends a SELECT that must exclude other writers
	Setup          string        // first statement of the transaction that creates the tables, if any
	Tables         string        // lists the SQL tables and views that the app's statements can name
	// Locals says that a statement can change settings for the rest of its transaction, as SET LOCAL does.
	Locals   bool
	Classify func(error) Fault
	Witness  *Witness // of the errors that Writer gives

	// Notify is the statement that signals a channel, given its name and a text. Listen calls
	// heard with "" once it is subscribed, and then with each text, until it fails. Both are unset
	// for a database that has no signals.
	Notify string
	Listen func(ctx context.Context, channel string, heard func(text string)) error
}

// An Opener prepares a backend. Its method is unexported so that the public Store, which
// embeds it, promises nothing of [Backend].
type Opener interface {
	open(context.Context) (Backend, error)
}

// An OpenerFunc is a function as an [Opener].
type OpenerFunc func(context.Context) (Backend, error)

func (f OpenerFunc) open(ctx context.Context) (Backend, error) { return f(ctx) }

// Prepare returns the backend of o.
func Prepare(ctx context.Context, o Opener) (Backend, error) { return o.open(ctx) }

// A DB is an open store.
type DB struct {
	Backend
	// Secret is made with the tables, and is the same for every replica.
	Secret []byte

	format         int
	replica        string
	writer, reader *sql.DB
	turn           chan struct{}
	recent         recent
	mailbox        mailbox

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// Close waits for the transactions that have been asked for, and closes every connection.
func (db *DB) Close() error {
	db.mu.Lock()
	db.closed = true
	db.mu.Unlock()
	db.running.Wait()
	return errors.Join(db.reader.Close(), db.writer.Close())
}

func (db *DB) enter() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.closed {
		return ErrClosed
	}
	db.running.Add(1)
	return nil
}

// Read runs fn on one snapshot.
func (db *DB) Read(ctx context.Context, fn func(*Tx) error) error {
	if err := db.enter(); err != nil {
		return err
	}
	defer db.running.Done()
	tx, err := db.reader.BeginTx(ctx, &db.Snapshot)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // nothing was written
	return fn(db.newTx(ctx, tx))
}

// Write runs fn as the only writer, and commits if it returns nil. Cancelling ctx ends the
// wait for this process's turn, not a write that has begun.
func (db *DB) Write(ctx context.Context, fn func(*Tx) error) error {
	return db.transact(ctx, func(tx *Tx) error {
		if err := tx.loadHead("", db.Lock, nil); err != nil {
			return err
		}
		return fn(tx)
	})
}

func (db *DB) transact(ctx context.Context, fn func(*Tx) error) error {
	if err := db.enter(); err != nil {
		return err
	}
	defer db.running.Done()
	select {
	case db.turn <- struct{}{}:
		defer func() { <-db.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	tx, err := db.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it has committed, or there is a better error
	if err := fn(db.newTx(ctx, tx)); err != nil {
		return err
	}
	if err = tx.Commit(); db.Classify(err) == Constraint {
		return errors.Join(ErrRejected, err)
	}
	return err
}

// A Tx is a transaction. It works only inside the callback that was given it.
type Tx struct {
	SQL *sql.Tx

	db   *DB
	ctx  context.Context
	head *head
}

func (db *DB) newTx(ctx context.Context, tx *sql.Tx) *Tx {
	return &Tx{SQL: tx, db: db, ctx: context.WithValue(ctx, own{}, true)}
}

// Exec runs one statement.
func (tx *Tx) Exec(query string, args ...any) error {
	_, err := tx.SQL.ExecContext(tx.ctx, sqlx.Rebind(tx.db.Placeholders, query), args...)
	return err
}

// each scans each row of a query into dest, and then calls fn, which may run no statement.
func (tx *Tx) each(query string, args, dest []any, fn func() error) error {
	rows, err := tx.SQL.QueryContext(tx.ctx, sqlx.Rebind(tx.db.Placeholders, query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if err := fn(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// get scans the only row of a query into dest, if there is one.
func (tx *Tx) get(query string, args []any, dest ...any) (found bool, err error) {
	err = tx.each(query, args, dest, func() error { found = true; return nil })
	return found, err
}
