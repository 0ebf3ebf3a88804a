package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/base/prepared"
)

// A preparing connector keeps the store's statements prepared, as pgx does by itself.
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

type preparingConn struct {
	sqliteConn
	statements *prepared.Cache[prepared.Stmt]
	witness    *Witness
}

func (p preparing) Connect(ctx context.Context) (driver.Conn, error) {
	opened, err := p.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn, ok := opened.(sqliteConn)
	if !ok {
		return nil, errors.Join(fmt.Errorf("the SQLite driver's %T lacks a method", opened), opened.Close())
	}
	return &preparingConn{conn, prepared.New(conn, func(s prepared.Stmt) prepared.Stmt { return s }), p.witness}, nil
}

// BeginTx trims the statements, since none is running between transactions.
func (c *preparingConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	c.statements.Trim()
	return c.sqliteConn.BeginTx(ctx, options)
}

func (c *preparingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if !IsOwn(ctx) {
		result, err := c.sqliteConn.ExecContext(ctx, query, args)
		return result, c.witness.Note(err)
	}
	stmt, err := c.statements.Get(ctx, query)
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
	stmt, err := c.statements.Get(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.QueryContext(ctx, args)
}

// PrepareContext serves the app's own prepared statements.
func (c *preparingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := prepared.Prepare(ctx, c.sqliteConn, query)
	if err != nil {
		return nil, c.witness.Note(err)
	}
	return witnessedStmt{stmt, c.witness}, nil
}

type witnessedStmt struct {
	prepared.Stmt
	witness *Witness
}

func (s witnessedStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	result, err := s.Stmt.ExecContext(ctx, args)
	return result, s.witness.Note(err)
}

func (s witnessedStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := s.Stmt.QueryContext(ctx, args)
	return rows, s.witness.Note(err)
}

func (c *preparingConn) Close() error {
	c.statements.Close()
	return c.sqliteConn.Close()
}
