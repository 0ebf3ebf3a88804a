package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/engine/adhoc"
	"github.com/claimcache/claimcache/internal/engine/session"
)

// A DB is an open cache file. Any number of processes may have it open at once.
type DB struct {
	store *session.Store
	// ownClock says that the app has given a [Clock], and so decides when time passes for a claim.
	ownClock bool
	sql      adhoc.Engine

	mu     sync.Mutex
	open   []io.Closer // runs and claims, oldest first
	closed bool
}

// Open opens the cache file at path, and creates it if need be. Beside it go SQLite's
// -wal and -shm files and a -locks directory. ctx bounds only the opening.
func Open(ctx context.Context, path string, options ...OpenOption) (*DB, error) {
	s := resolveFile(options)
	store, err := session.Open(ctx, path, s.Config, s.clock, s.log)
	if err != nil {
		return nil, err
	}
	store.Tracer.Begin = s.trace
	return &DB{store: store, ownClock: s.ownClock, sql: adhoc.Engine{Private: s.Connector != nil}}, nil
}

// Close closes every run and claim that is still open, and then the file.
func (db *DB) Close() error {
	db.mu.Lock()
	open, closed := slices.Clone(db.open), db.closed
	db.closed = true
	db.mu.Unlock()
	if closed {
		return ErrClosed
	}
	var errs []error
	for _, user := range open {
		if err := user.Close(); !errors.Is(err, ErrClosed) {
			errs = append(errs, err)
		}
	}
	db.sql.Close()
	return errors.Join(append(errs, db.store.Close())...)
}

// track makes user close with db.
func (db *DB) track(user io.Closer) error {
	db.mu.Lock()
	closed := db.closed
	if !closed {
		db.open = append(db.open, user)
	}
	db.mu.Unlock()
	if closed {
		_ = user.Close() // if this fails, the claim is left to expire
		return ErrClosed
	}
	return nil
}

func (db *DB) untrack(user io.Closer) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.open = slices.DeleteFunc(db.open, func(other io.Closer) bool { return other == user })
}

// Drop deletes a collection: every generation of it in the [Scope] given. Its runs and
// claims, in every process, end with [ErrRevoked]. If it has unsent mutations, Drop fails
// with [ErrUnsent] unless given [Force].
func (db *DB) Drop(ctx context.Context, collection string, options ...Option) error {
	s, err := resolve(collection, options)
	if err != nil {
		return err
	}
	return db.store.Drop(ctx, s.Fingerprint.Collection, s.Fingerprint.Scope, s.force)
}

// Purge deletes every collection of a scope, as at sign-out. Its runs and claims, in
// every process, end with [ErrRevoked]. Once it has returned nil, neither the file nor
// its WAL has a byte of the scope. For that it rewrites the file, which holds the write
// lock for a time in proportion to the other scopes' data. It can be repeated.
//
// If the scope has mutations that are unsent or [Doubtful], Purge fails with [ErrUnsent]
// unless given [Force]. [Run.WaitAllConfirmed] waits for the unsent ones.
func (db *DB) Purge(ctx context.Context, scope string, options ...Option) error {
	s, err := resolve("any", options)
	if err != nil {
		return err
	}
	if s.Fingerprint.Scope != "" && s.Fingerprint.Scope != scope {
		return fmt.Errorf("%w: Purge was given the scope %q, and an option for %q", ErrInvalidOption, scope, s.Fingerprint.Scope)
	}
	if err := db.store.Purge(ctx, scope, s.force); err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	return nil
}

// Reclaim deletes expired claims and the generations that nothing can use, and gives
// their space back. An open DB does this by itself; Reclaim does it all now.
func (db *DB) Reclaim(ctx context.Context) error { return db.store.Reclaim(ctx) }
