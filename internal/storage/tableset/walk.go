package tableset

import (
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// inOrder visits the seek's rows in the search's order. It reads few more than it has visited,
// as far as the index has that order.
func (k *seek) inOrder(fn visit) error { return k.walk(k.prefix, 0, k.search.start != nil, fn) }

// forward reports whether the entries have the search's order from this term of it on.
func (k *seek) forward(level int) bool {
	return k.exact() && !slices.ContainsFunc(k.search.order[level:], func(term query.Sort) bool { return term.Desc || term.NullsHigh })
}

// walk visits the rows under a prefix, which has values for so many terms of the order. If
// atStart, those are the cursor's values, and the walk begins after the cursor.
func (k *seek) walk(prefix []byte, level int, atStart bool, fn visit) error {
	s := k.search
	switch {
	case level < k.ordered:
		return k.walkTerm(prefix, level, atStart, fn)
	case !k.exact():
		return s.sorted(fn, func(add visit) error { return k.scanUnder(prefix, level, add) })
	}
	for r := range k.stretches(prefix, level) {
		if atStart {
			r = r.from(s.firstAfter(append(slices.Clip(prefix), s.start.Key...)))
		}
		if err := k.scan(r, false, fn); err != nil {
			return err
		}
	}
	return nil
}

// firstAfter returns the least bytes that are after the cursor, given those of its own row.
func (s *Search) firstAfter(own []byte) []byte {
	if s.start.Before {
		return own
	}
	return next(own)
}

func (k *seek) walkTerm(prefix []byte, level int, atStart bool, fn visit) error {
	term := k.search.order[level]
	set := k.values(level)
	if atStart {
		v := k.search.start.Values[level]
		if set.Contains(v) {
			if err := k.walk(extend(prefix, v), level+1, true, fn); err != nil {
				return err
			}
		}
		set = set.Intersect(beyond(term, v))
	}
	for _, part := range inTurn(term, set) {
		for r := range spans(prefix, part, term.Desc) {
			var err error
			if k.forward(level) {
				err = k.scan(r, false, fn)
			} else {
				err = k.walkTies(prefix, level, r, fn)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func onlyNull() predicate.Set { return predicate.Set{predicate.Point(query.Value{})} }

func notNull() predicate.Set {
	return predicate.Between(predicate.After(query.Value{}), predicate.End())
}

// inTurn parts a set where a term does not have its values in the order of the index.
func inTurn(term query.Sort, set predicate.Set) []predicate.Set {
	switch {
	case !term.NullsHigh:
		return []predicate.Set{set}
	case term.Desc:
		return []predicate.Set{set.Intersect(onlyNull()), set.Intersect(notNull())}
	default:
		return []predicate.Set{set.Intersect(notNull()), set.Intersect(onlyNull())}
	}
}

// beyond returns the values that term puts after v.
func beyond(term query.Sort, v query.Value) predicate.Set {
	set := predicate.Between(predicate.After(v), predicate.End())
	if term.Desc {
		set = predicate.Between(predicate.Start(), predicate.Before(v))
	}
	switch isNull := v.Kind() == query.Null; {
	case !term.NullsHigh:
		return set
	case isNull && term.Desc:
		return notNull()
	case isNull:
		return nil
	case term.Desc:
		return set.Intersect(notNull())
	default:
		return append(onlyNull(), set...)
	}
}

// fewTies is how many rows with one value are sorted as they are met.
const fewTies = 32

var errManyTies = errors.New("many rows have this value")

// walkTies reads a stretch in the direction of one term, where that leaves the rows that tie in it
// out of order. It sorts a few such rows. For more it walks their own entries, by the next term.
func (k *seek) walkTies(prefix []byte, level int, r stretch, fn visit) error {
	term := k.search.order[level]
	for {
		var value query.Value
		var ties rowList
		err := k.scan(r, term.Desc, func(row *match.Row) error {
			if v := row.Field(term.Field); v.Compare(value) != 0 {
				value = v
				if err := ties.drain(fn); err != nil {
					return err
				}
			}
			if len(ties.rows) == fewTies || ties.bytes > pageBytes {
				return errManyTies
			}
			ties.add(k.search.sortKey(nil, row), row)
			return nil
		})
		switch {
		case err == nil:
			return ties.drain(fn)
		case !errors.Is(err, errManyTies):
			return err
		}
		tied := under(extend(prefix, value))
		if err := k.walk(tied.lo, level+1, false, fn); err != nil {
			return err
		}
		if term.Desc {
			r.hi = tied.lo
		} else {
			r.lo = tied.hi
		}
	}
}
