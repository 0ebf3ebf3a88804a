package cache_test

import (
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// BenchmarkStatus measures a scrape of a million rows.
func BenchmarkStatus(b *testing.B) {
	ctx := b.Context()
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	db := sure(cache.Open(ctx, enginetest.Path(b)))(b)
	defer db.Close()
	c := sure(db.Claim(ctx, "todos", "test", steady()...))(b)
	reset := sure(sure(c.Lead(ctx))(b).Reset(ctx))(b)
	changes := make([]source.Change, 10_000)
	for batch := range 100 {
		for i := range changes {
			changes[i] = enginetest.Put(fmt.Sprintf("%02d%04d", batch, i), `{"title":"a row of a middling size","done":false}`)
		}
		must(reset.Stage(ctx, changes...))
	}
	must(reset.Commit(ctx, cache.Commit{}))
	run, term := sure(db.Follow(ctx, "todos"))(b), sure(c.Lead(ctx))(b)
	sure(run.Status(ctx))(b)

	b.Run("unchanged", func(b *testing.B) {
		for b.Loop() {
			sure(run.Status(ctx))(b)
		}
	})
	b.Run("changed", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			b.StopTimer()
			must(term.Commit(ctx, cache.Commit{Changes: keyed(fmt.Sprint("new", i))}))
			b.StartTimer()
			sure(run.Status(ctx))(b)
		}
	})
}
