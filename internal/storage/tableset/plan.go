package tableset

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// mostSeeks bounds the combinations of listed values that a plan seeks one by one. The values of
// one field alone may be more.
const mostSeeks = 4096

// A plan says how one index serves a filter and an order. The zero value reads the index by key.
type plan struct {
	index  Index
	listed [][]query.Value // for its first fields, the values that the filter lists
	keys   []string        // if not nil, the only keys that the filter allows, in order

	// bounds says which values of its fields are worth reading. If the first field has many values,
	// one of them must be in the set that bounds gives for it.
	bounds predicate.Node

	// loose says that the field after the listed ones has too many spans to seek each under each
	// of those. The plan reads from the first to the last.
	loose bool

	narrowing int // a guess at how few rows it reads: the higher, the fewer
	ordered   int // how many fields after the listed ones begin the order
}

// rest returns the fields of the index that follow the listed ones.
func (p plan) rest() []query.Path { return p.index.Fields[len(p.listed):] }

// values returns those that p reads of one of the fields after the listed ones.
func (p plan) values(level int) predicate.Set {
	set := p.bounds.Values(p.rest()[level])
	if p.loose && len(set) > 0 {
		return predicate.Set{{Lo: set[0].Lo, Hi: set[len(set)-1].Hi}}
	}
	return set
}

// gives reports whether p's entries are in an order, as far as that has terms.
func (p plan) gives(order []query.Sort) bool {
	if len(order) > 0 {
		return p.ordered > 0
	}
	return len(p.rest()) == 0 && !slices.ContainsFunc(p.listed, func(values []query.Value) bool { return len(values) > 1 })
}

// choose returns the best plan. Without statistics it supposes that listed values
// select fewer rows than a range, and that any seek beats an order.
func choose(indexes []Index, table string, filter predicate.Node, order []query.Sort) (best plan) {
	best.bounds = filter
	if keys, listed := filter.Values(nil).Points(); listed {
		best.keys, best.narrowing = make([]string, len(keys)), 1
		for i, key := range keys {
			best.keys[i] = key.String()
		}
		slices.Sort(best.keys)
		return best
	}
	for _, ix := range indexes {
		if !ix.serves(table) {
			continue
		}
		bounds, usable := boundsFor(ix, filter)
		if p := planFor(ix, bounds, order); usable && slices.Compare(p.merit(), best.merit()) > 0 {
			best = p
		}
	}
	return best
}

func (p plan) merit() []int { return []int{p.narrowing, p.ordered, -len(p.index.Fields)} }

// boundsFor returns a plan's bounds. An index on many values is usable only if the filter needs one
// of them, since a row that has none has no entry.
func boundsFor(ix Index, filter predicate.Node) (bounds predicate.Node, usable bool) {
	if !ix.many() {
		return filter, true
	}
	var best predicate.Set
	for _, n := range filter.Operands(predicate.And) {
		if n.Op == predicate.Has && hasAllOf(ix.Fields[0], n.Field) && (best == nil || slices.Compare(rarity(n.Set), rarity(best)) > 0) {
			best = n.Set
		}
	}
	return predicate.Node{Of: []predicate.Node{filter, {Op: predicate.In, Field: ix.Fields[0], Set: best}}}, best != nil
}

// hasAllOf reports whether each of the many values of one field is among those of another.
func hasAllOf(indexed, field query.Path) bool {
	if derived.KindOf(indexed) != derived.Words || derived.KindOf(field) != derived.Words {
		return slices.Equal(indexed, field)
	}
	outside := func(source string) bool { return !slices.Contains(indexed[1:], source) }
	return len(indexed) == 1 || len(field) > 1 && !slices.ContainsFunc(field[1:], outside)
}

// rarity guesses that few values, and long words, are in few rows.
func rarity(set predicate.Set) []int {
	whole := 0
	if set[0].IsPoint() {
		whole = 1
	}
	return []int{-len(set), len(set[0].Lo.Value.String()) + whole}
}

// repeats reports whether p may find one row under several of its values.
func (p plan) repeats() bool { return p.index.many() && (len(p.listed) == 0 || len(p.listed[0]) > 1) }

func planFor(ix Index, filter predicate.Node, order []query.Sort) plan {
	p, seeks := plan{index: ix, bounds: filter}, 1
	for _, field := range ix.Fields {
		set := filter.Values(field)
		values, listed := set.Points()
		switch {
		case listed:
			p.narrowing += 2
		case narrows(set):
			p.narrowing++
		}
		// Several values of the field that begins the order are walked in that order instead.
		walked := len(values) > 1 && len(order) > 0 && slices.Equal(field, order[0].Field)
		p.loose = seeks > 1 && seeks*len(set) > max(seeks, mostSeeks)
		if !listed || walked || p.loose {
			break
		}
		p.listed = append(p.listed, values)
		seeks *= len(values)
	}
	rest := p.rest()
	for p.ordered < min(len(rest), len(order)) && slices.Equal(rest[p.ordered], order[p.ordered].Field) {
		p.ordered++
	}
	return p
}

// narrows reports whether a set is worth a seek. Those of "not equal" and of a pattern with no
// prefix are not: they hold nearly every row.
func narrows(set predicate.Set) bool {
	set = set.Intersect(notNull())
	if len(set) == 0 {
		return true
	}
	hull := predicate.Span{Lo: set[0].Lo, Hi: set[len(set)-1].Hi}
	return hull != notNull()[0] && hull != predicate.OfKind(query.String)
}

// enforces reports whether p finds only rows for which n, a part of its filter, holds.
func (p plan) enforces(n predicate.Node) bool {
	if n.Op == predicate.Has && p.index.many() {
		return slices.Equal(n.Field, p.index.Fields[0]) && slices.Equal(n.Set, p.bounds.Values(n.Field))
	}
	if n.Op != predicate.In {
		return false
	}
	if n.Field == nil {
		return p.keys != nil
	}
	i := slices.IndexFunc(p.index.Fields, func(field query.Path) bool { return slices.Equal(field, n.Field) })
	return i >= 0 && i < len(p.listed) || i == len(p.listed) && !p.loose
}

const mostBranches = 32

// branches returns the operands of an OR in the filter, if an index narrows each of them down.
func branches(indexes []Index, table string, filter predicate.Node) []predicate.Node {
	scans := func(branch predicate.Node) bool { return choose(indexes, table, branch, nil).narrowing == 0 }
	for _, n := range filter.Operands(predicate.And) {
		if n.Op == predicate.Or && len(n.Of) <= mostBranches && !slices.ContainsFunc(n.Of, scans) {
			return n.Of
		}
	}
	return nil
}

// unpinned drops the terms of an order whose fields the filter pins to one value,
// and their values from the cursor.
func unpinned(filter predicate.Node, q query.Query) (order []query.Sort, start *query.Position) {
	if q.Start != nil {
		start = &query.Position{Key: q.Start.Key, Before: q.Start.Before}
	}
	for i, term := range q.Order {
		set := filter.Values(term.Field)
		if len(set) == 1 && set[0].IsPoint() && (start == nil || set.Contains(q.Start.Values[i])) {
			continue
		}
		order = append(order, term)
		if start != nil {
			start.Values = append(start.Values, q.Start.Values[i])
		}
	}
	return order, start
}
