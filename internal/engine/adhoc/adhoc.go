// Package adhoc runs a user's SQL on a peek at the collections of one scope.
//
// A statement never runs on the cache file. It runs on a private database in memory, which has
// only virtual tables. Their cursors read one snapshot through package read, so a statement sees
// pending mutations, uses the declared indexes, and has no way to reach another scope.
//
// A cursor may give SQLite more rows than a condition selects, and SQLite tests each again. So the
// answer follows SQLite's comparison rules, though the indexes follow those of package query.
package adhoc

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// ErrNotSelect refuses SQL that does more than read collections.
var ErrNotSelect = errors.New("only a SELECT on collections is allowed")

const mostIdle = 4

// An Engine keeps what the statements on one open file share. The zero value is ready for use.
type Engine struct {
	// Private keeps large sorts in memory. The file may be encrypted, and SQLite would write their rows to
	// its temporary files as they are.
	Private bool

	found    findings
	encoders sync.Map // by type, since making one is a tenth of a lookup

	mu     sync.Mutex
	module *module
	idle   []*conn
	closed bool
}

// A Scope is the tables that a statement can read.
type Scope struct {
	Engine   *Engine
	Peek     read.Peek
	Declared []Declaration
}

// A Statement is SQL with the values of its parameters.
type Statement struct {
	Text string
	Args []driver.NamedValue
}

// A sink takes a result, on the goroutine that asked for it.
type sink interface {
	// start comes ahead of the rows, even if there are none.
	start(columns []Field) error
	add(row []driver.Value) error
}

// look calls fn with a snapshot, and again with another if it had to wait for a rebase.
func (s Scope) look(ctx context.Context, fn func(*snapshot) error) error {
	return read.Rebased(ctx, func() error {
		return s.Peek.Store.DB.ReadAside(ctx, func(tx *sqlite.Tx) error { return fn(s.snapshot(tx)) })
	})
}

// Query passes each row of a statement to emit, as the JSON that an encoder makes of it.
func (s Scope) Query(ctx context.Context, statement Statement, e *Encoder, emit func(row []byte) error) error {
	return s.look(ctx, func(at *snapshot) error { return at.query(ctx, statement, &encoding{Encoder: e, emit: emit}) })
}

func (at *snapshot) query(ctx context.Context, statement Statement, into sink) error {
	c, p, err := at.prepare(statement.Text)
	if err != nil {
		return err
	}
	return c.execute(ctx, at, p, statement.Args, into)
}

// prepare returns a connection that has the statement, with its tables as they are in the snapshot.
func (at *snapshot) prepare(text string) (*conn, *prepared, error) {
	if c := at.Engine.take(at.Peek.Scope, text); c != nil {
		p, err := c.prepare(at, text)
		if err == nil {
			return c, p, nil
		}
		// Its tables may be out of date, so only a new connection's error is believed.
		c.close()
	}
	c, err := at.Engine.connect(at.Peek.Scope)
	if err != nil {
		return nil, nil, err
	}
	p, err := c.prepare(at, text)
	if err != nil {
		c.close()
		return nil, nil, err
	}
	return c, p, nil
}

// take returns an idle connection of a scope, if there is one. It prefers one that has run the text.
func (e *Engine) take(scope, text string) *conn {
	e.mu.Lock()
	defer e.mu.Unlock()
	best := -1
	for i, c := range e.idle {
		if c.scope == scope && (best < 0 || c.statements[text] != nil) {
			best = i
		}
	}
	if best < 0 {
		return nil
	}
	c := e.idle[best]
	e.idle = slices.Delete(e.idle, best, best+1)
	return c
}

func (e *Engine) give(c *conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed || len(c.statements) > mostStatements {
		c.close()
		return
	}
	if len(e.idle) == mostIdle {
		e.idle[0].close()
		e.idle = slices.Delete(e.idle, 0, 1)
	}
	e.idle = append(e.idle, c)
}

func (e *Engine) connect(scope string) (*conn, error) {
	m, err := e.openModule()
	if err != nil {
		return nil, err
	}
	c := &conn{engine: e, module: m, scope: scope, statements: map[string]*prepared{}, tables: map[string]*table{}}
	return c, c.open()
}

func (e *Engine) openModule() (m *module, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, sqlite.ErrClosed
	}
	if e.module == nil {
		e.module, err = newModule()
	}
	return e.module, err
}

// Close frees the idle connections. Each of the others goes when its statement ends.
func (e *Engine) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.idle {
		c.close()
	}
	e.idle, e.closed = nil, true
}
