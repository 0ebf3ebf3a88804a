package sqlite

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// A Tx is a transaction. It works only inside the callback that was given it.
type Tx struct {
	conn      *conn
	ctx       context.Context // never cancelled: an interrupted statement may still complete
	scans     context.Context // ends a long scan in a read transaction
	db        *DB
	writable  bool
	durable   bool
	committed bool // though the transaction may yet be reported as failed
}

// Read runs fn on one snapshot.
func (db *DB) Read(ctx context.Context, fn func(*Tx) error) error {
	if db.detached {
		return db.readDetached(ctx, fn)
	}
	return db.transact(ctx, db.readers, &Tx{scans: ctx}, fn)
}

// Write runs fn holding the write lock, and commits if it returns nil. Cancelling
// ctx ends the wait for the lock, not a write that has begun.
func (db *DB) Write(ctx context.Context, fn func(*Tx) error) error { return db.write(ctx, false, fn) }

// WriteDurably is [DB.Write] for what must survive a power cut. It fails with [ErrFileGone] if the
// file has been deleted or replaced.
func (db *DB) WriteDurably(ctx context.Context, fn func(*Tx) error) error {
	return db.write(ctx, true, fn)
}

func (db *DB) write(ctx context.Context, durable bool, fn func(*Tx) error) error {
	if db.config.ReadOnly {
		return ErrReadOnly
	}
	if durable { // or a new connection would open whatever has the path now
		if err := db.file.inPlace(); err != nil {
			return err
		}
	}
	ctx, _ = db.Bound(ctx)
	tx := &Tx{scans: context.WithoutCancel(ctx), writable: true, durable: durable}
	return db.transact(ctx, db.writer, tx, fn)
}

func (db *DB) transact(ctx context.Context, p *pool, tx *Tx, fn func(*Tx) error) error {
	c, err := db.take(ctx, p)
	if err != nil {
		return err
	}
	tx.db, tx.conn, tx.ctx = db, c, context.WithoutCancel(ctx)
	ended := false
	defer func() {
		tx.conn = nil
		p.give(c, ended && tx.scans.Err() == nil)
	}()

	if err := c.synchronize(tx.ctx, tx.durable); err != nil {
		return err
	}
	begin := "BEGIN"
	if tx.writable {
		begin = "BEGIN IMMEDIATE"
		time.Sleep(c.turn.pause(time.Now()))
	}
	if err := db.retry(ctx, func() error { return tx.run(begin) }); err != nil {
		ended = errors.Is(err, ErrBusy)
		return err
	}
	if tx.writable {
		c.turn.took(time.Now())
		db.holdJournals(c) // which a new file has only now
	}
	if err = fn(tx); err == nil {
		err = db.commit(tx)
	}
	ended = err == nil || tx.committed || tx.run("ROLLBACK") == nil
	if tx.writable {
		c.turn.left(time.Now())
		if err == nil {
			db.rewindWAL(tx.ctx, c)
		}
	}
	return err
}

func (tx *Tx) run(query string) error {
	_, err := tx.Exec(query)
	return err
}

func (tx *Tx) finished() bool { return tx == nil || tx.conn == nil }

// Within calls fn, during which it is the end of ctx that ends a long scan.
func (tx *Tx) Within(ctx context.Context, fn func() error) error {
	outer := tx.scans
	tx.scans = ctx
	defer func() { tx.scans = outer }()
	return fn()
}

// Scans returns the context whose end stops a long scan.
func (tx *Tx) Scans() context.Context {
	if tx == nil || tx.scans == nil {
		return context.Background()
	}
	return tx.scans
}

// Writable reports whether tx holds the write lock.
func (tx *Tx) Writable() bool { return tx.writable }

// SideDir is [DB.SideDir], or empty if nothing may be written there.
func (tx *Tx) SideDir() string {
	if tx.finished() || tx.db == nil || tx.db.config.ReadOnly {
		return ""
	}
	return tx.db.SideDir()
}

// Err returns the error of a context that has ended the transaction's long work.
func (tx *Tx) Err() error { return tx.scans.Err() }

// Exec runs one statement and returns how many rows it changed.
func (tx *Tx) Exec(query string, args ...any) (int64, error) {
	if tx.finished() {
		return 0, errFinished
	}
	return tx.conn.exec(tx.ctx, query, args...)
}

// Get scans the first row of a short query into dest, a struct or a scalar.
func (tx *Tx) Get(dest any, query string, args ...any) (found bool, err error) {
	if tx.finished() {
		return false, errFinished
	}
	return tx.conn.get(tx.ctx, dest, query, args...)
}

// Scan is [Tx.Get] into one variable for each column, as [Row.Scan] takes them. It spares
// the statements of every read and commit the cost of reflection.
func (tx *Tx) Scan(columns []any, query string, args ...any) (found bool, err error) {
	if tx.finished() {
		return false, errFinished
	}
	err = tx.conn.each(tx.ctx, query, args, func(s *statement) error {
		found = true
		return cmp.Or(s.row.Scan(columns...), errFirst)
	})
	return found && err == nil, err
}

// Select scans every row of a short query into dest, a pointer to a slice.
func (tx *Tx) Select(dest any, query string, args ...any) error {
	if tx.finished() {
		return errFinished
	}
	return tx.conn.all(tx.ctx, dest, query, args...)
}

// Each calls fn at each row of a query that may be long.
func (tx *Tx) Each(query string, args []any, fn func(Row) error) error {
	if tx.finished() {
		return errFinished
	}
	return tx.conn.each(tx.scans, query, args, func(s *statement) error { return fn(s.row) })
}
