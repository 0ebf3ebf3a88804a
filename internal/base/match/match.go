// Package match evaluates queries on rows. It takes only queries
// that have been validated.
package match

import (
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A Row is a row that remembers the fields read from it. So it is for one goroutine,
// and Value must not change once it is in use.
type Row struct {
	Key   string
	Value []byte // in stored form
	// Done, once closed, lets a long test of the row give up. Its answer then means nothing.
	Done <-chan struct{}

	seen []field
	many *manyField // the last that was read
}

type field struct {
	path  query.Path
	value query.Value
}

// remembered is the most fields that a Row keeps. With more, searching them would cost more than reading
// the row again.
const remembered = 32

// Field returns the value at path, or null if there is none.
func (r *Row) Field(path query.Path) query.Value {
	for i := range r.seen {
		if slices.Equal(r.seen[i].path, path) {
			return r.seen[i].value
		}
	}
	value := r.read(path)
	if len(r.seen) < remembered {
		r.seen = append(r.seen, field{path, value})
	}
	return value
}

// At is Field, with the nil path for the row's key.
func (r *Row) At(path query.Path) query.Value {
	if path == nil {
		return query.KeyValue(r.Key)
	}
	return r.Field(path)
}

// Position returns the row's place in order.
func (r *Row) Position(order []query.Sort) query.Position {
	p := query.Position{Key: r.Key, Values: slices.Grow([]query.Value(nil), len(order))}
	for _, term := range order {
		p.Values = append(p.Values, r.Field(term.Field))
	}
	return p
}

// Compare returns -1, 0 or +1 as a comes before, at or after b in order.
func Compare(order []query.Sort, a, b query.Position) int {
	for i, term := range order {
		c := a.Values[i].Compare(b.Values[i])
		if c == 0 {
			continue
		}
		if term.NullsHigh && (a.Values[i].Kind() == query.Null || b.Values[i].Kind() == query.Null) {
			c = -c
		}
		if term.Desc {
			return -c
		}
		return c
	}
	switch c := strings.Compare(a.Key, b.Key); {
	case c != 0 || a.Before == b.Before:
		return c
	case a.Before:
		return -1
	default:
		return 1
	}
}

// A Matcher tests rows against a filter. It is safe for concurrent use, and its
// zero value matches every row.
type Matcher struct{ root predicate.Node }

// Compile returns the matcher for f.
func Compile(f query.Filter) Matcher { return Matcher{predicate.Of(f)} }

// Of returns the matcher for a filter that is in normal form already.
func Of(n predicate.Node) Matcher { return Matcher{n} }

// Matches reports whether the filter selects r.
func (m Matcher) Matches(r *Row) bool { return r.satisfies(&m.root) }

func (r *Row) satisfies(n *predicate.Node) bool {
	switch n.Op {
	case predicate.And, predicate.Or:
		decisive := n.Op == predicate.Or
		for i := range n.Of {
			if r.satisfies(&n.Of[i]) == decisive {
				return decisive
			}
		}
		return !decisive
	case predicate.In:
		return n.Set.Contains(r.At(n.Field))
	case predicate.Has, predicate.Lacks:
		return slices.ContainsFunc(r.Many(n.Field), n.Set.Contains) == (n.Op == predicate.Has)
	case predicate.Phrase, predicate.NoPhrase:
		return r.hasPhrase(n.Field, *n.Phrase) == (n.Op == predicate.Phrase)
	default:
		return n.Pattern.Fits(r.Field(n.Field), r.Done) == (n.Op == predicate.Like)
	}
}
