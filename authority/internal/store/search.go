package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// All is the [Search.Want] of a search with no limit.
const All = math.MaxInt

// few is how many rows it is better to read and sort than to look for in order among the rest.
const few = 2000

// handful is how many rows it is better to read than to ask whether another index has fewer.
const handful = 50

// ErrEnough from a [Visit] ends a search without an error.
var ErrEnough = errors.New("enough rows have been seen")

// A Search says which rows are wanted, so that an index may spare the reading of others.
type Search struct {
	Table          string
	Filter         predicate.Node
	Order          []query.Sort
	Start, Through *query.Position // only rows after the one, and up to the other
	Want           int             // how many of the first
}

// A Visit takes a row. If it is apart, it and all later ones sort after all that came before.
type Visit func(row Row, apart bool) error

// Candidates visits each row that a search may select, and perhaps others.
func (tx *Tx) Candidates(s Search, visit Visit) error {
	if err := tx.search(s, visit); !errors.Is(err, ErrEnough) {
		return err
	}
	return nil
}

func (tx *Tx) search(s Search, visit Visit) error {
	if _, err := tx.Head(); err != nil {
		return err
	}
	indexes := slices.DeleteFunc(slices.Clone(tx.head.indexes), func(ix Index) bool { return ix.Table != s.Table || ix.foreign() })
	narrow, err := s.narrowest(tx, indexes)
	if err != nil {
		return err
	}
	if w, ok := s.bestWalk(indexes); ok {
		// A walk stops early only if it soon meets rows that pass the filter.
		sparse := false
		if narrow != nil && !w.covers(narrow) {
			n, err := narrow.count(tx)
			if err != nil {
				return err
			}
			sparse = n <= few
		}
		if !sparse {
			return w.run(tx, visit)
		}
	}
	present := func(row Row) error {
		if row.Value == nil {
			return nil
		}
		return visit(row, false)
	}
	if narrow != nil {
		return narrow.read(tx, present)
	}
	first, end := bounds(s.Table)
	return tx.rows(`id >= ? AND id < ? AND value IS NOT NULL`, []any{first, end}, present)
}

// A seek finds every row that a filter selects, in no order. It has IDs, terms or a range.
type seek struct {
	ids, terms []any
	within     termRange
	index      []byte // its prefix
	repeats    bool   // a row may be under several of its terms
	rank       int    // a guess at its cost: the lower, the better
	counted    *int
}

// narrowest returns the best seek, or nil if the whole table must be read.
func (s Search) narrowest(tx *Tx, indexes []Index) (best *seek, err error) {
	var seeks []*seek
	if keys, ok := s.Filter.Values(nil).Points(); ok {
		k := &seek{ids: make([]any, len(keys)), rank: len(keys) - few} // since a key is at most one row
		for i, key := range keys {
			k.ids[i] = NameOf(s.Table, key.String()).id()
		}
		seeks = append(seeks, k)
	}
	for _, ix := range indexes {
		if k := s.seekIn(ix); k != nil {
			seeks = append(seeks, k)
		}
	}
	slices.SortStableFunc(seeks, func(a, b *seek) int { return cmp.Compare(a.rank, b.rank) })
	if len(seeks) == 0 {
		return nil, nil
	}
	if len(seeks) == 1 || seeks[0].ids != nil {
		return seeks[0], nil
	}
	// The guess cannot tell a rare value from a common one.
	best, least := seeks[0], few+1
	for i := 0; i < len(seeks) && least > handful; i++ {
		n, err := seeks[i].count(tx)
		if err != nil {
			return nil, err
		}
		if n < least {
			best, least = seeks[i], n
		}
	}
	return best, nil
}

