package electric_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// The laws wait for replication after each write. Here nothing does, so subsets run ahead of the log.
func TestRealElectricUnderWrites(t *testing.T) {
	needElectric(t)
	t.Parallel()
	const rows, groups, burst = 30, 12, 25
	for _, mode := range []source.Mode{source.Eager, source.OnDemand, source.Progressive} {
		t.Run(string(mode), func(t *testing.T) {
			a, s := newApp(t), newRealSchema(t)
			s.must(t, "CREATE TABLE t (id int8 primary key, grp int, n int)")
			s.must(t, "INSERT INTO t SELECT id, id % $2, 0 FROM generate_series(1, $1) id", rows, groups)
			a.start(s.shape("t", mode))
			newest, random := map[int]int{}, rand.New(rand.NewPCG(1, 2))
			for group := range groups {
				for range burst {
					s.must(t, "UPDATE t SET n = n + 1, grp = $2 WHERE id = $1", 1+random.IntN(rows), random.IntN(groups))
				}
				found, err := cache.View[struct{ ID, N int }](a.run).Find(a.ctx, query.Lte("grp", group))
				a.ok(err)
				for _, row := range found {
					if row.N < newest[row.ID] {
						t.Errorf("row %d went back from %d to %d", row.ID, newest[row.ID], row.N)
					}
					newest[row.ID] = row.N
				}
			}
			a.awaitTransaction(a.tx(s.transact("UPDATE t SET n = n + 1 WHERE id = 1")))
			a.same(a.find(query.Lte("grp", groups-1)), s.rows(a, "t", "true"))
		})
	}
}

// awaitTransaction moves the clock meanwhile, since the engine pauses after many pulls that write no row.
func (a *app) awaitTransaction(id uint64) {
	done := make(chan error, 1)
	go func() { done <- a.run.WaitTransaction(a.ctx, id) }()
	for len(done) == 0 {
		a.clock.Add(time.Millisecond)
	}
	a.ok(<-done)
}
