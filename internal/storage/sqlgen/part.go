package sqlgen

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A part is one seek. The result is the rows of each part in turn.
type part struct {
	from  string
	order []query.Sort
}

// parts splits the rows after a cursor into runs that are each adjacent in the index,
// so that a page costs the same however many rows tie with the cursor. For an order
// on a and b they are: the same a and b, the same a and a later b, and a later a.
func (s *statement) parts() (parts []part) {
	if s.start == nil {
		if s.ordered > 0 && s.peels(0) {
			parts = s.run(s.from, 0, s.filter.Values(s.order[0].Field))
		}
		if parts == nil {
			parts = []part{{s.from + s.bounds(s.plan), s.order}}
		}
		return parts
	}
	from := s.from
	for i, term := range s.order[:s.ordered] {
		v := s.start.Values[i]
		parts = append(s.run(from, i, s.filter.Values(term.Field).Intersect(beyond(term, v))), parts...)
		from += " AND " + column(term.Field) + " IS " + s.bind(argument(v))
	}
	if s.ordered == 0 {
		from += s.bounds(s.plan)
	}
	order := s.order[s.ordered:]
	after := s.after(order, query.Position{Values: s.start.Values[s.ordered:], Key: s.start.Key})
	if len(order) > 0 {
		after = "+(" + after + ")"
	}
	return append([]part{{from + " AND " + after, order}}, parts...)
}

// run returns the parts for the rows whose value for term i of the order is in set.
// The set holds null only if the term is descending, where nulls come last.
func (s *statement) run(from string, i int, set predicate.Set) (parts []part) {
	expr := column(s.order[i].Field)
	if values := set.Intersect(notNull()); len(values) > 0 {
		span := hull(values)
		lower, upper := s.lower(expr, span), s.upper(expr, span)
		if s.peels(i) {
			top := "(SELECT " + expr + from + lower + upper + " ORDER BY 1 DESC LIMIT 1)"
			parts = append(parts, part{from + " AND " + expr + " = " + top, s.order[i+1:]})
			upper = " AND " + expr + " < " + top
		}
		parts = append(parts, part{from + lower + upper, s.order[i:]})
	}
	if set.Contains(query.Value{}) {
		parts = append(parts, part{from + " AND " + expr + " IS NULL", s.order[i+1:]})
	}
	return parts
}

// peels reports whether the rows with the highest value for term i get a part of their
// own. Reading an index backwards gives ties in descending order of key, so SQLite would
// sort them all to return a few. Their own part reads them forwards.
func (s *statement) peels(i int) bool {
	return s.order[i].Desc && s.limited && !slices.ContainsFunc(s.listed, func(values []query.Value) bool { return len(values) > 1 })
}
