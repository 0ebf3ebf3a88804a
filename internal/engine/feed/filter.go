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

// An upkeep is what keeps the stored subsets up to date.
type upkeep uint8

const (
	byLoads   upkeep = iota // there is no stream, so a load also tells which rows have left
	byStream                // a stream brings every change, and the filter picks among them
	byHolders               // the source's own holders decide, so every row passes the filter
)

// A subsetFilter lets into a writer only the rows that a subset holds.
type subsetFilter struct {
	w      *writer
	upkeep upkeep
	stored *demand.Catalog            // when the step began
	loads  map[demand.Key]demand.Load // what the step has loaded; read it through current
	list   *subsetList
	resets int // the writer's count when loads was last emptied

	// written has the hashes of the step's rows, for a source with no stream. The batch forgets them when it overflows.
	written map[uint64]bool
	seed    maphash.Seed
}

func newSubsetFilter(w *writer, stored *demand.Catalog, list *subsetList, upkeep upkeep) *subsetFilter {
	s := &subsetFilter{w: w, upkeep: upkeep, stored: stored, list: list, loads: map[demand.Key]demand.Load{}}
	s.written, s.seed = map[uint64]bool{}, maphash.MakeSeed()
	w.partial, w.divert = true, s.add
	if w.replaces() {
		*list = subsetList{}
	}
	return s
}

// current returns the loads that the last reset has not undone.
func (s *subsetFilter) current() map[demand.Key]demand.Load {
	if s.resets != s.w.resets {
		s.resets = s.w.resets
		clear(s.loads)
		*s.list = subsetList{}
	}
	return s.loads
}

func (s *subsetFilter) loaded(key demand.Key) bool {
	_, loaded := s.current()[key]
	return loaded
}

// A subsetList keeps the queries of the settled subsets from one step to the next, so that no pull copies them all.
// It only grows, since a source may keep the list that it was given.
type subsetList struct {
	queries []query.Query
	listed  map[demand.Key]bool // nil until it is first needed
}

func (r *subsetList) add(s demand.Subset) {
	if r.listed != nil && !r.listed[s.Key] {
		r.listed[s.Key], r.queries = true, append(r.queries, s.Query)
	}
}

// queries returns the subsets that will be stored if the step commits now.
func (s *subsetFilter) queries() []query.Query {
	loads := s.current()
	if s.list.listed == nil {
		s.list.listed = map[demand.Key]bool{}
		for _, subset := range s.stored.Subsets {
			if subset.Settled && !s.w.replaces() {
				s.list.add(subset)
			}
		}
		for _, load := range loads {
			s.list.add(load.Subset)
		}
	}
	return slices.Clip(s.list.queries)
}

// holders returns the stored subsets that hold a row and have not been loaded again.
func (s *subsetFilter) holders(table string, row *match.Row) (holders []demand.Subset) {
	if s.w.replaces() {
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
func (s *subsetFilter) held(table string, row *match.Row) bool {
	for subset := range s.stored.Selecting(table, row) {
		load, loaded := s.current()[subset.Key]
		if loaded && load.Subset.Reaches(row) || !loaded && !s.w.replaces() && subset.Settled && subset.Reaches(row) {
			return true
		}
	}
	return false
}

// add stores a put if some subset holds its row. If none does, the row has left them all.
func (s *subsetFilter) add(ctx context.Context, c change.Checked) error {
	switch {
	case c.Op == source.Patch:
		return errNotWhole
	case c.Op == source.Put && s.upkeep != byHolders && !s.held(c.Table, rowOf(c)):
		c = change.Deletion(c.Table, c.Key)
	}
	return s.pass(ctx, c)
}

// pass gives a change to the writer.
func (s *subsetFilter) pass(ctx context.Context, c change.Checked) error {
	if s.upkeep == byLoads {
		s.written[s.hash(c.Table, c.Key)] = true
	}
	return s.w.add(ctx, c)
}

func (s *subsetFilter) hash(table, key string) uint64 {
	return maphash.Comparable(s.seed, [2]string{table, key})
}

func rowOf(c change.Checked) *match.Row { return &match.Row{Key: c.Key, Value: c.Value} }

// settle records the step's loads, in the transaction that commits their rows.
func (s *subsetFilter) settle(g store.Writer) error {
	if s.w.replaces() {
		if err := demand.Unsettle(g); err != nil {
			return err
		}
	}
	for _, load := range s.current() {
		if s.upkeep == byHolders {
			load.Subset.Bytes = s.w.bytes / int64(len(s.loads)) // only the source knows whose rows they are
		}
		if err := demand.Settle(g, load); err != nil {
			return err
		}
	}
	return nil
}
