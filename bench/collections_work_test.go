package main

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// Each commit that changes the schema makes every reader parse the tables of all collections.
func TestAFirstSyncChangesTheSchemaThreeTimesAtMost(t *testing.T) {
	racetest.Skip(t, "it only counts statements")
	const n = 4
	var mu sync.Mutex
	changing, changes := map[int64]bool{}, 0
	f := newCollections(t, n, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		mu.Lock()
		switch {
		case s.Begins():
			changing[s.Conn] = false
		case s.Defines("rows_*") && !changing[s.Conn]:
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

// With the clock standing still, only commits cause work. How many wake-ups merge varies, but
// a look at each collection would be far past the bound.
func TestACommitCostsOtherCollectionsNothing(t *testing.T) {
	const n, commits = 30, 60
	if racetest.Short() {
		t.Skip("it opens 60 runs")
	}
	var reads, sweeps atomic.Int64
	f := newCollections(t, n, cache.Clock(clock.NewMock()), cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.BeginsRead() {
			reads.Add(1)
		} else if s.ReadsColumn("positions", "signal") && len(s.Args) == 0 { // of every generation
			sweeps.Add(1)
		}
		return run()
	})))
	f.sync(n)
	f.follow()
	f.watch()
	for range n { // by which each run is done with starting
		f.commit()
	}
	if sweeps.Load() == 0 {
		t.Fatal("no statement was taken for the one that reads every signal")
	}
	reads.Store(0)
	sweeps.Store(0)
	for range commits {
		f.commit()
	}
	if reads.Load() > 30*commits || sweeps.Load() > 2 {
		t.Errorf("%d commits led to %d read transactions, and %d of every generation", commits, reads.Load(), sweeps.Load())
	}
}
