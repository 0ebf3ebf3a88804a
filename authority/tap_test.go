package authority_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
)

var errInjected = errors.New("injected fault")

// A tap counts and fails a server's real statements.
type tap struct {
	statements, rows atomic.Int64
	failAt           atomic.Int64 // the count at which a statement fails
	loseCommit       atomic.Bool  // a commit that fails has happened
}

func (t *tap) step() error {
	if t.statements.Add(1) == t.failAt.Load() {
		return errInjected
	}
	return nil
}

// work returns how many statements fn runs, and how many rows it reads.
func (t *tap) work(fn func()) [2]int64 {
	statements, rows := t.statements.Load(), t.rows.Load()
	fn()
	return [2]int64{t.statements.Load() - statements, t.rows.Load() - rows}
}

func (t *tap) wrap(inner driver.Connector) driver.Connector { return tapConnector{inner, t} }

type tapConnector struct {
	driver.Connector
	tap *tap
}

func (c tapConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return tapConn{conn.(fullConn), c.tap}, nil
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type tapConn struct {
	fullConn
	tap *tap
}

func (c tapConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.tap.step(); err != nil {
		return nil, err
	}
	tx, err := c.fullConn.BeginTx(ctx, options)
	return tapTx{tx, c.tap}, err
}

func (c tapConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.tap.step(); err != nil {
		return nil, err
	}
	return c.fullConn.ExecContext(ctx, query, args)
}

func (c tapConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.tap.step(); err != nil {
		return nil, err
	}
	rows, err := c.fullConn.QueryContext(ctx, query, args)
	return tapRows{rows, c.tap}, err
}

type tapTx struct {
	driver.Tx
	tap *tap
}

func (tx tapTx) Commit() error {
	switch err := tx.tap.step(); {
	case err == nil:
		return tx.Tx.Commit()
	case tx.tap.loseCommit.Load():
		return errors.Join(err, tx.Tx.Commit())
	default:
		return errors.Join(err, tx.Rollback())
	}
}

type tapRows struct {
	driver.Rows
	tap *tap
}

func (r tapRows) Next(dest []driver.Value) error {
	r.tap.rows.Add(1)
	return r.Rows.Next(dest)
}
