// Package view answers queries over a store, and works out the patch between two answers.
// The store only narrows the rows down. Go compares them, so every store has the same rules.
package view

import (
	"math"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// Rows are the rows of a transaction, with some replaced.
type Rows struct {
	Tx       *store.Tx
	Replaced map[store.Name][]byte // nil for an absent row
}

// Get returns the value of a row, or nil.
func (r Rows) Get(name store.Name) ([]byte, error) {
	if value, ok := r.Replaced[name]; ok {
		return value, nil
	}
	row, err := r.Tx.Get(name)
	return row.Value, err
}

// scan calls fn with each row of a table that filter selects, in any order.
func (r Rows) scan(table string, filter query.Filter, fn func(store.Row, *match.Row) error) error {
	matcher := match.Compile(filter)
	test := func(row store.Row) error {
		if fields := row.Fields(); matcher.Matches(fields) {
			return fn(row, fields)
		}
		return nil
	}
	for name, value := range r.Replaced {
		if in, _ := name.Split(); in == table && value != nil {
			if err := test(store.Row{Name: name, Value: value}); err != nil {
				return err
			}
		}
	}
	return r.Tx.Candidates(table, filter, func(row store.Row) error {
		if _, replaced := r.Replaced[row.Name]; replaced {
			return nil
		}
		return test(row)
	})
}

// Find returns the rows of a valid query that has no relations, in order.
func (r Rows) Find(q query.Query) ([]store.Row, error) {
	groups, err := r.load(q, nil)
	found := window(groups[query.Value{}], q)
	rows := make([]store.Row, len(found))
	for i, c := range found {
		rows[i] = c.Row
	}
	return rows, err
}

type candidate struct {
	store.Row
	position query.Position
}

// load returns the rows that may be in q's results, in order, grouped by the value of a
// field. With no field they are all under null.
func (r Rows) load(q query.Query, by query.Path) (map[query.Value][]candidate, error) {
	keep := end(q)
	if slices.ContainsFunc(q.Related, func(r query.Relation) bool { return r.Link == query.LinkJoin }) {
		keep = math.MaxInt // any row may turn out to yield no result
	}
	trim := func(group []candidate) []candidate {
		slices.SortFunc(group, func(a, b candidate) int { return match.Compare(q.Order, a.position, b.position) })
		return group[:min(keep, len(group))]
	}
	groups := map[query.Value][]candidate{}
	err := r.scan(q.Table, q.Filter, func(row store.Row, fields *match.Row) error {
		position := fields.Position(q.Order)
		if q.Start != nil && match.Compare(q.Order, position, *q.Start) <= 0 {
			return nil
		}
		var value query.Value
		if by != nil {
			value = fields.Field(by)
		}
		group := append(groups[value], candidate{row, position})
		if len(group)/2 > keep {
			group = trim(group)
		}
		groups[value] = group
		return nil
	})
	for value, group := range groups {
		groups[value] = trim(group)
	}
	return groups, err
}

// end returns how many results q looks at: those that it skips and those that it takes.
func end(q query.Query) int {
	if q.Take == nil || *q.Take > math.MaxInt-q.Skip {
		return math.MaxInt
	}
	return q.Skip + *q.Take
}

func window[T any](results []T, q query.Query) []T {
	return results[min(q.Skip, len(results)):min(end(q), len(results))]
}
