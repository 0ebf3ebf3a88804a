package cache_test

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

func TestStatusKeepsItsRowsAndCountsARecovery(t *testing.T) {
	r := newRig(t)
	run, p := r.sync()
	r.pull(p, "").answer("1", keyed("a", "b")...)
	r.Same("recoveries at first", r.reaches(run, cache.Live).Recoveries, 0)

	// Another writer keeps the run from taking a new claim.
	other := r.Raw(r.Path)
	defer other.Close()
	conn := sure(other.Conn(r.Ctx))(t)
	defer conn.Close()
	r.OK(errOnly(conn.ExecContext(r.Ctx, "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE")))
	r.Clock.Add(time.Hour)
	r.Same("rows while recovering", r.reaches(run, cache.Recovering).Rows, 2)

	r.OK(errOnly(conn.ExecContext(r.Ctx, "ROLLBACK")))
	r.Until("the recovery was counted", func() bool { return r.status(run).Recoveries == 1 })
}
