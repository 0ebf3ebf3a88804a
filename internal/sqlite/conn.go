package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"
)

// maxStatements bounds a connection's prepared statements, since queries and table
// sets come and go.
const maxStatements = 256

// A conn is one SQLite connection with its prepared statements, which the driver
// does not cache.
type conn struct {
	pool       *sql.DB
	conn       *sqlx.Conn
	statements map[string]*sqlx.Stmt
	durable    bool // synchronous is FULL, not NORMAL
}

func (db *DB) connect(ctx context.Context, params url.Values) (*conn, error) {
	path := filepath.ToSlash(db.path)
	if !strings.HasPrefix(path, "/") {
		path = "/" + path // a drive letter
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: params.Encode()}
	connector, err := db.config.Connector(dsn.String())
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	c, err := sqlx.NewDb(pool, "sqlite").Connx(ctx)
	if err != nil {
		return nil, errors.Join(classify(err), pool.Close())
	}
	return &conn{pool: pool, conn: c, statements: map[string]*sqlx.Stmt{}}, nil
}

func (c *conn) prepare(ctx context.Context, query string) (*sqlx.Stmt, error) {
	if stmt, ok := c.statements[query]; ok {
		return stmt, nil
	}
	stmt, err := c.conn.PreparexContext(ctx, query)
	if err != nil {
		return nil, classify(err)
	}
	c.statements[query] = stmt
	return stmt, nil
}

func (c *conn) exec(ctx context.Context, query string, args ...any) (int64, error) {
	stmt, err := c.prepare(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(ctx, args...)
	if err != nil {
		return 0, classify(err)
	}
	return result.RowsAffected()
}

func (c *conn) get(ctx context.Context, dest any, query string, args ...any) error {
	stmt, err := c.prepare(ctx, query)
	if err != nil {
		return err
	}
	return classify(stmt.GetContext(ctx, dest, args...))
}

// synchronize sets how the next commits reach the disk. The pragma acts when it is
// compiled, so it cannot be a prepared statement.
func (c *conn) synchronize(ctx context.Context, durable bool) error {
	if durable == c.durable {
		return nil
	}
	pragma := "PRAGMA synchronous = NORMAL"
	if c.durable = durable; durable {
		pragma = "PRAGMA synchronous = FULL"
	}
	_, err := c.conn.ExecContext(ctx, pragma)
	return classify(err)
}

// forget closes the prepared statements. None may be running.
func (c *conn) forget() {
	for query, stmt := range c.statements {
		_ = stmt.Close() // it can only repeat the statement's last error
		delete(c.statements, query)
	}
}

func (c *conn) close() error {
	c.forget()
	_ = c.conn.Close() // it fails only if database/sql has already discarded it
	return classify(c.pool.Close())
}

// A pool lends a bounded number of connections, and opens each when first needed.
type pool struct {
	slots chan struct{}
	idle  chan *conn
	open  func(context.Context) (*conn, error)
}

func newPool(size int, open func(context.Context) (*conn, error)) pool {
	return pool{slots: make(chan struct{}, size), idle: make(chan *conn, size), open: open}
}

func (p pool) take(ctx context.Context, closed <-chan struct{}) (*conn, error) {
	select {
	case <-closed:
		return nil, ErrClosed
	default:
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case p.slots <- struct{}{}:
	case <-closed:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case c := <-p.idle:
		return c, nil
	default:
	}
	c, err := p.open(context.WithoutCancel(ctx))
	if err != nil {
		<-p.slots
	}
	return c, err
}

// give returns c. One that is not reusable is closed, which ends its transaction.
func (p pool) give(c *conn, reusable bool) {
	if len(c.statements) > maxStatements {
		c.forget()
	}
	if reusable {
		p.idle <- c
	} else {
		_ = c.close() // the caller has the error that made it unusable
	}
	<-p.slots
}

// close waits for every lent connection.
func (p pool) close() (err error) {
	for range cap(p.slots) {
		p.slots <- struct{}{}
	}
	for range len(p.idle) {
		err = errors.Join(err, (<-p.idle).close())
	}
	return err
}
