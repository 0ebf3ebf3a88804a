package cache_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Each case passes one bound on what is followed row by row, and stays within the others.
func TestALiveQueryMissesNoRowOfAChangeTooLargeToFollow(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]struct{ commits, rowsEach, keyBytes int }{
		"too many commits":            {260, 1, 5},
		"too many keys in one commit": {1, 300, 250},
		"too many keys in all":        {3, 5500, 5},
	} {
		t.Run(name, func(t *testing.T) {
			if racetest.Short() && size.rowsEach > 1000 {
				t.Skip("its size is its point")
			}
			r := newRig(t)
			c := r.load(r.claim(), bin{"old", 0}.put())
			loop := pullLoop(t, cache.View[bin](sure(r.DB.Follow(r.Ctx, "todos"))(t)).Watch(r.Ctx, query.Gte("n", 0)))
			loop.next()

			// Only the first row and the last concern the query.
			rows := make([]source.Change, size.commits*size.rowsEach)
			for i := range rows {
				rows[i] = enginetest.Put(fmt.Sprintf("%0*d", size.keyBytes, i), `{}`)
			}
			rows[0].Value, rows[len(rows)-1].Value = bin{"first", 1}.put().Value, bin{"last", 2}.put().Value
			for changes := range slices.Chunk(rows, size.rowsEach) {
				r.commit(c, changes...)
			}
			r.Same("the next result", binsText(loop.next()), "first=1 last=2 old=0")
		})
	}
}

// The reading of the commit's rows stops after any two of the three, so each has a query of its own.
func TestACommitTooHeavyToReadWakesEveryLiveQuery(t *testing.T) {
	if racetest.Short() {
		t.Skip("its size is its point")
	}
	t.Parallel()
	r := newRig(t)
	c := r.load(r.claim(cache.Index("n")), bin{"old", -1}.put())
	view := cache.View[bin](sure(r.DB.Follow(r.Ctx, "todos"))(t))
	pad := strings.Repeat("x", 8<<20)
	var loops []liveLoop[[]bin]
	var changes []source.Change
	for n := range 3 {
		loops = append(loops, pullLoop(t, view.Watch(r.Ctx, query.Eq("n", n))))
		loops[n].next()
		changes = append(changes, enginetest.Put(fmt.Sprint(n), fmt.Sprintf(`{"id":"heavy","n":%d,"pad":"%s"}`, n, pad)))
	}
	r.commit(c, changes...)
	for n, loop := range loops {
		r.Same("the next result", binsText(loop.next()), bin{"heavy", n})
	}
}
