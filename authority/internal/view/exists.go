package view

import (
	"maps"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// One row alone cannot be tested for a related row. So the related rows are read first, and the test
// is resolved into a list of the values that they link by. Until then a scan lets every row through it.

// fewLinks is how many rows or values are worth listing to narrow down a search for others.
const fewLinks = 256

// Resolve returns a valid filter with no test for a related row, which selects the same of these rows as f.
func (r Rows) Resolve(f query.Filter) (query.Filter, error) {
	if !hasExists(f) {
		return f, nil
	}
	return r.resolveAmong(f, nil)
}

// resolve resolves the filter of a query with no joins. If few rows pass the rest of that filter, it
// reads only the rows that are related to those.
func (r Rows) resolve(q query.Query) (_ query.Query, err error) {
	if !hasExists(q.Filter) {
		return q, nil
	}
	var among []*match.Row
	if r.Reads == nil { // or it would seem to depend on all of those rows
		first, err := r.find(query.Query{Table: q.Table, Filter: q.Filter}.Limit(fewLinks + 1))
		if err != nil {
			return q, err
		}
		if len(first) <= fewLinks {
			among = fieldsOf(first)
		}
	}
	q.Filter, err = r.resolveAmong(q.Filter, among)
	return q, err
}

// resolveAmong returns a filter that is right for some rows, or for all if those are nil.
func (r Rows) resolveAmong(f query.Filter, among []*match.Row) (query.Filter, error) {
	return match.Resolve(f, func(relation *query.Relation) (query.Filter, error) {
		near := direct(*relation)
		if among != nil {
			near.Query = narrowed(near.Query, linksOf(among, near.Local).in(near.Foreign))
		}
		q, err := r.resolve(near.Query)
		if err != nil {
			return query.Filter{}, err
		}
		found, err := r.linkable(q, near.Foreign)
		return found.heldBy(near.Local), err
	})
}

// linkable returns the values that the rows of q have in a field. If q has a limit and reaches it,
// the result is nil.
func (r Rows) linkable(q query.Query, field query.Path) (links, error) {
	read := func() (links, error) {
		found, count := links{}, 0
		err := r.scan(&Selection{Query: q}, match.End(q), func(_ store.Row, fields *match.Row) error {
			found.add(fields.Field(field))
			count++
			return nil
		})
		if count >= match.End(q) {
			return nil, err
		}
		return found, err
	}
	if r.Reads == nil {
		return read()
	}
	return r.Reads.linkable(q, field, read)
}

// direct returns the relation of a test with no junction. A row has a related row through a junction
// if it has a row of the junction which has one.
func direct(r query.Relation) query.Relation {
	near, far := match.Direct("", r)
	if far != nil {
		near.Query = narrowed(near.Query, query.Exists(*far).Filter)
	}
	return near
}

func narrowed(q query.Query, f query.Filter) query.Query {
	q.Filter = query.Filter{Op: query.OpAnd, Of: []query.Filter{q.Filter, f}}
	return q
}

func hasExists(f query.Filter) bool {
	return f.Op == query.OpExists || slices.ContainsFunc(f.Of, hasExists)
}

func fieldsOf(rows []store.Row) []*match.Row {
	fields := make([]*match.Row, len(rows))
	for i, row := range rows {
		fields[i] = row.Fields()
	}
	return fields
}

// links are values that relate rows. Each is under its canonical form, in its least spelling, so that
// the same rows give the same filter in whatever order they are read.
type links map[query.Value]query.Value

func linksOf(rows []*match.Row, field query.Path) links {
	l := links{}
	for _, row := range rows {
		l.add(row.Field(field))
	}
	return l
}

func (l links) add(v query.Value) {
	if old, known := l[v.Canonical()]; match.Links(v) && (!known || v.IsTime() && v.String() < old.String()) {
		l[v.Canonical()] = v
	}
}

func (l links) has(v query.Value) bool {
	_, known := l[v.Canonical()]
	return known
}

// in returns a filter for at least the rows that have one of l in a field.
func (l links) in(field query.Path) query.Filter {
	return query.Filter{Op: query.OpIn, Field: field, Values: slices.Collect(maps.Values(l))}
}

// heldBy returns the filter for exactly those rows. It is never unknown.
func (l links) heldBy(field query.Path) query.Filter {
	return match.Linked(field, slices.SortedFunc(maps.Values(l), query.Value.Compare))
}
