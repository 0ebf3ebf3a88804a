package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/internal/base/prepared"
)

// A conn is one SQLite connection with its prepared statements.
type conn struct {
	pool       *sql.DB
	conn       *sqlx.Conn
	raw        driver.Conn // what conn wraps, until database/sql has discarded it
	statements *prepared.Cache[*statement]
	durable    bool // synchronous is FULL, not NORMAL
	turn       turn
	wal, shm   held // the files beside the database that it has open
}

func (db *DB) connect(ctx context.Context, params url.Values) (*conn, error) {
	path := filepath.ToSlash(db.path)
	if !strings.HasPrefix(path, "/") {
		path = "/" + path // a drive letter
	}
	// On macOS a plain fsync leaves the data in the drive's own cache. Every connection needs this,
	// since the last one to close moves the WAL's commits into the file.
	params.Add("_pragma", "fullfsync(1)")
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
	opened := &conn{pool: pool, conn: c}
	// Keeping the driver's connection is safe, since nobody else has this pool of one.
	err = c.Raw(func(raw any) error {
		opened.raw, _ = raw.(driver.Conn)
		return nil
	})
	opened.statements = prepared.New(opened.raw, func(s prepared.Stmt) *statement { return &statement{Stmt: s} })
	if err != nil {
		return nil, errors.Join(err, opened.close())
	}
	return opened, nil
}

// classify is for errors that came through database/sql, which closes a bad connection.
func (c *conn) classify(err error) error {
	if errors.Is(err, driver.ErrBadConn) {
		c.raw = nil
		c.statements.Forget()
	}
	return classify(err)
}

// synchronize sets how the next commits reach the disk. The pragma acts when it is
// compiled, so it cannot be a prepared statement.
func (c *conn) synchronize(ctx context.Context, durable bool) error {
	if durable == c.durable {
		return nil
	}
	pragma := "PRAGMA synchronous = NORMAL"
	c.durable = durable
	if durable {
		pragma = "PRAGMA synchronous = FULL"
	}
	_, err := c.conn.ExecContext(ctx, pragma)
	return c.classify(err)
}

func (c *conn) close() error {
	c.statements.Close()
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

// take waits for a connection. It fails with [ErrBusy] at the deadline, unless that is zero.
func (p *pool) take(ctx context.Context, closed <-chan struct{}, deadline time.Time) (*conn, error) {
	if err := p.reserve(ctx, closed, deadline); err != nil {
		return nil, err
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

func (p *pool) reserve(ctx context.Context, closed <-chan struct{}, deadline time.Time) error {
	select {
	case <-closed:
		return ErrClosed
	default:
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case p.slots <- struct{}{}:
		return nil
	default:
	}
	var late <-chan time.Time
	if !deadline.IsZero() {
		late = time.After(time.Until(deadline))
	}
	select {
	case p.slots <- struct{}{}:
		return nil
	case <-late:
		return ErrBusy
	case <-closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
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
	c.statements.Trim()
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
