//go:build unix

package processes

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/source"
)

var tableRows = flag.Int("rows", 2000, "rows on the server in TestFourWatchers")

func (p *process) freeze() { p.ok(processtest.UnderWriteLock(p.Context(), p.path, p.Freeze)) }

func (p *process) thaw() { p.ok(p.Thaw()) }

func TestFrozenLeaderIsReplacedAndFenced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 10, 10)
	old := w.watcher(order{URL: w.server.URL, To: 10, Lease: time.Second})
	converge(old)
	w.awaitConnections(1)
	old.freeze()
	w.round() // answers its long poll, so it wakes with this round to write
	w.awaitConnections(0)
	w.round()
	next := w.watcher(order{URL: w.server.URL, To: 10})
	converge(next)
	old.thaw()
	converge(old)
	old.ask(order{Do: "fresh"})
	w.round()
	converge(old, next)
	if old.ask(order{Do: "status"}).Leader {
		t.Fatal("the old leader still leads")
	}
}

func TestFourWatchers(t *testing.T) {
	t.Parallel()
	const demanded = 250
	w := newWorld(t, *tableRows, demanded)
	ctx := t.Context()
	var all []*process
	for i := range 4 {
		o := order{URL: w.server.URL, Mode: source.OnDemand, From: 50 * i, To: 50*i + 100}
		if i == 3 {
			o.Lifetime = 2 * time.Second
		}
		all = append(all, w.watcher(o))
	}
	converge(all...)
	db := enginetest.Open(t, w.path, cache.ReadOnly())
	generations := func() []cache.GenerationInfo {
		info, err := db.Inspect(ctx)
		w.ok(err)
		return info.Generations
	}
	step := func() {
		w.round()
		converge(all...)
		w.awaitConnections(1)
	}
	step()
	all[0].kill()
	all[0] = w.watcher(order{URL: w.server.URL, Mode: source.OnDemand, To: 100})
	step()
	w.server.MustRefetch()
	step()

	head, sleeper := generations()[0].PhysicalID, all[3]
	sleeper.freeze()
	for slices.ContainsFunc(generations()[0].Claims, func(c cache.ClaimInfo) bool {
		return c.PID == sleeper.PID() && time.Now().Before(c.Expiry)
	}) {
		w.round()
		converge(all[:3]...)
	}
	sleeper.thaw()
	for back := false; !back; back = sleeper.ask(order{Do: "status"}).PhysicalID == head {
		sleeper.ask(order{Do: "fresh"})
		w.round()
		converge(all...)
	}
	step()
	if g := generations()[0]; g.PhysicalID != head || g.Rows != demanded {
		t.Fatalf("the head is %s with %d rows, want %s with %d", g.PhysicalID, g.Rows, head, demanded)
	}
}
