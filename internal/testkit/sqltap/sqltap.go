// Package sqltap lets a test watch, hold and fail the engine's real SQL statements.
package sqltap

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"

	"modernc.org/sqlite"
)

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
	tapped := &conn{sqliteConn: inner.(sqliteConn), hook: c.hook, id: c.conns.Add(1)}
	if err := tapped.RegisterAuthorizer(nil); err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return tapped, nil
}

// sqliteConn lacks the methods that run SQL without preparing it, so all goes through stmt.
type sqliteConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.Validator
	sqlite.AuthorizerRegisterer
}

// A conn needs no lock, since database/sql gives it to one goroutine at a time.
type conn struct {
	sqliteConn
	hook      Hook
	id        int64
	inWrite   bool
	compiling *[]action // of the statement that is being prepared
}

// RegisterAuthorizer shares SQLite's one authorizer between the tap and fn, which may be nil.
func (c *conn) RegisterAuthorizer(fn sqlite.AuthorizerFn) error {
	return c.sqliteConn.RegisterAuthorizer(func(code sqlite.AuthorizerActionCode, first, second, schema, view string) sqlite.AuthorizerReturnCode {
		if c.compiling != nil {
			*c.compiling = append(*c.compiling, action{code, first, second})
		}
		if fn == nil {
			return sqlite.AuthorizerOK
		}
		return fn(code, first, second, schema, view)
	})
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	var actions []action
	c.compiling = &actions
	inner, err := c.sqliteConn.PrepareContext(ctx, query)
	c.compiling = nil
	if err != nil {
		return nil, err
	}
	return stmt{inner.(sqliteStmt), c, query, actions}, nil
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type stmt struct {
	sqliteStmt
	conn    *conn
	query   string
	actions []action
}

func (s stmt) with(args []driver.NamedValue) Statement {
	c := s.conn
	statement := Statement{Conn: c.id, SQL: s.query, Args: args, InWrite: c.inWrite, actions: s.actions, conn: c}
	if statement.Begins() {
		statement.InWrite = statement.BeginsWrite()
	}
	return statement
}

// ran notes whether the statement has left its connection in a write, and passes its error on.
func (s Statement) ran(err error) error {
	if err == nil {
		s.conn.inWrite = s.InWrite && !s.Ends()
	}
	return err
}

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	statement := s.with(args)
	err = s.conn.hook(ctx, statement, func() (err error) {
		result, err = s.sqliteStmt.ExecContext(ctx, args)
		return statement.ran(err)
	})
	return result, err
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (rows driver.Rows, err error) {
	statement := s.with(args)
	err = s.conn.hook(ctx, statement, func() (err error) {
		rows, err = s.sqliteStmt.QueryContext(ctx, args)
		return statement.ran(err)
	})
	if err != nil && rows != nil {
		_ = rows.Close() // the hook has failed a query that ran
		rows = nil
	}
	return rows, err
}
