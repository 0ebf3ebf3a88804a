package feed

import (
	"context"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/demand"
	"github.com/claimcache/claimcache/internal/match"
)

// maxIdleSubsets bounds the subsets that nobody demands, however small they are: each
// change and each read is tested against all of them.
const maxIdleSubsets = 1000

// maxIdleHeld is that bound for a source with holders, whose server follows each subset.
const maxIdleHeld = 100

// tidy keeps the stored subsets in order, and reports whether it changed any.
func (l *lane) tidy(ctx context.Context, at look) (bool, error) {
	term := l.binding.Term(at.State)
	if l.Info.Refetch && at.Asked > max(at.Served, l.invalidated) {
		ids := make([]int64, len(at.subsets))
		for i, subset := range at.subsets {
			ids[i] = subset.ID
		}
		if err := term.Write(ctx, func(g generation.Writer) error { return demand.Invalidate(g.Admission(), ids) }); err != nil {
			return false, err
		}
		l.invalidated = at.Asked
		return true, nil
	}

	var abandoned []int64
	var idle []demand.Usage
	for i, usage := range at.usage {
		switch {
		case usage.Demands > 0:
		case at.subsets[i].Settled:
			idle = append(idle, usage)
		default:
			abandoned = append(abandoned, usage.ID)
		}
	}
	evicted, err := l.victims(ctx, at, idle)
	if err != nil || len(abandoned)+len(evicted) == 0 {
		return false, err
	}
	gone := slices.Concat(abandoned, evicted)
	maps.DeleteFunc(l.loadBackoff, func(id int64, _ backoff) bool { return slices.Contains(gone, id) })
	if err := term.Write(ctx, func(g generation.Writer) error { return demand.Forget(g, gone) }); err != nil || len(evicted) == 0 {
		return true, err
	}
	if l.bytes = -1; l.Info.Holders {
		l.releasing = true
		return true, nil
	}
	return true, l.sweep(ctx)
}

// victims picks the idle subsets to evict, oldest first. It makes some room beyond the
// bound, because each eviction reads every stored row.
func (l *lane) victims(ctx context.Context, at look, idle []demand.Usage) (ids []int64, err error) {
	if len(idle) == 0 || l.releasing {
		return nil, nil
	}
	if l.bytes < 0 || l.bytes > l.SubsetBytes {
		err := l.binding.Term(at.State).Read(ctx, func(g generation.Writer) (err error) {
			l.bytes, err = g.Bytes()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	bytes, count, most := l.bytes, len(idle), maxIdleSubsets
	if l.Info.Holders {
		most = maxIdleHeld
	}
	if bytes <= l.SubsetBytes && count <= most {
		return nil, nil
	}
	slices.SortStableFunc(idle, func(a, b demand.Usage) int { return a.UsedAt.Compare(b.UsedAt.Time) })
	for _, usage := range idle {
		if bytes <= l.SubsetBytes-l.SubsetBytes/10 && count <= most-most/10 {
			break
		}
		ids, bytes, count = append(ids, usage.ID), bytes-usage.Bytes, count-1
	}
	return ids, nil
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
		var page []generation.Stored
		err := term.Read(ctx, func(g generation.Writer) (err error) {
			page, err = g.Page(after)
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		var batch generation.Batch
		for _, stored := range page {
			row := &match.Row{Key: stored.Key, Value: stored.Value}
			if !slices.ContainsFunc(at.subsets, func(s demand.Subset) bool { return s.Settled && s.Holds(stored.Table, row) }) {
				_ = batch.Add(deletion(stored.Table, stored.Key)) // each key comes once
			}
			after = stored.ID
		}
		if len(batch.Changes()) == 0 {
			continue
		}
		err = term.Write(ctx, func(g generation.Writer) error {
			_, err := g.Commit(&batch, generation.Update{})
			return err
		})
		if err != nil {
			return err
		}
	}
}
