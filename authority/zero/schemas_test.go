package zero_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

func TestOnlySoManyIdleSchemasAreKept(t *testing.T) {
	const history, kept = 24 * time.Hour, 64
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{History: history})
		r.note("a", "ann")
		withSchema := func(group string, n int) tab {
			r.clock.Jump(time.Second)
			tab := r.tab("ann", group, "c")
			tab.Schema.Tables[fmt.Sprint("extra", n)] = zerowire.Table{PrimaryKey: []string{"id"}}
			return tab
		}
		resumes := func(tab tab) {
			t.Helper()
			tab.connect(put("n", notes())).has("n", "notes/a notes/b")
			tab.Close()
		}
		connected := withSchema("connected", -1).connect(put("n", notes()))
		var away []tab
		for n := range kept + 2 {
			away = append(away, withSchema(fmt.Sprint("g", n), n).connect(put("n", notes())))
			away[n].Close()
		}
		r.ok(r.server.Prune(r.ctx, history))
		away[0].connect(put("n", notes())).Close() // none is idle yet

		r.awaitSockets(1) // one that is still open would renew its schema at the next commit
		r.clock.Jump(2 * history)
		r.note("b", "ann")
		connected.gets("n", "notes/a notes/b")
		connected.Close()
		r.ok(r.server.Prune(r.ctx, history))
		resumes(connected)
		resumes(away[2])

		// The client keeps its store and its mutations after this kind of error.
		r.contains(away[0].isRefused(zerowire.ServerOverloaded), "schema")
		withSchema("g0", 1).isRefused(zerowire.InvalidConnectionRequest)
		away[1].isRefused(zerowire.ServerOverloaded)
		resumes(withSchema("new", 0))
		resumes(away[0])
		resumes(withSchema("g1", 1))
	})
}
