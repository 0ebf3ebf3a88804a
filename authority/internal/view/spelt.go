package view

import (
	"encoding/json"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// Some clients compare times as text, so their queries have spelt fields. No index has those, but one on the
// stored field serves. If that has never held a time, its order is theirs. If it has, a time's text is within
// a day of its instant, so a search reads that much further. If it has held a far time, such as one BC, the
// index serves only equality.

// stored returns the field that a spelt one is computed from, and whether it is one.
func stored(field query.Path) (query.Path, bool) {
	switch derived.KindOf(field) {
	case derived.Spelt:
		return query.ParsePath(field[1]), true
	case derived.Tuple:
		plain := slices.Clone(field)
		for i, source := range field[1:] {
			if path, spelt := stored(query.ParsePath(source)); spelt {
				plain[i+1] = path.String()
			}
		}
		return plain, !slices.Equal(plain, field)
	default:
		return field, false
	}
}

// unspelt returns a condition on stored fields that holds wherever n does.
func unspelt(n predicate.Node, timeless, near func(stored query.Path) bool) predicate.Node {
	n.Of = slices.Clone(n.Of)
	for i, operand := range n.Of {
		n.Of[i] = unspelt(operand, timeless, near)
	}
	field, spelt := stored(n.Field)
	switch {
	case n.Op == predicate.Like && near(n.Field):
		// A search reads one range, which would otherwise reach from the prefix to the far times.
		within := predicate.Node{Op: predicate.In, Field: n.Field, Set: predicate.Set{n.Pattern.Span()}}
		return predicate.Node{Op: predicate.And, Of: []predicate.Node{n, within}}
	case !spelt || n.Op != predicate.In:
		return n
	case derived.KindOf(field) != derived.Tuple:
		if _, listed := n.Set.Points(); !listed && !near(field) {
			return n
		}
		return predicate.Node{Op: predicate.In, Field: field, Set: n.Set.Unspelt(timeless(field))}
	}
	tuples, listed := n.Set.Points()
	if !listed {
		return predicate.Node{}
	}
	for i, tuple := range tuples {
		tuples[i] = unspeltTuple(n.Field, tuple)
	}
	return predicate.Node{Op: predicate.In, Field: field, Set: predicate.SetOf(tuples)}
}

func unspeltTuple(field query.Path, tuple query.Value) query.Value {
	var values []query.Value
	if tuple.Kind() != query.String || json.Unmarshal([]byte("["+tuple.String()[1:]+"]"), &values) != nil {
		return tuple
	}
	for i, source := range field[1:] {
		if derived.KindOf(query.ParsePath(source)) == derived.Spelt {
			values[i] = predicate.Unspelt(values[i])
		}
	}
	return match.Tuple(values)
}

// A stop tells when a scan that goes by an index has seen all the rows that it needs.
type stop struct {
	selection *Selection
	want      int
	field     query.Path // the stored field of the first term, if that is spelt and may be a time

	found int
	edge  query.Value // of those that are wanted, the last in that term
	ended bool        // a row has come that is beyond the selection
}

// plan returns the search for at least the rows of s, and when to stop it.
func plan(tx *store.Tx, s *Selection, filter predicate.Node, want int) (store.Search, *stop) {
	q, st := s.Query, &stop{selection: s, want: want}
	timeless := func(field query.Path) bool { return tx.Timeless(q.Table, field) }
	near := func(field query.Path) bool { return tx.Near(q.Table, field) }
	search := store.Search{Table: q.Table, Filter: unspelt(filter, timeless, near), Order: slices.Clone(q.Order), Start: q.Start, Through: s.Through, Want: want}
	for i, term := range q.Order {
		if field, spelt := stored(term.Field); spelt && timeless(field) {
			search.Order[i].Field = field
			search.Start, search.Through = withValue(search.Start, i, predicate.AsText), withValue(search.Through, i, predicate.AsText)
		}
	}
	if len(q.Order) == 0 || derived.KindOf(search.Order[0].Field) != derived.Spelt {
		return search, st
	}
	first, _ := stored(q.Order[0].Field)
	if !near(first) {
		return search, st
	}
	st.field, search.Order[0].Field = first, first
	// A bound near a time has no place in the index's order, and becomes a wider condition.
	bound := func(p *query.Position, lower bool) *query.Position {
		if p == nil {
			return nil
		}
		blur := predicate.Blur(p.Values[0])
		if blur.IsPoint() {
			return withValue(p, 0, predicate.AsText)
		}
		side := predicate.Between(predicate.Start(), blur.Hi)
		if lower {
			side = predicate.Between(blur.Lo, predicate.End())
		}
		search.Filter = predicate.Node{Op: predicate.And, Of: []predicate.Node{search.Filter, {Op: predicate.In, Field: st.field, Set: side}}}
		return nil
	}
	search.Start = bound(search.Start, !q.Order[0].Desc)
	search.Through = bound(search.Through, q.Order[0].Desc)
	return search, st
}

// withValue returns a position, which may be nil, with one of its values changed.
func withValue(p *query.Position, i int, change func(query.Value) query.Value) *query.Position {
	if p == nil {
		return nil
	}
	changed := *p
	changed.Values = slices.Clone(p.Values)
	changed.Values[i] = change(p.Values[i])
	return &changed
}

// before reports whether the scan can stop at a row that sorts after all the earlier ones in the index.
func (st *stop) before(row *match.Row) bool {
	if st.ended || st.found < st.want || st.field == nil || st.want == 0 {
		return st.ended || st.found >= st.want
	}
	blur := predicate.Blur(st.edge)
	return blur.IsPoint() || !predicate.Set{blur}.Contains(row.Field(st.field))
}

// see takes each row that the scan reads, and whether it has been found.
func (st *stop) see(row *match.Row, found bool) {
	s := st.selection
	if s.beyond(row) && (st.field == nil || predicate.Blur(s.Through.Values[0]).IsPoint()) {
		st.ended = true
	}
	if !found {
		return
	}
	st.found++
	if st.field == nil || st.found > st.want {
		return
	}
	first := s.Query.Order[0]
	value := row.Field(first.Field)
	if later := value.Compare(st.edge) > 0; st.found == 1 || later != first.Desc {
		st.edge = value
	}
}
