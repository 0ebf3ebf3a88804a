package match

import (
	"cmp"
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/query"
)

// A Scan is a table that a query reads. The empty collection is the query's own.
type Scan struct{ Collection, Table string }

// Scans returns the tables that q reads, its own first, with any repeats.
func Scans(q query.Query) []Scan { return scans(nil, "", q) }

func scans(all []Scan, collection string, q query.Query) []Scan {
	all = append(all, Scan{collection, q.Table})
	for _, r := range Relations(q) {
		if r.Junction != nil {
			all = scans(all, cmp.Or(r.Junction.Collection, collection), r.Junction.Query)
		}
		all = scans(all, cmp.Or(r.Collection, collection), r.Query)
	}
	return all
}

// Relations returns q's joins and includes, and then those that its own filter tests for.
func Relations(q query.Query) []query.Relation { return tested(slices.Clip(q.Related), q.Filter) }

func tested(all []query.Relation, f query.Filter) []query.Relation {
	if f.Relation != nil {
		all = append(all, *f.Relation)
	}
	for _, operand := range f.Of {
		all = tested(all, operand)
	}
	return all
}

// Direct returns a relation of a row in a collection with no junction. If r has one, the result relates
// the row to the junction's rows, and far relates those to r's. Both name their collections, unless
// that is the empty one.
func Direct(collection string, r query.Relation) (near query.Relation, far *query.Relation) {
	r.Collection = cmp.Or(r.Collection, collection)
	if r.Junction == nil {
		return r, nil
	}
	j := r.Junction
	near = query.Relation{Link: r.Link, As: r.As, Collection: cmp.Or(j.Collection, collection), Local: r.Local, Foreign: j.Local, Query: j.Query}
	return near, &query.Relation{Link: query.LinkJoin, As: r.As, Collection: r.Collection, Local: j.Foreign, Foreign: r.Foreign, Query: r.Query}
}

// Linked returns the filter for the rows whose field has one of some values that link. It is never unknown.
func Linked(field query.Path, values []query.Value) query.Filter {
	known := query.Filter{Op: query.OpNot, Of: []query.Filter{{Op: query.OpNull, Field: field}}}
	return query.Filter{Op: query.OpAnd, Of: []query.Filter{known, {Op: query.OpIn, Field: field, Values: values}}}
}

// Resolve replaces each test for a related row by the filter that linked returns for it.
func Resolve(f query.Filter, linked func(*query.Relation) (query.Filter, error)) (resolved query.Filter, err error) {
	if f.Op == query.OpExists {
		return linked(f.Relation)
	}
	f.Of = slices.Clone(f.Of)
	for i := 0; i < len(f.Of) && err == nil; i++ {
		f.Of[i], err = Resolve(f.Of[i], linked)
	}
	return f, err
}

// Late is the part of a query that needs its joined rows. Its fields are those of a row that has
// each of them under its [JoinedName], so that they hide none of the row's own.
type Late struct {
	Filter query.Filter
	Order  []query.Sort // if not nil, it has taken the whole order and the cursor
	Start  *query.Position
}

// JoinedName begins with a noncharacter, which no real field's name has.
func JoinedName(as string) string { return "\ufdd1" + as }

// Split returns q without the part that needs its joined rows, and that part or nil.
func Split(q query.Query) (early query.Query, late *Late) {
	if len(q.Related) == 0 {
		return q, nil
	}
	own, joined := query.Filter{Op: query.OpAnd}, Late{Filter: query.Filter{Op: query.OpAnd}}
	for _, f := range conjuncts(q.Filter) {
		r := renamer{related: q.Related}
		if renamed := r.filter(f); r.used {
			joined.Filter.Of = append(joined.Filter.Of, renamed)
		} else {
			own.Of = append(own.Of, f)
		}
	}
	r, order := renamer{related: q.Related}, slices.Clone(q.Order)
	for i := range order {
		order[i].Field = r.path(order[i].Field)
	}
	switch {
	case r.used:
		joined.Order, joined.Start, q.Order, q.Start = order, q.Start, nil, nil
	case joined.Filter.Of == nil:
		return q, nil
	}
	q.Filter = own
	return q, &joined
}

func conjuncts(f query.Filter) (all []query.Filter) {
	if f.Op != query.OpAnd {
		return []query.Filter{f}
	}
	for _, operand := range f.Of {
		all = append(all, conjuncts(operand)...)
	}
	return all
}

// A renamer puts joined rows' fields under their joined names, and notes whether there were any.
type renamer struct {
	related []query.Relation
	used    bool
}

func (r *renamer) filter(f query.Filter) query.Filter {
	f.Field, f.Of = r.path(f.Field), slices.Clone(f.Of)
	for i := range f.Of {
		f.Of[i] = r.filter(f.Of[i])
	}
	if f.Relation != nil {
		relation := *f.Relation
		relation.Local = r.path(relation.Local)
		f.Relation = &relation
	}
	return f
}

func (r *renamer) path(p query.Path) query.Path {
	joins := func(to query.Relation) bool {
		// A join that is named for its local field leaves the bare name to that field.
		return to.Link != query.LinkInclude && to.As == p[0] && (len(p) > 1 || !slices.Equal(p, to.Local))
	}
	switch p = slices.Clone(p); {
	case derived.KindOf(p) != derived.None:
		sources := derived.Sources(p)
		for i := range sources {
			sources[i] = r.path(query.ParsePath(sources[i])).String()
		}
	case len(p) > 0 && slices.ContainsFunc(r.related, joins):
		p[0], r.used = JoinedName(p[0]), true
	}
	return p
}

// Reads reports whether q, or one of its relations, looks at a top-level field.
func Reads(q query.Query, name string) bool {
	var is func(query.Path) bool
	is = func(p query.Path) bool {
		if derived.KindOf(p) == derived.None {
			return len(p) > 0 && p[0] == name
		}
		return slices.ContainsFunc(derived.Sources(p), func(source string) bool { return is(query.ParsePath(source)) })
	}
	var filters func(query.Filter) bool
	filters = func(f query.Filter) bool { return is(f.Field) || slices.ContainsFunc(f.Of, filters) }
	var relates func(query.Relation) bool
	relates = func(r query.Relation) bool {
		return is(r.Local) || is(r.Foreign) || Reads(r.Query, name) || r.Junction != nil && relates(*r.Junction)
	}
	if g := q.Group; g != nil && (slices.ContainsFunc(g.By, is) || slices.ContainsFunc(g.Totals, func(t query.Total) bool { return is(t.Field) })) {
		return true
	}
	return filters(q.Filter) || slices.ContainsFunc(Relations(q), relates) ||
		q.Group == nil && slices.ContainsFunc(q.Order, func(s query.Sort) bool { return is(s.Field) })
}
