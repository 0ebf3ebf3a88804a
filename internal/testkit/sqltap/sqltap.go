// Package sqltap lets a test watch, hold and fail the engine's real SQL statements.
package sqltap

import (
	"context"
	"database/sql/driver"
	"sync/atomic"

	"modernc.org/sqlite"
)

// A Statement is one execution, BEGIN and COMMIT included.
type Statement struct {
	Conn int64 // numbers the connections from 1
	SQL  string
	Args []driver.NamedValue
}

// A Hook stands in for a statement. It calls run to let it happen, and what it returns is
// what the engine sees. ctx has the values of the call that led to the statement.
type Hook func(ctx context.Context, s Statement, run func() error) error

// Connector returns the argument for cache.Connector.
func Connector(hook Hook) func(dsn string) (driver.Connector, error) {
	conns := new(atomic.Int64)
	return func(dsn string) (driver.Connector, error) {
		inner, err := sqlite.NewConnector(dsn)
		return connector{inner, hook, conns}, err
	}
}

type connector struct {
	driver.Connector
	hook  Hook
	conns *atomic.Int64
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn{inner.(sqliteConn), c.hook, c.conns.Add(1)}, nil
}

// sqliteConn lacks the methods that run SQL without preparing it, so all goes through stmt.
type sqliteConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.Validator
	sqlite.AuthorizerRegisterer
}

type conn struct {
	sqliteConn
	hook Hook
	id   int64
}

func (c conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := c.sqliteConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt{inner.(sqliteStmt), c, query}, nil
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type stmt struct {
	sqliteStmt
	conn  conn
	query string
}

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.conn.hook(ctx, Statement{s.conn.id, s.query, args}, func() (err error) {
		result, err = s.sqliteStmt.ExecContext(ctx, args)
		return err
	})
	return result, err
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (rows driver.Rows, err error) {
	err = s.conn.hook(ctx, Statement{s.conn.id, s.query, args}, func() (err error) {
		rows, err = s.sqliteStmt.QueryContext(ctx, args)
		return err
	})
	if err != nil && rows != nil {
		_ = rows.Close() // the hook has failed a query that ran
		rows = nil
	}
	return rows, err
}
