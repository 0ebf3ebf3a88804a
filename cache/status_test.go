package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

func TestStatusKeepsItsRowsAndCountsARecovery(t *testing.T) {
	r := newEngineRig(t)
	run, p := r.sync()
	r.pull(p, "").answer("1", keyed("a", "b")...)
	r.same("recoveries at first", r.reaches(run, cache.Live).Recoveries, 0)

	// Another writer keeps the run from taking a new claim.
	other := r.raw(r.path)
	defer other.Close()
	conn := sure(other.Conn(r.ctx))(t)
	defer conn.Close()
	r.ok(errOnly(conn.ExecContext(r.ctx, "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE")))
	r.clock.Add(time.Hour)
	r.same("rows while recovering", r.reaches(run, cache.Recovering).Rows, 2)

	r.ok(errOnly(conn.ExecContext(r.ctx, "ROLLBACK")))
	r.until("the recovery was counted", func() bool { return r.status(run).Recoveries == 1 })
}
