package cache_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Each step changes one row, so that no other row wakes a query which should have woken for that one.
func TestLiveQueriesFollowARowBeforeDuringAndAfterItsMutation(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 20}, bin{"c", 30})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	large := query.Gte("n", 10)
	type screen struct {
		view cache.Collection[bin]
		q    query.Query
		live *binWatch
	}
	screens := map[string]screen{}
	for viewName, view := range map[string]cache.Collection[bin]{"shown": a.view, "confirmed": a.view.Confirmed()} {
		for name, q := range map[string]query.Query{"rows": large, "greatest": large.OrderByDesc("n").Limit(1), "sum": large.Sum("n", "n")} {
			screens[viewName+" "+name] = screen{view, q, a.watch(view, q)}
		}
	}
	check := func(after any) {
		t.Helper()
		r.Idle()
		for name, s := range screens {
			results := s.live.all()
			if got, want := results[len(results)-1], a.find(s.view, s.q); got != want {
				t.Fatalf("law LiveResult violated: after %v, the live query of the %s has %q, and a read %q", after, name, got, want)
			}
		}
	}
	serverSets := func(bins ...bin) {
		t.Helper()
		for _, b := range bins {
			r.set(b)
			a.fresh()
			check(b)
		}
	}

	var last int64
	for i, call := range []mutate.Call{setBin("a", 2), setBin("b", 25), mutate.Delete("", "c")} {
		last = a.mutate(call)
		check(fmt.Sprint("mutation ", i))
	}
	serverSets(bin{"a", 50}, bin{"b", 3}, bin{"c", 4}, bin{"c", 60}, bin{"b", 70})
	r.push.Open(nil)
	a.confirmed(last)
	check("the confirmation")
	serverSets(bin{"a", 11}, bin{"b", 12}, bin{"c", 13}, bin{"a", 5}, bin{"b", 22}, bin{"c", 33})
}

// The change log uses its places again, and what an earlier commit left in one must not count.
func TestALiveTotalOutlastsTheChangeLog(t *testing.T) {
	t.Parallel()
	const commits = 300
	heavy := func(n int) source.Change { // too large for the log to keep its old value
		return enginetest.Put("heavy", fmt.Sprintf(`{"n":%d,"pad":%q}`, n, strings.Repeat("x", 300<<10)))
	}
	r := newRig(t)
	c := r.load(r.claim(), heavy(0), bin{"light", 0}.put())
	sum := pullLoop(t, cache.View[bin](sure(r.DB.Follow(r.Ctx, "todos"))(t)).Watch(r.Ctx, query.All().Sum("n", "n")))
	sum.next()
	for n, weight := 1, 0; n <= commits; n++ {
		changes := []source.Change{bin{"light", n}.put()}
		if n%70 == 0 {
			weight = 1000 * n
			changes = append(changes, heavy(weight))
		}
		r.commit(c, changes...)
		if got := sum.next()[0].N; got != n+weight {
			t.Fatalf("law LiveResult violated: after commit %d the sum is %d, want %d", n, got, n+weight)
		}
	}
}
