package feed

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var errNotWhole = source.Permanent(errors.New("a source of subsets must write only puts of whole rows and deletes"))

// A sieve lets into a writer only the rows that a subset holds.
type sieve struct {
	w       *writer
	stored  *demand.Catalog            // when the step began
	loads   map[demand.Key]demand.Load // what the step has loaded since the source last started over
	resets  int
	follows bool // a stream keeps stored subsets up to date
	open    bool // the source's own holders decide, so every row passes
}

func newSieve(w *writer, stored *demand.Catalog, follows, open bool) *sieve {
	s := &sieve{w: w, stored: stored, loads: map[demand.Key]demand.Load{}, follows: follows, open: open}
	w.partial, w.divert = true, s.add
	return s
}

// current returns the loads that the last reset has not undone.
func (s *sieve) current() map[demand.Key]demand.Load {
	if s.resets != s.w.resets {
		s.resets = s.w.resets
		clear(s.loads)
	}
	return s.loads
}

func (s *sieve) loaded(key demand.Key) bool {
	_, loaded := s.current()[key]
	return loaded
}

// A roll lists the settled subsets from one step to the next, so that no pull copies them all.
// It only grows, since a source may keep the list that it was given.
type roll struct {
	queries []query.Query
	listed  map[demand.Key]bool // nil until it is first needed
}

func (r *roll) add(s demand.Subset) {
	if !r.listed[s.Key] {
		r.listed[s.Key], r.queries = true, append(r.queries, s.Query)
	}
}

// queries returns the subsets that will be stored if the step commits now.
func (s *sieve) queries(r *roll) []query.Query {
	if r.listed == nil || s.w.whole {
		*r = roll{listed: map[demand.Key]bool{}}
		for _, subset := range s.stored.Subsets {
			if subset.Settled && !s.w.whole || s.loaded(subset.Key) {
				r.add(subset)
			}
		}
	}
	for _, load := range s.current() {
		r.add(load.Subset)
	}
	return slices.Clip(r.queries)
}

// holders returns the stored subsets that hold a row and have not been loaded again.
func (s *sieve) holders(table string, row *match.Row) (holders []demand.Subset) {
	if s.w.whole {
		return nil
	}
	for subset := range s.stored.Holding(table, row) {
		if !s.loaded(subset.Key) {
			holders = append(holders, subset)
		}
	}
	return holders
}

// held reports whether any subset will hold a row if the step commits now.
func (s *sieve) held(table string, row *match.Row) bool {
	for subset := range s.stored.Selecting(table, row) {
		load, loaded := s.current()[subset.Key]
		if loaded && load.Reaches(row) || !loaded && !s.w.whole && subset.Settled && subset.Reaches(row) {
			return true
		}
	}
	return false
}

// add stores a put if some subset holds its row. If none does, the row has left them all.
func (s *sieve) add(ctx context.Context, c change.Checked) error {
	switch {
	case c.Op == source.Patch:
		return errNotWhole
	case c.Op == source.Put && !s.open && !s.held(c.Table, rowOf(c)):
		c = change.Deletion(c.Table, c.Key)
	}
	return s.w.add(ctx, c)
}

func rowOf(c change.Checked) *match.Row { return &match.Row{Key: c.Key, Value: c.Value} }

// An answer collects the rows of one load.
type answer struct {
	*sieve
	load   demand.Load
	window []candidate // of a subset with a limit: its first rows so far
	seed   maphash.Seed
	seen   map[uint64]struct{} // hashes of keys, for a source with no stream
}

type candidate struct {
	change   change.Checked
	position query.Position
}

