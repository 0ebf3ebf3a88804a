package postgres_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

// After the migration, the copied column is where the secret one was. A commit fails, so the
// stream is read again from before that.
func testReplayedLayout(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, "CREATE TABLE t (id int PRIMARY KEY, secret text, name text)", "t")
	r.source.Tables[0].Columns = []string{"id", "name"}
	var broken atomic.Bool
	r.opening = append(r.opening, failing(func(durable bool) bool { return !durable && broken.Swap(false) }))
	r.start(paused)
	r.must(r.run.WaitFresh(r.ctx))
	for i, migration := range []string{"DROP secret, ADD other text", "ADD wider text"} {
		r.exec("INSERT INTO t (id, name) VALUES (%d, 'described')", 10*i)
		r.must(r.run.WaitFresh(r.ctx))
		r.exec("INSERT INTO t VALUES (%d, 'second', 'third')", 10*i+1)
		r.exec("ALTER TABLE t " + migration)
		r.exec("INSERT INTO t (id, name) VALUES (%d, 'after')", 10*i+2)
		broken.Store(true)
		r.must(r.run.WaitFresh(r.ctx))
		r.shows(query.All().From("t"), "SELECT id, name FROM t")
	}
	r.expectNoRestart()
}

// Each migration changes the rows of a, and the stream tells only of the update of b beside it.
func testMigrationWithChanges(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE a (id int PRIMARY KEY, n int, mood mood) PARTITION BY RANGE (id);
		CREATE TABLE a1 PARTITION OF a FOR VALUES FROM (0) TO (10); CREATE TABLE a2 (LIKE a INCLUDING ALL); CREATE TABLE b (id int PRIMARY KEY, n int);
		INSERT INTO a VALUES (1, 1, 'sad'); INSERT INTO a2 VALUES (11, 1, 'sad'); INSERT INTO b VALUES (1, 0)`, "a", "b")
	r.onClock() // so no view is due
	r.start()
	r.agrees()
	n := 0
	commit := func(statements string) {
		n++
		r.exec("%s; UPDATE b SET n = %d", statements, n)
		for rows, err := range cache.View[json.RawMessage](r.run).Watch(r.ctx, query.Eq("n", n).From("b")) {
			if r.must(err); len(rows) > 0 {
				break
			}
		}
	}
	for _, migration := range []string{
		"ALTER TABLE a ATTACH PARTITION a2 FOR VALUES FROM (10) TO (20)", "DROP TABLE a1", "ALTER TABLE a ALTER n TYPE int USING n + 1",
		"ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "ALTER TABLE a ADD added int DEFAULT 7", "ALTER TABLE a DETACH PARTITION a2",
	} {
		commit("SELECT 1") // the first change of a stream describes b, which takes a view
		commit(migration)
		r.shows(query.All().From("a"), "SELECT * FROM a")
	}
}

// The migration has b. If the adapter held a while it waited for b, they would be in a deadlock.
func testPublishingBesideMigration(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a", "b", "public.a")
	migration := r.connect()
	defer migration.Close(r.ctx)
	_, err := migration.Exec(r.ctx, "BEGIN; ALTER TABLE b ADD added int")
	r.must(err)
	r.start()
	r.until("SELECT true FROM pg_locks WHERE relation = 'b'::regclass AND NOT granted", nil)
	held := r.ask(`SELECT mode FROM pg_locks WHERE relation = 'a'::regclass AND pid IN (SELECT pid FROM pg_locks WHERE NOT granted)`)
	if len(held) > 0 {
		t.Fatalf("the adapter has %v on one table while it waits for another", held)
	}
	_, err = migration.Exec(r.ctx, "ALTER TABLE a ADD added int; COMMIT")
	r.must(err)
	r.agrees()
}

const sparePartition = twoRows + `; CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t VALUES (1); INSERT INTO t2 VALUES (11)`

const attachSpare = "ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20)"

// A query reads the partitions that a table has now, whatever its snapshot. Neither statement waits for the reader's lock.
func testPartitionDuringRead(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, sparePartition, "a", "t")
	r.gates = barrier{"a": shutGate(), "t": shutGate()}
	r.start()
	r.untilHeld(r.gates["a"])
	r.exec(attachSpare)
	r.gates["a"].Open(nil)
	r.untilHeld(r.gates["t"])
	migration, detached := r.connect(), make(chan error, 1)
	go func() {
		_, err := migration.Exec(r.ctx, "ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY")
		detached <- errors.Join(err, migration.Close(r.ctx))
	}()
	r.until("SELECT true FROM pg_inherits WHERE inhdetachpending", nil)
	r.gates["t"].Open(nil)
	r.must(<-detached)
	r.agrees()
}

// By the time that the stream has brought the transaction that attaches a partition, the catalog
// has no trace of it. The one that detaches it is not flushed, so the stream lacks that.
func testPartitionWithinLag(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, sparePartition, "a", "t")
	r.onClock() // so no view is due
	r.gates = barrier{"a": {}}
	r.start()
	r.agrees()
	reach := func(least int) (n int) {
		for rows, err := range cache.View[struct{ N int }](r.run).Watch(r.ctx, query.Gte("n", least).From("a")) {
			if r.must(err); len(rows) > 0 {
				return rows[0].N
			}
		}
		return 0
	}
	r.exec("UPDATE a SET n = 1") // the first change of a stream describes a, which takes a view
	reach(1)
	r.gates["a"].Shut()
	r.exec(attachSpare + "; UPDATE a SET n = 2")
	r.untilHeld(r.gates["a"])
	r.exec("SET synchronous_commit = off; ALTER TABLE t DETACH PARTITION t2; UPDATE a SET n = 3")
	r.gates["a"].Open(nil)
	if reach(2) == 2 {
		t.Fatal(campaign.Violated("AtomicCommit", "the copy has the update that came with a partition, and of that table %v", r.rows(query.All().From("t"))))
	}
	r.agrees()
}
