package feed

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// A prefix is the first rows of a window, which a stored window holds and the stream keeps up to
// date. A load need not fetch them. The zero value has no rows.
type prefix struct {
	order []query.Sort
	rows  int
	bytes int64
	last  *query.Position
}

// prefixOf returns what is stored of a subset that is about to be loaded. It always leaves the
// source at least one row to find, since that tells where the window ends.
func (s *subsetFilter) prefixOf(ctx context.Context, subset demand.Subset) (p prefix, err error) {
	q := subset.Query
	if q.Take == nil || *q.Take < 2 || subset.Invalid() || s.upkeep != byStream || s.w.replaces() {
		return p, nil
	}
	longest, found := s.stored.Longest(q)
	if !found {
		return p, nil
	}
	p.order = q.Order
	var last match.Row
	err = s.w.stored(ctx, func(rows store.Rows) error {
		return rows.Select(q.Limit(*q.Take-1), func(key string, value []byte) error {
			if longest.Reaches(&match.Row{Key: key, Value: value}) {
				p.rows, p.bytes = p.rows+1, p.bytes+int64(len(key)+len(value))
				last.Key, last.Value = key, append(last.Value[:0], value...)
			}
			return nil
		})
	})
	if p.rows > 0 {
		p.last = new(last.Position(q.Order))
	}
	return p, err
}

// has reports whether a place in the window's order lies within the prefix.
func (p prefix) has(at query.Position) bool {
	return p.last != nil && match.Compare(p.order, at, *p.last) <= 0
}

// rest returns the part of a window that follows the prefix, or nil if that is all of it.
func (p prefix) rest(window query.Query) *query.Query {
	if p.last == nil {
		return nil
	}
	window.Start, window.Take = p.last, new(*window.Take-p.rows)
	return &window
}
