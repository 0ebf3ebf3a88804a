package adhoc

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Connect implements [driver.Connector].
func (s Scope) Connect(context.Context) (driver.Conn, error) { return &client{scope: s}, nil }

// Driver implements [driver.Connector].
func (s Scope) Driver() driver.Driver { return s }

// Open implements [driver.Driver].
func (s Scope) Open(string) (driver.Conn, error) { return &client{scope: s}, nil }

// A client is a connection of package database/sql. It holds nothing outside a transaction.
type client struct {
	scope Scope
	held  *snapshot
	end   func() error
}

// CheckNamedValue implements [driver.NamedValueChecker].
func (*client) CheckNamedValue(arg *driver.NamedValue) (err error) {
	arg.Value, err = convert(arg.Value)
	return err
}

// QueryContext reads the whole result before it returns, so a slow loop holds no snapshot.
func (c *client) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	r := &result{}
	query := func(at *snapshot) error { return at.query(ctx, Statement{text, args}, r) }
	var err error
	if c.held == nil {
		err = c.scope.look(ctx, query)
	} else {
		err = c.held.tx.Within(ctx, func() error { return query(c.held) })
	}
	if err != nil {
		r.rows.Close()
		return nil, err
	}
	return r, nil
}

func (c *client) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	rows, err := c.QueryContext(ctx, text, args)
	if err != nil {
		return nil, err
	}
	return driver.ResultNoRows, rows.Close()
}

// BeginTx holds a snapshot, which meets every level of isolation.
func (c *client) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	begun, ending, ended := make(chan *snapshot), make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- read.Rebased(ctx, func() error {
			return c.scope.Peek.Store.DB.ReadAside(ctx, func(tx *sqlite.Tx) error {
				at := c.scope.snapshot(tx)
				if err := at.takeAll(); err != nil {
					return err
				}
				begun <- at
				<-ending
				return nil
			})
		})
	}()
	select {
	case err := <-ended:
		return nil, err
	case c.held = <-begun:
	}
	c.end = func() error {
		close(ending)
		return <-ended
	}
	return c, nil
}

// takeAll peeks at every collection now, since a snapshot that is held cannot wait for a rebase.
func (at *snapshot) takeAll() error {
	collections, err := at.list()
	for _, collection := range collections {
		if _, err := at.take(collection); err != nil && !errors.Is(err, read.ErrNotReady) {
			return err
		}
	}
	return err
}

func (c *client) Commit() error   { return c.Close() }
func (c *client) Rollback() error { return c.Close() }

func (c *client) Begin() (driver.Tx, error) {
	return c.BeginTx(context.Background(), driver.TxOptions{})
}

func (c *client) Close() error {
	if c.held == nil {
		return nil
	}
	c.held = nil
	return c.end()
}

func (c *client) Ping(ctx context.Context) error {
	return c.scope.look(ctx, func(*snapshot) error { return nil })
}

// Prepare only keeps the text. A program may so prepare its statements before their tables are loaded, and
// its writes too, which fail when they are run.
func (c *client) Prepare(text string) (driver.Stmt, error) { return clientStatement{c, text}, nil }

type clientStatement struct {
	client *client
	text   string
}

func (clientStatement) Close() error  { return nil }
func (clientStatement) NumInput() int { return -1 }

func (s clientStatement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.client.QueryContext(ctx, s.text, args)
}

func (s clientStatement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.client.ExecContext(ctx, s.text, args)
}

// Package database/sql calls the methods that take a context, in place of these.

func (clientStatement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }
func (clientStatement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
