package sqltap

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
)

// Wrap taps a connector of SQLite whose user does not prepare its statements, and begins and
// commits through the driver's methods, as the authority does. The hook sees those as BEGIN and
// COMMIT. Such statements never have InWrite set.
func Wrap(inner driver.Connector, hook Hook) driver.Connector {
	return directConnector{inner, hook, new(atomic.Int64)}
}

type directConnector connector

type direct interface {
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
}

// directCalls passes each call of a connection through tap.
type directCalls struct {
	direct
	tap func(ctx context.Context, query string, args []driver.NamedValue, run func() error) error
}

type directConn struct {
	*conn
	directCalls
	described map[string][]action // by text
}

func (c directConnector) Connect(ctx context.Context) (driver.Conn, error) {
	tapped, err := connector(c).Connect(ctx)
	if err != nil {
		return nil, err
	}
	base := tapped.(*conn)
	wrapped := directConn{conn: base, described: map[string][]action{}}
	wrapped.directCalls = directCalls{base.sqliteConn.(direct), wrapped.describe}
	return wrapped, nil
}

// describe compiles each text once more than its user does, to learn what it does. A text that does not
// compile is left for run to fail.
func (c directConn) describe(ctx context.Context, query string, args []driver.NamedValue, run func() error) error {
	if _, known := c.described[query]; !known {
		if prepared, err := c.PrepareContext(context.WithoutCancel(ctx), query); err == nil {
			c.described[query] = prepared.(stmt).actions
			_ = prepared.Close() // it never ran
		}
	}
	return c.hook(ctx, Statement{Conn: c.id, SQL: query, Args: args, actions: c.described[query], conn: c.conn}, run)
}

func (c directCalls) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = c.tap(ctx, query, args, func() (err error) {
		result, err = c.direct.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

func (c directCalls) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (rows driver.Rows, err error) {
	err = c.tap(ctx, query, args, func() (err error) {
		rows, err = c.direct.QueryContext(ctx, query, args)
		return err
	})
	if err != nil && rows != nil {
		return nil, errors.Join(err, rows.Close()) // the hook has failed a query that ran
	}
	return rows, err
}

func (c directCalls) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	var tx driver.Tx
	err := c.tap(ctx, "BEGIN", nil, func() (err error) {
		tx, err = c.direct.BeginTx(ctx, options)
		return err
	})
	return directTx{tx, c, ctx}, err
}

type directTx struct {
	driver.Tx
	conn directCalls
	ctx  context.Context
}

func (tx directTx) Commit() error {
	ran := false
	err := tx.conn.tap(tx.ctx, "COMMIT", nil, func() error {
		ran = true
		return tx.Tx.Commit()
	})
	if !ran {
		_ = tx.Rollback() // as the driver does after a commit that fails
	}
	return err
}
