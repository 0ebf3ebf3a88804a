package feed

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/demand"
	"github.com/claimcache/claimcache/internal/match"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var errNotWhole = source.Permanent(errors.New("a source of subsets must write only puts of whole rows and deletes"))

// A sieve lets into a writer only the rows that a subset holds.
type sieve struct {
	w       *writer
	stored  []demand.Subset // the catalog when the step began
	loads   []demand.Load   // what the step has loaded since the source last started over
	resets  int
	follows bool // a stream keeps stored subsets up to date
	open    bool // the source's own holders decide, so every row passes
}

func newSieve(w *writer, stored []demand.Subset, follows, open bool) *sieve {
	s := &sieve{w: w, stored: stored, follows: follows, open: open}
	w.partial, w.divert = true, s.add
	return s
}

// current returns the loads that the last reset has not undone.
func (s *sieve) current() []demand.Load {
	if s.resets != s.w.resets {
		s.resets, s.loads = s.w.resets, nil
	}
	return s.loads
}

func (s *sieve) loaded(id int64) bool {
	return slices.ContainsFunc(s.current(), func(l demand.Load) bool { return l.ID == id })
}

// queries returns the subsets that will be stored if the step commits now.
func (s *sieve) queries() (all []query.Query) {
	for _, subset := range s.stored {
		if subset.Settled && !s.w.whole || s.loaded(subset.ID) {
			all = append(all, subset.Query)
		}
	}
	return all
}

// holders returns the stored subsets that hold a row and have not been loaded again.
func (s *sieve) holders(table string, row *match.Row, except int64) (holders []demand.Subset) {
	if s.w.whole {
		return nil
	}
	for _, subset := range s.stored {
		if subset.Settled && subset.ID != except && subset.Holds(table, row) && !s.loaded(subset.ID) {
			holders = append(holders, subset)
		}
	}
	return holders
}

func (s *sieve) held(table string, row *match.Row, except int64) bool {
	return slices.ContainsFunc(s.current(), func(l demand.Load) bool { return l.Holds(table, row) }) ||
		len(s.holders(table, row, except)) > 0
}

// add stores a put if some subset holds its row. If none does, the row has left them all.
func (s *sieve) add(ctx context.Context, c generation.Checked) error {
	switch {
	case c.Op == generation.Patch:
		return errNotWhole
	case c.Op == generation.Put && !s.open && !s.held(c.Table, rowOf(c), 0):
		c = deletion(c.Table, c.Key)
	}
	return s.w.add(ctx, c)
}

func rowOf(c generation.Checked) *match.Row { return &match.Row{Key: c.Key, Value: c.Value} }

// An answer collects the rows of one load.
type answer struct {
	*sieve
	load   demand.Load
	window []candidate // of a subset with a limit: its first rows so far
	seed   maphash.Seed
	seen   map[uint64]struct{} // hashes of keys, for a source with no stream
}

type candidate struct {
	change   generation.Checked
	position query.Position
}

// load has the source load a subset. Without a stream to say which rows have left,
// those are deleted here. It returns the other subsets that held any of them: such a
// row may only have changed, so these must be loaded in the same commit.
func (s *sieve) load(ctx context.Context, loader source.Loader, subset demand.Subset, req source.LoadRequest) (source.Result, []demand.Subset, error) {
	a := &answer{sieve: s, load: demand.Load{Subset: subset}, seed: maphash.MakeSeed(), seen: map[uint64]struct{}{}}
	resets := s.w.resets
	s.w.divert, req.Subset = a.add, subset.Query
	result, err := loader.Load(ctx, req, s.w)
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
	s.loads = append(s.current(), a.load)
	if s.follows {
		return result, nil, nil
	}
	contested, err := a.deleteAbsent(ctx)
	return result, contested, err
}

func (a *answer) add(ctx context.Context, c generation.Checked) error {
	row, q := rowOf(c), a.load.Query
	if a.open || c.Op != generation.Put || !a.load.Selects(c.Table, row) {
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

func (a *answer) keep(ctx context.Context, c generation.Checked) error {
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
	err = a.w.stored(ctx, func(rows generation.Rows) error {
		return rows.Select(region, func(key string, value []byte) error {
			_, seen := a.seen[maphash.String(a.seed, key)]
			if _, rewritten := a.w.batch.Find(region.Table, key); seen || rewritten {
				return nil
			}
			row := &match.Row{Key: key, Value: value}
			if !a.load.Reaches(row) && a.held(region.Table, row, a.load.ID) {
				return nil
			}
			absent = append(absent, key)
			for _, holder := range a.holders(region.Table, row, a.load.ID) {
				if !slices.ContainsFunc(contested, func(s demand.Subset) bool { return s.ID == holder.ID }) {
					contested = append(contested, holder)
				}
			}
			return nil
		})
	})
	for _, key := range absent {
		if err == nil {
			err = a.w.add(ctx, deletion(region.Table, key))
		}
	}
	return contested, err
}

// settle records the step's loads, in the transaction that commits their rows.
func (s *sieve) settle(g generation.Writer) error {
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
