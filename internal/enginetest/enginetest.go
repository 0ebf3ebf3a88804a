// Package enginetest has what the engine's tests share: a cache file that is checked
// when the test ends, and a source that the test controls.
package enginetest

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// Path returns the path of a cache file that does not exist yet.
func Path(t testing.TB) string { return filepath.Join(t.TempDir(), "cache.db") }

// Open opens a cache file. When the test ends it is closed, if it is not already, and
// must pass every stored invariant.
func Open(t testing.TB, path string, options ...cache.OpenOption) *cache.DB {
	t.Helper()
	db, err := cache.Open(context.Background(), path, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil && !errors.Is(err, cache.ErrClosed) {
			t.Errorf("closing: %v", err)
		}
		if err := Check(path); err != nil {
			t.Errorf("checking: %v", err)
		}
	})
	return db
}

// Check verifies a cache file through a connection of its own.
func Check(path string) error {
	db, err := cache.Open(context.Background(), path, cache.ReadOnly())
	if err != nil {
		return err
	}
	return errors.Join(db.Check(context.Background()), db.Close())
}

// Context returns a context whose deadline only turns a hang into a failure that says why.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}
