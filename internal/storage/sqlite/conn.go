package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net/url"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jmoiron/sqlx"
)

// maxStatements bounds a connection's prepared statements, since queries and table
// sets come and go.
const maxStatements = 512

// A conn is one SQLite connection with its prepared statements, which the driver
// does not cache.
type conn struct {
	pool       *sql.DB
	conn       *sqlx.Conn
	raw        driver.Conn // what conn wraps, until database/sql has discarded it
	statements map[string]*statement
	reflective map[string]*sqlx.Stmt // for results that are scanned into structs
	durable    bool                  // synchronous is FULL, not NORMAL
	turn       turn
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
	opened := &conn{pool: pool, conn: c, statements: map[string]*statement{}, reflective: map[string]*sqlx.Stmt{}}
	// Keeping the driver's connection is safe, since nobody else has this pool of one.
	err = c.Raw(func(raw any) error {
		opened.raw, _ = raw.(driver.Conn)
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, opened.close())
	}
	return opened, nil
}

// through runs step with the query's database/sql statement.
func (c *conn) through(ctx context.Context, query string, step func(*sqlx.Stmt) error) (err error) {
	stmt := c.reflective[query]
	if stmt == nil {
		if stmt, err = c.conn.PreparexContext(ctx, query); err != nil {
			return c.classify(err)
		}
		c.reflective[query] = stmt
	}
	return c.classify(step(stmt))
}

// classify is for errors that came through database/sql, which closes a bad connection.
func (c *conn) classify(err error) error {
	if errors.Is(err, driver.ErrBadConn) {
		c.raw = nil
		clear(c.statements)
	}
	return classify(err)
}

func (c *conn) get(ctx context.Context, dest any, query string, args ...any) error {
	return c.through(ctx, query, func(stmt *sqlx.Stmt) error { return stmt.GetContext(ctx, dest, args...) })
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
	return c.classify(err)
}

// trim closes prepared statements until at most keep of each kind are left. None may be running.
func (c *conn) trim(keep int) {
	trim(c.statements, keep)
	trim(c.reflective, keep)
}

// trim picks in a map's random order. Closing the oldest would keep none that is about to be
// used when more collections than fit take turns.
func trim[S io.Closer](statements map[string]S, keep int) {
	if len(statements) <= keep {
		return
	}
	for query, stmt := range statements {
		_ = stmt.Close() // it can only repeat the statement's last error
		if delete(statements, query); len(statements) == keep {
			return
		}
	}
}

func (c *conn) close() error {
	c.trim(0)
	_ = c.conn.Close() // it fails only if database/sql has already discarded it
	return classify(c.pool.Close())
}

// A pool lends a bounded number of connections, and opens each when first needed.
type pool struct {
	slots chan struct{}
	open  func(context.Context) (*conn, error)

	mu   sync.Mutex
	idle []*conn // the last one back is lent first, since its pages and statements are warm
}

func newPool(size int, open func(context.Context) (*conn, error)) *pool {
	return &pool{slots: make(chan struct{}, size), open: open}
}

func (p *pool) take(ctx context.Context, closed <-chan struct{}) (*conn, error) {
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
	if c := p.pop(); c != nil {
		return c, nil
	}
	c, err := p.open(context.WithoutCancel(ctx))
	if err != nil {
		<-p.slots
	}
	return c, err
}

func (p *pool) pop() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c
}

// give returns c. One that is not reusable is closed, which ends its transaction.
func (p *pool) give(c *conn, reusable bool) {
	c.trim(maxStatements)
	if reusable {
		p.mu.Lock()
		p.idle = append(p.idle, c)
		p.mu.Unlock()
	} else {
		_ = c.close() // the caller has the error that made it unusable
	}
	<-p.slots
}

// close waits for every lent connection.
func (p *pool) close() (err error) {
	for range cap(p.slots) {
		p.slots <- struct{}{}
	}
	for c := p.pop(); c != nil; c = p.pop() {
		err = errors.Join(err, c.close())
	}
	return err
}
