package feed

import (
	"cmp"
	"context"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// maxIdleSubsets bounds the subsets that nobody demands, however small they are. There may
// be as many as are demanded, so that an eviction always frees a fair share of what it reads.
const maxIdleSubsets = 1000

// maxIdleHeld is that bound for a source with holders, whose server follows each subset.
const maxIdleHeld = 100

// tidy keeps the stored subsets in order, and reports whether it changed any.
func (l *lane) tidy(ctx context.Context, at look) (bool, error) {
	term := l.binding.Term(at.State)
	if l.Info.Refetch && at.Asked > max(at.Served, l.invalidated) {
		var ids []int64
		for subset := range at.catalog.Since(0) {
			ids = append(ids, subset.ID)
		}
		if err := term.Write(ctx, func(g store.Writer) error { return demand.Invalidate(g.Admission(), ids) }); err != nil {
			return false, err
		}
		l.invalidated = at.Asked
		return true, nil
	}

	agenda := l.review(at)
	evicted, err := l.victims(ctx, at, agenda)
	if err != nil || len(agenda.abandoned)+len(evicted) == 0 {
		return false, err
	}
	var gone []int64
	for _, usage := range append(usageOf(at, agenda.abandoned), evicted...) {
		gone = append(gone, usage.ID)
		delete(l.loadBackoff, usage.ID)
	}
	if len(evicted) > 0 {
		l.roll = roll{}
	}
	if err := term.Write(ctx, func(g store.Writer) error { return demand.Forget(g, gone) }); err != nil || len(evicted) == 0 {
		return true, err
	}
	if l.bytes = -1; l.Info.Holders {
		l.releasing = true
		return true, nil
	}
	return true, l.sweep(ctx)
}

// usageOf returns the usage of those subsets that no mutation awaits, least recently used first.
func usageOf(at look, keys map[demand.Key]bool) (all []demand.Usage) {
	for key := range keys {
		if s, _ := at.catalog.Find(key); !at.demands(s) {
			all = append(all, s.Usage)
		}
	}
	slices.SortFunc(all, func(a, b demand.Usage) int { return cmp.Or(a.UsedAt.Compare(b.UsedAt.Time), cmp.Compare(a.ID, b.ID)) })
	return all
}

// victims picks the idle subsets to evict, oldest first. It makes some room beyond the
// bound, because each eviction reads every stored row.
func (l *lane) victims(ctx context.Context, at look, a *agenda) (evicted []demand.Usage, err error) {
	if len(a.idle) == 0 || l.releasing {
		return nil, nil
	}
	if l.bytes < 0 || l.bytes > l.SubsetBytes {
		err := l.binding.Term(at.State).Read(ctx, func(g store.Writer) (err error) {
			l.bytes, err = g.Bytes()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	bytes, count, most := l.bytes, len(a.idle), max(maxIdleSubsets, len(a.tasks)-len(a.idle))
	if l.Info.Holders {
		most = maxIdleHeld
	}
	if bytes <= l.SubsetBytes && count <= most {
		return nil, nil
	}
	for _, usage := range usageOf(at, a.idle) {
		if bytes <= l.SubsetBytes-l.SubsetBytes/10 && count <= most-most/4 {
			break
		}
		evicted, bytes, count = append(evicted, usage), bytes-usage.Bytes, count-1
	}
	return evicted, nil
}

// sweep deletes the rows that no subset holds, in short steps. No query reads those,
// so one that is left behind by a crash does no harm until the next sweep.
func (l *lane) sweep(ctx context.Context) error {
	at, err := l.look(ctx)
	if err != nil {
		return err
	}
	term := l.binding.Term(at.State)
	defer l.binding.Store.Untidy()
	for after := int64(0); ; {
		var page []store.Stored
		err := term.Read(ctx, func(g store.Writer) (err error) {
			page, err = g.Page(after)
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		var batch change.Batch
		for _, stored := range page {
			if !held(at.catalog, stored) {
				_ = batch.Add(change.Deletion(stored.Table, stored.Key)) // each key comes once
			}
			after = stored.ID
		}
		if len(batch.Changes()) == 0 {
			continue
		}
		err = term.Write(ctx, func(g store.Writer) error {
			_, err := g.Commit(&batch, store.Update{})
			return err
		})
		if err != nil {
			return err
		}
	}
}

func held(c *demand.Catalog, stored store.Stored) bool {
	for range c.Holding(stored.Table, &match.Row{Key: stored.Key, Value: stored.Value}) {
		return true
	}
	return false
}
