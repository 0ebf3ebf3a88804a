package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"modernc.org/sqlite"
)

// own marks the context of the store's own statements. They are few, and none runs inside
// another, which cannot be said of the app's.
type own struct{}

// A preparing connector keeps the store's statements prepared, as pgx does by itself.
// SQLite takes longer to prepare one of them than to run it.
type preparing struct{ driver.Connector }

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
	sqlite.AuthorizerRegisterer
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type preparingConn struct {
	sqliteConn
	statements map[string]sqliteStmt
}

func (p preparing) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := as[sqliteConn](p.Connector.Connect(ctx))
	if err != nil {
		return nil, err
	}
	return &preparingConn{conn, map[string]sqliteStmt{}}, nil
}

func as[T any](opened interface{ Close() error }, err error) (full T, _ error) {
	if err != nil {
		return full, err
	}
	full, ok := opened.(T)
	if !ok {
		return full, errors.Join(fmt.Errorf("the SQLite driver's %T lacks a method", opened), opened.Close())
	}
	return full, nil
}

func (c *preparingConn) statement(ctx context.Context, query string) (stmt sqliteStmt, err error) {
	if stmt = c.statements[query]; stmt == nil {
		if stmt, err = as[sqliteStmt](c.PrepareContext(ctx, query)); err == nil {
			c.statements[query] = stmt
		}
	}
	return stmt, err
}

func (c *preparingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if ctx.Value(own{}) == nil {
		return c.sqliteConn.ExecContext(ctx, query, args)
	}
	stmt, err := c.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.ExecContext(ctx, args)
}

func (c *preparingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if ctx.Value(own{}) == nil {
		return c.sqliteConn.QueryContext(ctx, query, args)
	}
	stmt, err := c.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.QueryContext(ctx, args)
}

func (c *preparingConn) Close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // it can only repeat the statement's last error
	}
	return c.sqliteConn.Close()
}
