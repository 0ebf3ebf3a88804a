// Package enginetest has what the engine's tests share: a [Rig], whose cache file is checked
// when the test ends, and a [Source] that the test controls.
package enginetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
)

// Path returns the path of a cache file that does not exist yet.
func Path(t testing.TB) string { return filepath.Join(t.TempDir(), "cache.db") }

// Blank is [Path] for a test that does not care who creates the file. Under the race detector,
// where that is a tenth of a test's time, the file is there already and holds nothing.
func Blank(t testing.TB) string {
	t.Helper()
	path := Path(t)
	if !racetest.Detector {
		return path
	}
	content, err := blank()
	if err == nil {
		err = os.WriteFile(path, content, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var blank = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "blank")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "cache.db")
	db, err := cache.Open(context.Background(), path)
	if err == nil {
		err = db.Close()
	}
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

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
