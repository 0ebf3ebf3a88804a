package processes

import (
	"cmp"
	"errors"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

var killCount = flag.Int("kills", 0, "SIGKILLs in TestKilledSyncReopensWhole, if not the usual few")

// What a killed sync has left in the file.
const (
	leftNothing = "no rows"
	leftOld     = "the old rows"
	leftStaged  = "a load half staged"
	leftNew     = "the new rows"
)

func TestKilledSyncReopensWhole(t *testing.T) {
	t.Parallel()
	const rows, killsPerFile = 200, 20
	w := newWorld(t, rows, rows)
	kills, left := cmp.Or(*killCount, rounds()), map[string]int{}
	reached := func() bool { return racetest.Short() || left[leftOld] > 0 && left[leftStaged] > 0 && left[leftNew] > 0 }
	// A kill comes at a random time within span, which follows how long a sync takes here.
	span, stored, n := 50*time.Millisecond, -1, 0
	for ; n < kills || !reached(); n++ {
		if n > kills+1000 {
			t.Fatalf("the kills do not reach every stage of a sync: %v", left)
		}
		if n%killsPerFile == 0 {
			w.path, stored = enginetest.Path(t), -1
		}
		if w.round(); n%3 == 2 {
			w.server.MustRefetch()
		}
		known := max(stored, w.killSync(rand.N(span), rows))
		var staged bool
		// A read-only check leaves the WAL as it is, for the next sync to recover.
		if stored, staged = w.reopen(rows, known >= 0 && n%2 == 0); stored < known {
			t.Fatalf("kill %d: round %d is stored, after round %d was read", n, stored, known)
		}
		switch span += span / 5; {
		case stored == w.last:
			left[leftNew]++
			span /= 2
		case staged:
			left[leftStaged]++
		case stored >= 0:
			left[leftOld]++
		default:
			left[leftNothing]++
		}
	}
	converge(w.watcher(order{URL: w.server.URL, To: rows}))
	t.Logf("%d kills left %v", n, left)
}

// killSync kills a process some time after telling it to open the file and sync. It returns
// the last round that the process had shown, or -1.
func (w *world) killSync(after time.Duration, rows int) (shown int) {
	p := w.spawn()
	p.ask(order{Do: "nothing"})
	for _, do := range []string{"open", "watch", "next", "next"} {
		p.send(order{Do: do, URL: w.server.URL, To: rows})
	}
	time.Sleep(after) // any moment will do
	for _, a := range p.kill() {
		if a.Rows != nil {
			p.shown = w.whole(a.Rows, rows)
		}
	}
	w.awaitConnections(0)
	return p.shown
}

// reopen checks the file. It returns the round that is stored whole, or -1 if none is ready.
func (w *world) reopen(rows int, readOnly bool) (stored int, staged bool) {
	ctx := enginetest.Context(w)
	var options []cache.OpenOption
	if readOnly {
		options = append(options, cache.ReadOnly())
	}
	db, err := cache.Open(ctx, w.path, options...)
	w.ok(err)
	defer func() { w.ok(db.Close()) }()
	w.ok(db.Check(ctx))
	info, err := db.Inspect(ctx)
	w.ok(err)
	staged = len(info.Generations) > 0 && info.Generations[0].Staged > 0
	found, err := cache.View[item](db.Peek("items")).Find(ctx, query.All())
	if errors.Is(err, cache.ErrNotReady) {
		return -1, staged
	}
	w.ok(err)
	return w.whole(found, rows), staged
}
