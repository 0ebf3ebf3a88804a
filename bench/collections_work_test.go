package main

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// After a commit that changes the schema, every other connection must parse all of it again.
func TestAFirstSyncLeavesTheSchemaAlone(t *testing.T) {
	var changes atomic.Int64
	f := newCollections(t, 4, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s.Defines("*") {
			changes.Add(1)
		}
		return run()
	})))
	f.sync(0)
	check(t, f.db.Close())
	made := changes.Swap(0)
	f.sync(4)
	check(t, f.db.Reclaim(t.Context()))
	if made == 0 || changes.Load() != 0 {
		t.Errorf("%d statements made the schema, and %d changed it", made, changes.Load())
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
