package feed

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// An answer collects the rows of one load.
type answer struct {
	filter *subsetFilter
	load   demand.Load
	prefix prefix
	window []candidate // of a subset with a limit: its first rows so far, after the prefix
	seed   maphash.Seed
	resent map[uint64]struct{} // hashes of the keys that came although they lie within the prefix
}

type candidate struct {
	change   change.Checked
	position query.Position
}

// load has the source load a subset. Without a stream to say which rows have left,
// those are deleted here. It returns the other subsets that held any of them: such a
// row may only have changed, so these must be loaded in the same commit.
func (s *subsetFilter) load(ctx context.Context, loader source.Loader, subset demand.Subset, req source.LoadRequest) (source.Result, []demand.Subset, error) {
	prefix, err := s.prefixOf(ctx, subset)
	if err != nil {
		return source.Result{}, nil, err
	}
	subset.Bytes, req.Rest = prefix.bytes, prefix.rest(subset.Query)
	a := &answer{
		filter: s, load: demand.Load{Subset: subset}, prefix: prefix,
		seed: maphash.MakeSeed(), resent: map[uint64]struct{}{},
	}
	resets := s.w.resets
	s.w.divert = a.add
	traced, end := s.w.term.Binding.Trace(ctx, "load", false)
	result, err := loader.Load(traced, req, s.w)
	end(err)
	s.w.divert = s.add
	if err != nil || s.w.resets != resets {
		return result, nil, err
	}
	if err := a.closeWindow(ctx); err != nil {
		return result, nil, err
	}
	if req.Phase == source.Buffering {
		a.load.Token = result.Token
	}
	s.current()[subset.Key] = a.load
	s.list.add(subset)
	if s.upkeep != byLoads {
		return result, nil, nil
	}
	contested, err := a.deleteAbsent(ctx)
	return result, contested, err
}

func (a *answer) add(ctx context.Context, c change.Checked) error {
	row, q := rowOf(c), a.load.Subset.Query
	if a.filter.upkeep == byHolders || c.Op != source.Put || !a.load.Subset.Selects(c.Table, row) {
		return a.filter.add(ctx, c)
	}
	if q.Take == nil {
		return a.keep(ctx, c)
	}
	position := row.Position(q.Order)
	if a.prefix.has(position) {
		a.resent[maphash.String(a.seed, c.Key)] = struct{}{}
		return a.filter.add(ctx, c)
	}
	a.window = append(a.window, candidate{c, position})
	if len(a.window)/2 <= *q.Take {
		return nil
	}
	return a.trimWindow(ctx)
}

func (a *answer) keep(ctx context.Context, c change.Checked) error {
	a.load.Subset.Bytes += int64(len(c.Key) + len(c.Value))
	return a.filter.pass(ctx, c)
}

// room returns how many rows the window takes after its prefix. A source that has loaded the whole
// window may have found more rows within the prefix than are stored, and then has fewer after it.
func (a *answer) room() int {
	return max(0, *a.load.Subset.Query.Take-max(a.prefix.rows, len(a.resent)))
}

// trimWindow passes on the rows past the limit, which may be news to another subset.
func (a *answer) trimWindow(ctx context.Context) error {
	q := a.load.Subset.Query
	slices.SortStableFunc(a.window, func(x, y candidate) int { return match.Compare(q.Order, x.position, y.position) })
	a.window = slices.CompactFunc(a.window, func(x, y candidate) bool { return x.change.Key == y.change.Key })
	end := min(len(a.window), a.room())
	for _, surplus := range a.window[end:] {
		if err := a.filter.add(ctx, surplus.change); err != nil {
			return err
		}
	}
	a.window = a.window[:end]
	return nil
}

func (a *answer) closeWindow(ctx context.Context) error {
	q := a.load.Subset.Query
	if q.Take == nil {
		return nil
	}
	if err := a.trimWindow(ctx); err != nil {
		return err
	}
	for _, c := range a.window {
		if err := a.keep(ctx, c.change); err != nil {
			return err
		}
	}
	var boundary *query.Position
	switch n := len(a.window); {
	case n < a.room(): // the subset has no more rows
	case n == 0:
		boundary = a.prefix.last
	default:
		boundary = &a.window[n-1].position
	}
	// The stream has kept everything up to the old boundary right, so that never recedes.
	old := a.load.Subset.Boundary
	wider := old == nil || boundary != nil && match.Compare(q.Order, *old, *boundary) > 0
	if a.filter.upkeep == byLoads || !a.load.Subset.Settled || a.filter.w.replaces() || !wider {
		a.load.Subset.Boundary = boundary
	}
	return nil
}

func (a *answer) deleteAbsent(ctx context.Context) (contested []demand.Subset, err error) {
	region := a.load.Subset.Query
	region.Take = nil
	var absent []string
	err = a.filter.w.stored(ctx, func(rows store.Rows) error {
		return rows.Select(region, func(key string, value []byte) error {
			if a.filter.written[a.filter.hash(region.Table, key)] {
				return nil
			}
			row := &match.Row{Key: key, Value: value}
			if !a.load.Subset.Reaches(row) && a.filter.held(region.Table, row) {
				return nil
			}
			absent = append(absent, key)
			for _, holder := range a.filter.holders(region.Table, row) {
				if !slices.ContainsFunc(contested, func(s demand.Subset) bool { return s.ID == holder.ID }) {
					contested = append(contested, holder)
				}
			}
			return nil
		})
	})
	for _, key := range absent {
		if err == nil {
			err = a.filter.pass(ctx, change.Deletion(region.Table, key))
		}
	}
	return contested, err
}
