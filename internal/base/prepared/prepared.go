// Package prepared keeps the statements of one SQLite connection prepared. The driver caches none,
// and SQLite takes longer to prepare a short statement than to run it.
package prepared

import (
	"context"
	"database/sql/driver"
	"errors"
)

// Most is how many statements [Cache.Trim] leaves. Some name a table set, and those come and go.
const Most = 512

// A Stmt is a driver's statement that takes contexts.
type Stmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

var errOldDriver = errors.New("the connector's statements must take contexts")

// Prepare returns a statement that is not cached, and which the caller closes.
func Prepare(ctx context.Context, conn driver.Conn, query string) (_ Stmt, err error) {
	var stmt driver.Stmt
	if withContext, ok := conn.(driver.ConnPrepareContext); ok {
		stmt, err = withContext.PrepareContext(ctx, query)
	} else {
		stmt, err = conn.Prepare(query)
	}
	if err != nil {
		return nil, err
	}
	full, ok := stmt.(Stmt)
	if !ok {
		return nil, errors.Join(errOldDriver, stmt.Close())
	}
	return full, nil
}

// A Cache holds statements by their text, each as an S. Like its connection, it is for one goroutine.
type Cache[S Stmt] struct {
	conn   driver.Conn
	wrap   func(Stmt) S
	byText map[string]S
}

// New returns an empty cache. It gives each new statement to wrap, which may add buffers to it.
func New[S Stmt](conn driver.Conn, wrap func(Stmt) S) *Cache[S] {
	return &Cache[S]{conn, wrap, map[string]S{}}
}

// Get returns the statement for query, which it prepares if need be.
func (c *Cache[S]) Get(ctx context.Context, query string) (S, error) {
	s, known := c.byText[query]
	if known {
		return s, nil
	}
	stmt, err := Prepare(ctx, c.conn, query)
	if err != nil {
		return s, err
	}
	s = c.wrap(stmt)
	c.byText[query] = s
	return s, nil
}

// Trim closes statements until at most [Most] are left. None may be running.
func (c *Cache[S]) Trim() { c.keep(Most) }

// Close closes every statement, but not the connection.
func (c *Cache[S]) Close() { c.keep(0) }

// Forget drops every statement without closing it, for a connection that is closed already.
func (c *Cache[S]) Forget() { clear(c.byText) }

// keep picks in the map's random order: when more statements than fit take turns, the oldest is needed next.
func (c *Cache[S]) keep(n int) {
	if len(c.byText) <= n {
		return
	}
	for query, stmt := range c.byText {
		_ = stmt.Close() // it can only repeat the statement's last error
		delete(c.byText, query)
		if len(c.byText) == n {
			return
		}
	}
}
