package postgres_test

import (
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// On this server, a commit that asks for it waits for a standby that never comes. It is then in the
// log, but no query sees it. On any server each commit is so for a moment.
func TestCommitsThatAreNotYetVisible(t *testing.T) {
	settings := []string{bounded, "synchronous_standby_names=absent", "synchronous_commit=local", "wal_writer_delay=10s"}
	onOneServer(t, settings, map[string]func(*testing.T, *pgtest.Cluster){
		"one is deferred, and not lost":         testDeferred,
		"a load waits for one that is applied":  testUnseen,
		"a write with a receipt is flushed":     testSendSurvivesCrash,
		"getting fresh has one not yet flushed": testUnflushed,
		"a partition comes and goes unseen":     testPartitionWithinLag,
	})
}

// hang commits a statement so that it stays invisible until it is released.
func (r *rig) hang(statement string) (release func()) {
	conn, done := r.connect(), make(chan error)
	go func() {
		_, err := conn.Exec(r.ctx, "SET synchronous_commit = on; "+statement)
		_ = conn.Close(r.ctx)
		done <- err
	}()
	const waiting = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	r.until("SELECT true"+waiting, nil)
	return func() {
		r.exec("SELECT pg_cancel_backend(pid)" + waiting)
		r.must(<-done)
	}
}

func testDeferred(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, accounts+"; INSERT INTO a VALUES (1, 0), (2, 0)", "a")
	r.start(paused)
	r.agrees()
	for _, restarts := range []bool{false, true} {
		release := r.hang("UPDATE a SET n = n + 1 WHERE id = 1")
		r.exec("UPDATE a SET id = id + 1 WHERE id > 1")
		r.agrees()
		if restarts {
			r.stop()
			r.start(paused)
		}
		r.agrees()
		release()
		r.agrees()
	}
	r.expectNoRestart()
}

// The stream passes a commit that no query sees, and then a load needs its row. The insert writes
// nothing as it passes, since its generated value is not in the stream and no subset wants the row.
func testUnseen(t *testing.T, cluster *pgtest.Cluster) {
	for _, hidden := range []string{"UPDATE a SET n = 1 WHERE id = 2", "INSERT INTO a VALUES (3, 0)"} {
		r := newRig(t, cluster, "CREATE TABLE a (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n + 1) STORED); CREATE TABLE b (id int PRIMARY KEY)", "a", "b")
		r.exec("INSERT INTO a VALUES (1, 0), (2, 0)")
		r.source.Mode = source.OnDemand
		r.start()
		r.rows(query.Eq("id", 1).From("a"))
		r.rows(query.All().From("b"))
		r.exec("UPDATE a SET n = 1 WHERE id = 1; INSERT INTO b VALUES (1)") // the first change describes a table, which takes a view
		r.must(r.run.WaitFresh(r.ctx))
		release := r.hang(hidden)
		r.exec("INSERT INTO b VALUES (2)")

		loaded, view := make(chan error, 1), cache.View[struct{}](r.run)
		go func() {
			for rows, err := range view.Watch(r.ctx, query.All().From("b")) {
				if err != nil || len(rows) == 2 {
					break
				}
			}
			_, err := view.Find(r.ctx, query.All().From("a"))
			loaded <- err
		}()
		const waits = "SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'SELECT pg_sleep%'"
		r.await("the load to wait or to end", func() bool { return len(r.ask(waits)) > 0 || len(loaded) > 0 })
		release()
		r.must(<-loaded)
		r.agrees()
		r.stop()
	}
}

func testUnflushed(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, accounts, "a")
	r.start()
	r.agrees()
	open := r.connect()
	defer open.Close(r.ctx)
	_, err := open.Exec(r.ctx, "BEGIN")
	r.must(err)
	r.exec("SET synchronous_commit = off")
	for id := range 5 {
		r.exec("INSERT INTO a VALUES (%d, 0)", id)
		_, err := open.Exec(r.ctx, "INSERT INTO b VALUES ($1, 0)", id)
		r.must(err)
		r.agrees()
	}
}
