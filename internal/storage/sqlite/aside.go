package sqlite

import (
	"context"
	"errors"
	"sync"
)

// mostSpares is how many connections are kept for the next [DB.ReadAside].
const mostSpares = 4

// ReadAside is [DB.Read] on a connection outside the pool, for a read that may last as long as a user likes.
// No other read waits for it, and neither does [DB.Close].
func (db *DB) ReadAside(ctx context.Context, fn func(*Tx) error) error {
	if db.detached {
		return db.readDetached(ctx, fn)
	}
	p := db.spares.take()
	if p == nil {
		p = newPool(1, db.pinning(db.openReader))
	}
	err := db.transact(ctx, p, &Tx{scans: ctx}, fn)
	if db.spares.keep(p) {
		return err
	}
	return errors.Join(err, p.close())
}

// spares holds idle pools of one connection each.
type spares struct {
	mu     sync.Mutex
	idle   []*pool
	closed bool
}

func (s *spares) take() (p *pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idle) - 1; last >= 0 {
		p, s.idle = s.idle[last], s.idle[:last]
	}
	return p
}

// keep reports false if p is not wanted.
func (s *spares) keep(p *pool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.idle) == mostSpares {
		return false
	}
	s.idle = append(s.idle, p)
	return true
}

func (s *spares) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.idle {
		err = errors.Join(err, p.close())
	}
	s.idle, s.closed = nil, true
	return err
}
