package postgres_test

import (
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/postgres"
)

const twoRows = accounts + "; INSERT INTO a VALUES (1, 0), (2, 0)"

func TestSlots(t *testing.T) {
	onOneServer(t, []string{bounded}, map[string]func(*testing.T, *pgtest.Cluster){
		"a kept one passes from leader to leader":       testHandOver,
		"a copy of the file gets its own":               testCopiedFile,
		"a file that is put back starts over":           testRestoredFile,
		"it advances while the tables are quiet":        testQuiet,
		"only what is on disk is acknowledged":          testAcknowledged,
		"a copy that gets no further lets go":           testStalled,
		"what is no longer needed is removed":           testSweep,
		"the server is killed, and is shut down":        testServerRestart,
		"the server stops bounding what a slot holds":   testUnbounded,
		"a failed commit does not cost a temporary one": testReplay,
		"one that is in use is taken only on this host": testHolder,
		"a full backlog does not hold up a shutdown":    testShutdownWithFullBacklog,
		"a slot is lost":                        testLostSlot,
		"a reader that freezes loses its locks": testFrozenReader,
		"a killed run leaves no publication":    testKilledRun,
	})
}

// onClock gives the rig a clock that only the test moves.
func (r *rig) onClock() *clocktest.Clock {
	clock := &clocktest.Clock{}
	r.opening = append(r.opening, cache.Clock(clock))
	return clock
}

