package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"modernc.org/sqlite"
)

// A preparing connector keeps the store's statements prepared, as pgx does by itself.
// SQLite takes longer to prepare one of them than to run it.
type preparing struct {
	driver.Connector
	witness *Witness // nil for a reader
}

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
	witness    *Witness
}

func (p preparing) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := as[sqliteConn](p.Connector.Connect(ctx))
	if err != nil {
		return nil, err
	}
	return &preparingConn{conn, map[string]sqliteStmt{}, p.witness}, nil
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
		if stmt, err = as[sqliteStmt](c.sqliteConn.PrepareContext(ctx, query)); err == nil {
			c.statements[query] = stmt
		}
	}
	return stmt, err
}

func (c *preparingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if !IsOwn(ctx) {
		result, err := c.sqliteConn.ExecContext(ctx, query, args)
		return result, c.witness.Note(err)
	}
	stmt, err := c.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.ExecContext(ctx, args)
}

func (c *preparingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if !IsOwn(ctx) {
		rows, err := c.sqliteConn.QueryContext(ctx, query, args)
		return rows, c.witness.Note(err)
	}
	stmt, err := c.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.QueryContext(ctx, args)
}

// PrepareContext serves the app's own prepared statements.
func (c *preparingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := as[sqliteStmt](c.sqliteConn.PrepareContext(ctx, query))
	if err != nil {
		return nil, c.witness.Note(err)
	}
	return witnessedStmt{stmt, c.witness}, nil
}

type witnessedStmt struct {
	sqliteStmt
	witness *Witness
}

func (s witnessedStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	result, err := s.sqliteStmt.ExecContext(ctx, args)
	return result, s.witness.Note(err)
}

func (s witnessedStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := s.sqliteStmt.QueryContext(ctx, args)
	return rows, s.witness.Note(err)
}

func (c *preparingConn) Close() error {
	for _, stmt := range c.statements {
		_ = stmt.Close() // it can only repeat the statement's last error
	}
	return c.sqliteConn.Close()
}
