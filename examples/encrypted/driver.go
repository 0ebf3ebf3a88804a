package main

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/ncruces/go-sqlite3"
	ncruces "github.com/ncruces/go-sqlite3/driver"
)

// These wrappers give the driver what the engine expects of any: errors with a method
// Code() int.

type codedError struct {
	error
	code sqlite3.ExtendedErrorCode
}

func (e codedError) Code() int     { return int(e.code) }
func (e codedError) Unwrap() error { return e.error }

func coded(err error) error {
	code, ok := errors.AsType[sqlite3.ExtendedErrorCode](err)
	switch {
	case !ok:
		return err
	case code.Code() == sqlite3.NOTADB:
		return errWrongKey
	}
	return codedError{err, code}
}

type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, coded(err)
	}
	return conn{inner.(innerConn)}, nil
}

type innerConn interface {
	ncruces.Conn
	driver.ExecerContext
	driver.Validator
}

type conn struct{ innerConn }

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := c.innerConn.ExecContext(ctx, query, args)
	return result, coded(err)
}

func (c conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := c.innerConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, coded(err)
	}
	return stmt{inner.(innerStmt)}, nil
}

type innerStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type stmt struct{ innerStmt }

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	result, err := s.innerStmt.ExecContext(ctx, args)
	return result, coded(err)
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	inner, err := s.innerStmt.QueryContext(ctx, args)
	if err != nil {
		return nil, coded(err)
	}
	return rows{inner}, nil
}

type rows struct{ driver.Rows }

func (r rows) Next(dest []driver.Value) error { return coded(r.Rows.Next(dest)) }
func (r rows) Close() error                   { return coded(r.Rows.Close()) }