// tick moves a clock by so many steps, unless it is stopped first. The pauses between them grow, so
// that a slow machine too gets its work done within a timeout on that clock.
func tick(clock *clocktest.Clock, step time.Duration, steps int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	ticking.Go(func() {
		pause := time.Second / time.Duration(steps)
		for range steps {
			select {
			case <-time.After(pause):
				clock.Add(step)
				pause += 7 * pause / time.Duration(steps) // so all the steps take about two minutes
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		ticking.Wait()
	}
}

func (r *rig) expectSlots(want []string) {
	r.Helper()
	if got := r.slots(); !slices.Equal(got, want) {
		r.Fatalf("the slots are %v, want %v", got, want)
	}
}

func testHandOver(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	slots, next := r.slots(), r.peer()
	next.path = r.path
	next.start()
	r.stop()
	r.exec("UPDATE a SET n = 1")
	next.agrees()
	next.expectNoRestart()
	next.stop()
	r.expectSlots(slots)
}

func (r *rig) copyFile(from, to string) {
	text, err := os.ReadFile(from)
	r.must(errors.Join(err, os.WriteFile(to, text, 0o600)))
}

func testCopiedFile(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	r.stop()
	copied := r.peer()
	r.copyFile(r.path, copied.path)
	r.exec("UPDATE a SET n = 1")
	copied.start()
	copied.agrees()
	copied.expectRestart("copied from")
	copied.stop()
	r.start()
	r.agrees()
	r.expectNoRestart()
	r.expectLeft(2, 2)
}

func testRestoredFile(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	r.stop()
	r.copyFile(r.path, r.path+".old")
	r.exec("UPDATE a SET n = 1")
	r.start()
	r.agrees()
	r.stop()
	r.copyFile(r.path+".old", r.path)
	r.start()
	r.agrees()
	r.expectRestart("further than the file")
	r.expectLeft(1, 1)
}

func testQuiet(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	clock := r.onClock()
	r.start()
	r.agrees()
	r.exec("INSERT INTO b SELECT generate_series(1, 1000)")
	end := r.ask("SELECT pg_current_wal_lsn()")[0]
	defer tick(clock, time.Second, 300)()
	r.until("SELECT bool_and(restart_lsn >= '"+end+"') FROM "+ownSlots, func() {
		r.exec("CHECKPOINT") // the server moves a slot's start only to such records
	})
	// Nothing in the stream tells of this.
	r.exec("ALTER TABLE a ADD added int DEFAULT 7")
	r.await("the new column", func() bool { return len(r.rows(query.Eq("added", 7).From("a"))) > 0 })
}

// failing returns an option under which the file's commits fail whenever fails says so.
func failing(fails func(durable bool) bool) cache.OpenOption {
	return cache.Connector(sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if s.Updates("positions", "token") && fails(false) {
			return errors.New("the disk is full")
		}
		if s.InWrite && s.Commits() {
			const full = 2
			if level, err := s.Synchronous(ctx); err != nil || level == full && fails(true) {
				return errors.Join(err, errors.New("fsync has failed"))
			}
		}
		return run()
	}))
}

func testAcknowledged(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	clock := r.onClock()
	var broken atomic.Bool
	var failures atomic.Int32
	r.opening = append(r.opening, failing(func(durable bool) bool { return durable && broken.Load() && failures.Add(1) > 0 }))
	r.start()
	r.agrees()
	broken.Store(true)
	r.exec("UPDATE a SET n = 1")
	acknowledged := "SELECT bool_or(confirmed_flush_lsn >= '" + r.ask("SELECT pg_current_wal_lsn()")[0] + "') FROM " + ownSlots
	defer tick(clock, time.Second, 300)()
	r.await("three tries to acknowledge", func() bool { return r.holds(acknowledged) || failures.Load() >= 3 })
	if r.holds(acknowledged) {
		t.Fatal(campaign.Violated("AtomicCommit", "a transaction was acknowledged, though no fsync has succeeded since"))
	}
	broken.Store(false)
	r.until(acknowledged, nil)
}

func testStalled(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	clock := r.onClock()
	var broken atomic.Bool
	r.opening = append(r.opening, failing(func(durable bool) bool { return !durable && broken.Load() }))
	r.source.TemporarySlot = true
	r.start()
	r.agrees()
	slot := r.slots()[0]
	broken.Store(true)
	r.exec("UPDATE a SET n = 1")
	stop := tick(clock, 5*time.Second, 500)
	defer stop()
	r.until("SELECT count(*) = 0 FROM "+ownSlots+" AND slot_name = '"+slot+"'", nil)
	stop()
	broken.Store(false)
	defer tick(clock, 10*time.Second, 50)() // a step that is under way may yet fail, and back off
	r.agrees()
}

func testReplay(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	var broken atomic.Bool
	r.opening = append(r.opening, failing(func(durable bool) bool { return !durable && broken.Swap(false) }))
	r.source.TemporarySlot = true
	r.start(paused)
	r.agrees()
	r.exec("UPDATE a SET id = id + 10")
	broken.Store(true)
	r.agrees()
	r.expectNoRestart()
	if !strings.Contains(r.log.String(), "the disk is full") {
		t.Error("no commit has failed")
	}
}

// The holder is a leader that has frozen, or a machine that was cloned with its disk.
func testHolder(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	slots, publication := r.slots(), r.ask("SELECT pubname FROM pg_publication")[0]
	here := r.ask("SELECT application_name FROM pg_stat_activity WHERE pid IN (SELECT active_pid FROM " + ownSlots + ")")[0]
	restartBeside := func(holder string) {
		r.stop()
		conn, err := pgconn.Connect(r.ctx, r.url+"&replication=database&wal_sender_timeout=0&application_name="+url.PathEscape(holder))
		r.must(err)
		t.Cleanup(func() { _ = conn.Close(r.ctx) })
		options := pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"}}
		r.must(pglogrepl.StartReplication(r.ctx, conn, slots[0], 0, options))
		r.exec("UPDATE a SET n = n + 1")
		r.start()
		r.agrees()
	}
	restartBeside(here)
	r.expectNoRestart()
	r.expectSlots(slots)
	restartBeside("claimcache on another host")
	r.expectRestart("is active")
	if active := r.ask("SELECT slot_name FROM " + ownSlots + " AND active"); len(active) != 2 {
		t.Errorf("the active slots are %v", active)
	}
}

func testSweep(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows+"; CREATE PUBLICATION claimcache_of_the_user", "a")
	resting, live := r.peer(), r.peer()
	resting.start()
	resting.agrees()
	resting.stop()
	live.source.TemporarySlot = true
	live.start()
	live.agrees()
	// A client with a temporary slot has been killed.
	r.exec("CREATE PUBLICATION claimcache_0123456789abcdef_0123456789abcdef FOR TABLE a")
	r.start()
	r.agrees()
	r.expectLeft(3, 4)

	r.stop()
	r.source.Tables = []postgres.Table{{Name: "b"}}
	r.start()
	r.agrees()
	r.must(r.run.Resync(r.ctx))
	r.expectLeft(3, 4)

	r.must(r.run.Close())
	r.must(r.db.Drop(r.ctx, collection))
	if removed, err := postgres.Clean(r.ctx, r.url, r.db); removed != 2 || err != nil {
		t.Errorf("removed %d: %v", removed, err)
	}
	r.exec("UPDATE a SET n = 1")
	resting.start()
	for _, other := range []*rig{resting, live} {
		other.agrees()
		other.expectNoRestart()
	}
	live.stop()
	r.expectLeft(1, 2)
}
