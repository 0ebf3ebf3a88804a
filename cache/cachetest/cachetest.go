// Package cachetest helps to test an app that uses package cache. A [Server] holds fixture
// tables in memory, runs the app's mutators, and can go offline or refuse them. [Sync] gives a
// real run of it, on a real file. Nothing here opens a socket, so it all works on the virtual
// time of a testing/synctest bubble.
package cachetest

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// Tables are fixtures, by name. A collection with one table calls it "".
type Tables map[string]Table

// A Table has rows by key. Each is encoded as by encoding/json, and must be an object.
type Table map[string]any

// Sync opens a cache file of its own, and returns a run that has all the server's rows and knows
// its mutators. Both are closed when the test ends. If the server is offline, the run is returned
// at once, with no rows.
func Sync(t testing.TB, server *Server, options ...cache.Option) *cache.Run {
	t.Helper()
	db, err := cache.Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	})
	run, err := db.Sync(t.Context(), "test", server, append([]cache.Option{cache.Mutators(server.mutators...)}, options...)...)
	if err == nil && !server.isOffline() {
		err = run.WaitSynced(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return run
}

// Rows returns the rows that the server has in a table, by key.
func Rows[T any](server *Server, table string) (map[string]T, error) {
	server.mu.Lock()
	defer server.mu.Unlock()
	rows := map[string]T{}
	for id, value := range server.rows {
		if id.table != table {
			continue
		}
		var row T
		if err := json.Unmarshal(rowjson.Restore(value), &row); err != nil {
			return nil, fmt.Errorf("the row with key %.80q: %w", id.key, err)
		}
		rows[id.key] = row
	}
	return rows, nil
}
