package processes

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source"
)

func rounds() int { return racetest.Size(50, 3) }

func TestEightProcessesOpenANewFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, 1)
	var all []*process
	for range 8 {
		all = append(all, w.spawn())
	}
	for range rounds() {
		path, heads := enginetest.Path(t), map[string]bool{}
		for _, do := range []string{"open", "status", "close"} {
			for _, p := range all {
				p.send(order{Do: do, Path: path, URL: w.server.URL})
			}
			for _, p := range all {
				if a := p.receive(); do == "status" {
					heads[a.PhysicalID] = true
				}
			}
		}
		if w.ok(enginetest.Check(path)); len(heads) != 1 {
			t.Fatalf("they made %d generations", len(heads))
		}
	}
}

func TestFollowersAreServedAndTakeOver(t *testing.T) {
	t.Parallel()
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		w := newWorld(t, 30, 30)
		var all []*process
		for i := range 3 {
			all = append(all, w.watcher(order{URL: w.server.URL, Mode: mode, From: 10 * i, To: 10*i + 10}))
		}
		converge(all...)
		all[2].ask(order{Do: "transaction", Transaction: w.round()})
		converge(all...)
		w.awaitConnections(1)
		for i, p := range all {
			if leads := p.ask(order{Do: "status"}).Leader; leads != (i == 0) {
				t.Fatalf("%s: process %d leads: %v", mode, i, leads)
			}
		}
		before := w.server.Stats()
		all[0].kill()
		w.round()
		converge(all[1:]...) // within the lease of an hour
		w.awaitConnections(1)
		if after := w.server.Stats(); after.Snapshots != before.Snapshots || after.Subsets != before.Subsets {
			t.Fatalf("%s: the new leader did not resume: %+v, then %+v", mode, before, after)
		}
	}
}

func TestProcessesConvergeWithNoBell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 9, 9)
	w.ok(os.MkdirAll(filepath.Join(w.path+"-locks", "bell"), 0o700)) // which nobody can ring
	var all []*process
	for i := range 3 {
		all = append(all, w.watcher(order{URL: w.server.URL, Mode: source.OnDemand, From: 3 * i, To: 3*i + 3}))
	}
	converge(all...)
	w.round()
	converge(all...)
}

func TestVersionsAndScopesSideBySide(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 5, 5)
	all := []*process{w.watcher(order{To: 5})} // with no source, before there is a head
	for _, o := range []order{{Version: 1}, {Version: 2}, {Version: 2, Scope: "other"}} {
		o.URL, o.To = w.server.URL, 5
		all = append(all, w.watcher(o))
		converge(all...)
	}
	w.awaitConnections(3)
	all[1].kill() // so the run with no source goes on only if it has left version 1
	w.round()
	converge(all[0], all[2], all[3])
	if n := w.server.Stats().Snapshots; n != 3 {
		t.Fatalf("%d snapshots were taken, want one each", n)
	}
}