// load has the source load a subset. Without a stream to say which rows have left,
// those are deleted here. It returns the other subsets that held any of them: such a
// row may only have changed, so these must be loaded in the same commit.
func (s *sieve) load(ctx context.Context, loader source.Loader, subset demand.Subset, req source.LoadRequest) (source.Result, []demand.Subset, error) {
	subset.Bytes = 0
	a := &answer{sieve: s, load: demand.Load{Subset: subset}, seed: maphash.MakeSeed(), seen: map[uint64]struct{}{}}
	resets := s.w.resets
	s.w.divert, req.Subset = a.add, subset.Query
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
	if s.follows {
		return result, nil, nil
	}
	contested, err := a.deleteAbsent(ctx)
	return result, contested, err
}

func (a *answer) add(ctx context.Context, c change.Checked) error {
	row, q := rowOf(c), a.load.Query
	if a.open || c.Op != source.Put || !a.load.Selects(c.Table, row) {
		return a.sieve.add(ctx, c)
	}
	if q.Take == nil {
		return a.keep(ctx, c)
	}
	a.window = append(a.window, candidate{c, row.Position(q.Order)})
	if len(a.window)/2 <= *q.Take {
		return nil
	}
	return a.trimWindow(ctx)
}

func (a *answer) keep(ctx context.Context, c change.Checked) error {
	if !a.follows {
		a.seen[maphash.String(a.seed, c.Key)] = struct{}{}
	}
	a.load.Bytes += int64(len(c.Key) + len(c.Value))
	return a.w.add(ctx, c)
}

// trimWindow passes on the rows past the limit, which may be news to another subset.
func (a *answer) trimWindow(ctx context.Context) error {
	q := a.load.Query
	slices.SortStableFunc(a.window, func(x, y candidate) int { return match.Compare(q.Order, x.position, y.position) })
	a.window = slices.CompactFunc(a.window, func(x, y candidate) bool { return x.change.Key == y.change.Key })
	end := min(len(a.window), *q.Take)
	for _, surplus := range a.window[end:] {
		if err := a.sieve.add(ctx, surplus.change); err != nil {
			return err
		}
	}
	a.window = a.window[:end]
	return nil
}

func (a *answer) closeWindow(ctx context.Context) error {
	q := a.load.Query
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
	if n := len(a.window); n == *q.Take && n > 0 {
		boundary = &a.window[n-1].position
	}
	// The stream has kept everything up to the old boundary right, so that never recedes.
	old := a.load.Boundary
	wider := old == nil || boundary != nil && match.Compare(q.Order, *old, *boundary) > 0
	if !a.follows || !a.load.Settled || a.w.whole || !wider {
		a.load.Boundary = boundary
	}
	return nil
}

func (a *answer) deleteAbsent(ctx context.Context) (contested []demand.Subset, err error) {
	region := a.load.Query
	region.Take = nil
	var absent []string
	err = a.w.stored(ctx, func(rows store.Rows) error {
		return rows.Select(region, func(key string, value []byte) error {
			_, seen := a.seen[maphash.String(a.seed, key)]
			if _, rewritten := a.w.batch.Find(region.Table, key); seen || rewritten {
				return nil
			}
			row := &match.Row{Key: key, Value: value}
			if !a.load.Reaches(row) && a.held(region.Table, row) {
				return nil
			}
			absent = append(absent, key)
			for _, holder := range a.holders(region.Table, row) {
				if !slices.ContainsFunc(contested, func(s demand.Subset) bool { return s.ID == holder.ID }) {
					contested = append(contested, holder)
				}
			}
			return nil
		})
	})
	for _, key := range absent {
		if err == nil {
			err = a.w.add(ctx, change.Deletion(region.Table, key))
		}
	}
	return contested, err
}

// settle records the step's loads, in the transaction that commits their rows.
func (s *sieve) settle(g store.Writer) error {
	if s.w.whole {
		if err := demand.Unsettle(g); err != nil {
			return err
		}
	}
	for _, load := range s.current() {
		if s.open {
			load.Bytes = s.w.bytes / int64(len(s.loads)) // only the source knows whose rows they are
		}
		if err := demand.Settle(g, load); err != nil {
			return err
		}
	}
	return nil
}
