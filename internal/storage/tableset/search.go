package tableset

import (
	"errors"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// Tombstone is the value that stands for a deleted row, in a set that lies over another. No search
// finds such a row.
const Tombstone = "null"

const unlimited = math.MaxInt

// A Search answers one valid query from a set with no tail. It ignores the query's relations.
type Search struct {
	set    Set
	table  string
	filter predicate.Node
	order  []query.Sort
	start  *query.Position
	skip   int
	want   int // how many of the first rows it needs, with those that it skips

	except     ID   // a set whose rows hide those of the same name
	tombstones bool // the set may have some

	firsts map[repeated][]byte // how the first entry of each such row begins
}

// Search returns the search for q.
func (s Set) Search(q query.Query) *Search {
	search := &Search{set: s, table: q.Table, filter: predicate.Of(q.Filter), skip: q.Skip, want: unlimited}
	search.order, search.start = unpinned(search.filter, q)
	if q.Take != nil {
		search.want = min(*q.Take, unlimited-q.Skip) + q.Skip
	}
	return search
}

// Except leaves out the rows whose names another set has.
func (s *Search) Except(other ID) *Search {
	s.except = other
	return s
}

// AmongTombstones says that the set may have some, so that its entries alone do not give a count.
func (s *Search) AmongTombstones() *Search {
	s.tombstones = true
	return s
}

// A visit takes a row, which is valid until it returns.
type visit func(*match.Row) error

// Each calls fn with each row, in order. value is valid only until fn returns.
func (s *Search) Each(fn func(key string, value []byte) error) error {
	if s.set.Tail != 0 {
		return ErrTail
	}
	seeks := s.seeks()
	skip, want := s.skip, s.want
	if len(seeks) == 1 && skip > 0 {
		skipped, err := seeks[0].leap(skip)
		if err != nil {
			return err
		}
		skip, want = skip-skipped, want-skipped
	}
	emit := func(row *match.Row) error {
		if skip--; skip >= 0 {
			return nil
		}
		return fn(row.Key, row.Value)
	}
	if rows, err := s.shortcut(seeks); !errors.Is(err, errNoShortcut) {
		if err != nil {
			return err
		}
		return rows.each(func(_ []byte, row *match.Row) error { return emit(row) })
	}
	if len(seeks) == 1 {
		return first(want, emit, seeks[0].inOrder)
	}
	return first(want, emit, func(emit visit) error {
		return s.sorted(emit, func(add visit) error { return s.gather(seeks, add) })
	})
}

// first gives fn no more than so many of the rows that produce has.
func first(rows int, fn visit, produce func(visit) error) error {
	if rows == 0 {
		return nil
	}
	enough := errors.New("enough rows") // its own, since searches nest
	return unless(enough, produce(func(row *match.Row) error {
		if err := fn(row); err != nil {
			return err
		}
		if rows--; rows == 0 {
			return enough
		}
		return nil
	}))
}

// gather visits, in no order, at least the rows that the search wants.
func (s *Search) gather(seeks []*seek, fn visit) error {
	for _, k := range seeks {
		var err error
		if k.exact() || k.ordered > 0 {
			err = first(s.want, fn, k.inOrder)
		} else {
			err = k.scanUnder(k.prefix, 0, fn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Sorts reports whether [Search.Unsorted] may be used, and is the quicker way to all the rows.
func (s *Search) Sorts() bool {
	if s.skip > 0 || s.want != unlimited || s.start != nil {
		return false
	}
	p := choose(s.set.Indexes, s.table, s.filter, s.order)
	return p.index.Fields == nil && p.keys == nil && s.table == "" || !p.gives(s.order)
}

// Unsorted calls fn with each row and the key to sort it by, for a query with no window.
func (s *Search) Unsorted(fn func(sortKey []byte, key string, value []byte) error) error {
	var key []byte
	for _, k := range s.seeks() {
		k.asStored = k.index.Fields == nil && k.keys == nil && s.table == ""
		err := k.scanUnder(k.prefix, 0, func(row *match.Row) error {
			key = s.sortKey(key[:0], row)
			return fn(key, row.Key, row.Value)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Count returns how many rows [Search.Each] would give.
func (s *Search) Count() (n int, err error) {
	if s.start != nil {
		err = s.Each(func(string, []byte) error { n++; return nil })
		return n, err
	}
	s.order = nil
	for _, k := range s.seeks() {
		some, err := k.count(s.want - n)
		if err != nil {
			return 0, err
		}
		n += some
	}
	return max(0, n-s.skip), nil
}

// seeks returns the ways to the search's rows. Each row is found by exactly one.
func (s *Search) seeks() (seeks []*seek) {
	best := choose(s.set.Indexes, s.table, s.filter, s.order)
	var either []predicate.Node
	if best.narrowing == 0 {
		either = branches(s.set.Indexes, s.table, s.filter)
	}
	if either == nil {
		rest := slices.DeleteFunc(slices.Clone(s.filter.Operands(predicate.And)), best.enforces)
		return s.seeksOf(best, rest)
	}
	rest := []predicate.Node{s.filter}
	for _, branch := range either {
		p := choose(s.set.Indexes, s.table, branch, s.order)
		seeks = append(seeks, s.seeksOf(p, append(slices.Clip(rest), branch))...)
		rest = append(rest, branch.Not())
	}
	return seeks
}
