package cache_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// Past some bounds the outbox keeps only a summary of what a mutator has read.
func TestAMutatorIsRebasedHoweverItsReadsAreSummarized(t *testing.T) {
	t.Parallel()
	var long []any
	for i := range 1000 {
		long = append(long, 1000+i)
	}
	for name, c := range map[string]struct {
		gets, patches int
		query         query.Query
	}{
		"many reads":        {gets: 1001, query: query.Gte("n", 1000)},
		"a long query":      {query: query.In("n", long...)},
		"many values":       {query: query.In("n", long[480:501]...)},
		"over many patches": {patches: 40, query: query.Gte("n", 1000).Where(query.Eq("note", 40))},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			r.push.Shut()
			a := r.synced(r.pusher(5))
			for i := range c.patches {
				a.mutate(mutate.Update("", "a", map[string]int{"note": i + 1}))
			}
			a.mutate(mutate.Define("count", func(ctx context.Context, tx mutate.Tx, _ int) error {
				for i := range c.gets {
					if err := tx.Get(ctx, "", fmt.Sprint("absent ", i), new(bin)); !errors.Is(err, mutate.ErrNotFound) {
						return err
					}
				}
				var found []bin
				if err := tx.Find(ctx, c.query, &found); err != nil {
					return err
				}
				return tx.Put(ctx, "", "count", bin{"count", len(found)})
			}).With(0))
			a.has("count", 0)
			for _, step := range []struct{ n, count int }{{1500, 1}, {7, 0}} {
				r.set(bin{"a", step.n})
				a.fresh()
				a.has("count", step.count)
			}
		})
	}
}

func TestAMutatorIsRebasedWhenARowThatItHasPatchedEntersItsQuery(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(mutate.Define("count", func(ctx context.Context, tx mutate.Tx, _ int) error {
		var found []bin
		noted := query.Eq("note", 1).Where(query.Gt("n", 5)) // the stored row never passes this
		if err := errors.Join(tx.Patch(ctx, "", "a", map[string]int{"note": 1}), tx.Find(ctx, noted, &found)); err != nil {
			return err
		}
		return tx.Put(ctx, "", "count", bin{"count", len(found)})
	}).With(0))
	a.has("count", 0)
	r.set(bin{"a", 7})
	a.fresh()
	a.has("count", 1)
}

func TestAMutatorThatFailsOnRowsOfTwoCommitsRunsAgain(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 1})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(mutate.Define("balance", func(ctx context.Context, tx mutate.Tx, _ int) error {
		var left, right bin
		err := tx.Get(ctx, "", "a", &left)
		if left.N < 3 {
			r.set(bin{"a", left.N + 1}, bin{"b", left.N + 1})
			err = errors.Join(err, a.run.WaitFresh(r.Ctx))
		}
		if err := errors.Join(err, tx.Get(ctx, "", "b", &right)); err != nil {
			return err
		}
		if left.N != right.N {
			return fmt.Errorf("%v and %v do not balance", left, right)
		}
		return tx.Put(ctx, "", "sum", bin{"sum", left.N + right.N})
	}).With(0))
	a.shows("a=3 b=3 sum=6")
}

func TestARebaseRunsNoMutationOfAnotherSchemaVersion(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	addHundreds := mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
		var row bin
		if err := tx.Get(ctx, "", args.ID, &row); err != nil {
			return err
		}
		return tx.Patch(ctx, "", args.ID, map[string]int{"n": row.N + 100*args.N})
	})
	r.push.Shut()
	older, newer := r.synced(r.pusher(5), cache.SchemaVersion(1)), r.synced(r.pusher(5), cache.SchemaVersion(2))
	newer.mutate(addHundreds.With(bin{"a", 1}))
	older.mutate(addToBin.With(bin{"b", 1}))
	older.quit()
	r.set(bin{"a", 10}, bin{"b", 10})
	newer.fresh()
	newer.shows("a=110 b=1")
}
