package postgres_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/source"
)

func testServerRestart(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start(paused)
	r.agrees()
	// A shutdown waits for a client that has not acknowledged everything, and this one is not pulling.
	for _, stop := range []func(testing.TB){cluster.Kill, cluster.Shutdown, cluster.Kill} {
		r.exec("UPDATE a SET id = id + 10")
		r.agrees()
		r.exec("UPDATE a SET n = n + 1")
		stop(t)
		cluster.Restart(t)
		r.exec("INSERT INTO a SELECT min(id) - 1, 0 FROM a")
		r.agrees()
	}
	r.expectNoRestart()
}

// The run does not pull, so its stream stops reading before the server asks it to leave.
func testShutdownWithFullBacklog(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	clock := r.onClock()
	r.start(paused)
	r.agrees()
	r.exec("INSERT INTO a SELECT g, 1, 0, repeat('x', 1500) FROM generate_series(10, 2000) g")
	stop := tick(clock, 10*time.Second, 50) // after ten minutes the stream would end as idle
	cluster.Shutdown(t)
	stop()
	cluster.Restart(t)
}

// configure changes a setting of the server, until the test ends.
func (r *rig) configure(name, value string) {
	set := func(value string) {
		r.exec("ALTER SYSTEM SET %s = '%s'", name, value)
		r.exec("SELECT pg_reload_conf()")
		r.until("current_setting('"+name+"') = '"+value+"'", nil)
	}
	before := r.ask("SELECT current_setting('" + name + "')")[0]
	r.Cleanup(func() { set(before) })
	set(value)
}

func testUnbounded(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	r.configure("max_slot_wal_keep_size", "-1")
	r.until("SELECT bool_and(temporary) FROM "+ownSlots, r.agrees)
	r.stop()
	r.expectLeft(0, 0)

	r.exec("UPDATE a SET n = 1 WHERE id = 1")
	r.start()
	r.agrees()
	if status, err := r.run.Status(r.ctx); err != nil || status.Written != 1 {
		t.Errorf("comparing wrote %d rows, where 1 had changed: %v", status.Written, err)
	}
}

func testLostSlot(t *testing.T, cluster *pgtest.Cluster) {
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, twoRows, "a")
		r.source.Mode = mode
		r.configure("max_slot_wal_keep_size", "1MB")
		invalidate := func() {
			r.until("SELECT bool_and(wal_status = 'lost') FROM "+ownSlots, func() {
				r.exec("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal(); CHECKPOINT")
			})
		}
		r.start()
		r.agrees()
		for _, lose := range []func(){func() { r.exec("SELECT pg_drop_replication_slot(slot_name) FROM " + ownSlots) }, invalidate} {
			r.stop()
			r.exec("UPDATE a SET n = n + 1")
			lose()
			r.start()
			r.agrees()
			r.expectRestart("lost")
			r.expectLeft(1, 1)
		}
		// Its file may be gone for good, so any client removes an invalidated slot.
		r.stop()
		invalidate()
		other := r.peer()
		other.start()
		other.agrees()
		r.expectLeft(1, 1)
	})
}

// The restored server has the slot, and by the time that the client returns its log is the longer.
func TestARestoredServerStartsTheCopyOver(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t, bounded)
	r := newRig(t, cluster, twoRows, "a")
	r.start()
	r.agrees()
	r.stop()
	restore := cluster.Save(t)
	r.exec("UPDATE a SET n = 1")
	r.start()
	r.agrees()
	r.stop()
	r.copyFile(r.path, r.path+".old")
	const longer = "; INSERT INTO b SELECT generate_series(1, 5000)"
	for _, c := range []struct {
		promoted bool
		since    string
	}{{false, "SELECT 1"}, {false, longer}, {false, "DELETE FROM a WHERE id = 1" + longer}, {true, longer}} {
		restore(c.promoted)
		r.exec(c.since)
		r.copyFile(r.path+".old", r.path)
		r.start()
		r.agrees()
		r.expectRestart("restored, promoted or replaced")
		r.expectLeft(1, 1)
		r.stop()
	}
}
