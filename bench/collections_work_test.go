package main

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/sqltap"
)

// Each commit that changes the schema makes every reader parse the tables of all collections.
func TestAFirstSyncChangesTheSchemaThreeTimesAtMost(t *testing.T) {
	const n = 4
	var mu sync.Mutex
	changing, changes := map[int64]bool{}, 0
	f := newCollections(t, n, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		mu.Lock()
		switch verb, _, _ := strings.Cut(s.SQL, " "); {
		case verb == "BEGIN":
			changing[s.Conn] = false
		case (verb == "CREATE" || verb == "DROP") && !changing[s.Conn]:
			changing[s.Conn] = true
			changes++
		}
		mu.Unlock()
		return run()
	})))
	f.sync(n)
	check(t, f.db.Reclaim(t.Context()))
	check(t, f.db.Close())
	if changes <= 2*n || changes > 3*n {
		t.Errorf("%d first syncs changed the schema in %d transactions, want two each and up to one more to reclaim", n, changes)
	}
}