func (s Search) seekIn(ix Index) *seek {
	k, set := &seek{index: ix.prefix(), repeats: ix.many()}, s.Filter.Values(ix.Field)
	if ix.many() {
		var needed bool
		if set, needed = oneOf(s.Filter, ix.Field); !needed {
			return nil
		}
	}
	if values, listed := set.Points(); listed && (len(ix.Then) == 0 || len(values) == 0) {
		k.terms, k.rank = make([]any, len(values)), len(values)
		for i, v := range values {
			k.terms[i] = cut(extend(k.index, v))
		}
		k.terms = slices.CompactFunc(k.terms, func(a, b any) bool { return bytes.Equal(a.([]byte), b.([]byte)) })
		return k
	}
	if ix.many() {
		k.within, k.rank = rangeOf(k.index, hull(set)), 2
		return k
	}
	pins := s.pins(ix)
	k.within, k.rank = s.rangeAfter(ix, pins), 2-len(pins)
	if len(pins) == 0 {
		if span := hull(set); span.Lo == predicate.Start() && span.Hi == predicate.End() {
			return nil
		}
		k.rank = All
	}
	return k
}

// oneOf returns a set that has one of the many values of a field in every row for which n holds, if it finds one.
func oneOf(n predicate.Node, field query.Path) (set predicate.Set, found bool) {
	if n.Op == predicate.Has && slices.Equal(n.Field, field) {
		return n.Set, true
	}
	for i := 0; n.Op == predicate.And && i < len(n.Of) && !found; i++ {
		set, found = oneOf(n.Of[i], field)
	}
	return set, found
}

// pins returns the values of an index's first fields, as far as the filter allows each only one.
func (s Search) pins(ix Index) (pins []query.Value) {
	for _, field := range ix.fields() {
		set := s.Filter.Values(field)
		if len(set) != 1 || !set[0].IsPoint() {
			break
		}
		pins = append(pins, set[0].Lo.Value)
	}
	return pins
}

// rangeAfter returns the terms that begin with pins, and go on with a value that the filter may allow.
func (s Search) rangeAfter(ix Index, pins []query.Value) termRange {
	start, rest := extend(ix.prefix(), pins...), ix.fields()[len(pins):]
	if len(rest) == 0 {
		return rangeUnder(start)
	}
	return rangeOf(start, hull(s.Filter.Values(rest[0])))
}

// hull returns the least span that holds a set. That of an empty one holds nothing.
func hull(set predicate.Set) predicate.Span {
	if len(set) == 0 {
		return predicate.Span{Lo: predicate.End(), Hi: predicate.Start()}
	}
	return predicate.Span{Lo: set[0].Lo, Hi: set[len(set)-1].Hi}
}

func (k *seek) read(tx *Tx, fn func(Row) error) error {
	if k.repeats {
		fn = eachOnce(fn)
	}
	switch {
	case k.ids != nil:
		return tx.among(`id IN (%s)`, k.ids, fn)
	case k.terms != nil:
		return tx.among(`id IN (SELECT id FROM claimcache_terms WHERE term IN (%s))`, k.terms, fn)
	}
	var row Row
	return tx.each(termRows+`term >= ? AND term < ?`, []any{k.within.lo, k.within.hi}, []any{new([]byte), &row.Name, &row.Value}, func() error { return fn(row) })
}

func eachOnce(fn func(Row) error) func(Row) error {
	seen := map[Name]bool{}
	return func(row Row) error {
		if seen[row.Name] {
			return nil
		}
		seen[row.Name] = true
		return fn(row)
	}
}

// count returns about how many rows k finds. It stops once they are more than a few, and reads none.
func (k *seek) count(tx *Tx) (n int, err error) {
	if k.counted != nil {
		return *k.counted, nil
	}
	k.counted = &n
	add := func(where string, args ...any) error {
		var some int
		_, err := tx.get(`SELECT count(*) FROM (SELECT 1 FROM claimcache_terms WHERE `+where+` LIMIT ?) AS found`, append(slices.Clip(args), few+1), &some)
		n += some
		return err
	}
	switch {
	case k.ids != nil || len(k.terms) > few:
		return len(k.ids) + len(k.terms), nil
	case k.terms == nil:
		err = add(`term >= ? AND term < ?`, k.within.lo, k.within.hi)
	}
	for some := range slices.Chunk(k.terms, chunk) {
		if err == nil && n <= few {
			err = add(fmt.Sprintf(`term IN (%s)`, repeat("?", len(some))), some...)
		}
	}
	return n, err
}
