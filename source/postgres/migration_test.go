package postgres_test

import (
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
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
