// Package view answers queries over a store, and works out the patch between two answers.
// The store only narrows the rows down. Go compares them, so every store has the same rules.
package view

import (
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// Rows are the rows of a transaction, with some replaced.
type Rows struct {
	Tx       *store.Tx
	Replaced map[store.Name][]byte // nil for an absent row
	Reads    *Reads                // if it is set, it remembers what is read, and answers what it can

	conditions conditions
}

// Get returns the value of a row, or nil.
func (r Rows) Get(name store.Name) ([]byte, error) {
	get := func() ([]byte, error) {
		if value, ok := r.Replaced[name]; ok {
			return value, nil
		}
		row, err := r.Tx.Get(name)
		return row.Value, err
	}
	if r.Reads == nil {
		return get()
	}
	return r.Reads.rows.get(name, get)
}

// scan calls fn with rows that s admits and the user may see, in any order. Among them are the first
// that are wanted in its order, or all.
func (r Rows) scan(s *Selection, want int, fn func(store.Row, *match.Row) error) error {
	q := s.Query
	visible := func(fields *match.Row) bool { return s.admits(fields) && r.conditions.allow(q.Table, fields) }
	for name, value := range r.Replaced {
		if in, _ := name.Split(); in != q.Table || value == nil {
			continue
		}
		row := store.Row{Name: name, Value: value}
		if fields := row.Fields(); visible(fields) {
			if err := fn(row, fields); err != nil {
				return err
			}
		}
	}
	filter := s.filter()
	if condition := r.conditions[q.Table]; condition != nil {
		filter = predicate.Node{Op: predicate.And, Of: []predicate.Node{filter, condition.filter()}}
	}
	if _, err := r.Tx.Head(); err != nil { // which lists the indexes
		return err
	}
	search, stop := plan(r.Tx, s, filter, want)
	return r.Tx.Candidates(search, func(row store.Row, apart bool) error {
		fields := row.Fields()
		if apart && stop.before(fields) {
			return store.ErrEnough
		}
		_, replaced := r.Replaced[row.Name]
		found := !replaced && visible(fields)
		stop.see(fields, found)
		if !found {
			return nil
		}
		return fn(row, fields)
	})
}

// Find returns the rows of a valid query that has no joins or includes, in order.
func (r Rows) Find(q query.Query) ([]store.Row, error) {
	q, err := r.resolve(q)
	if err != nil {
		return nil, err
	}
	if r.Reads != nil {
		return r.Reads.find(q, r.find)
	}
	return r.find(q)
}

func (r Rows) find(q query.Query) ([]store.Row, error) {
	groups, err := r.load(q, nil, match.End(q))
	found := match.Window(groups[query.Value{}], q)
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

// load returns the first rows that pass q's filter, in order, grouped by the canonical value of a
// field. With no field they are all under null.
func (r Rows) load(q query.Query, by query.Path, keep int) (map[query.Value][]candidate, error) {
	trim := func(group []candidate) []candidate {
		slices.SortFunc(group, func(a, b candidate) int { return match.Compare(q.Order, a.position, b.position) })
		return group[:min(keep, len(group))]
	}
	groups := map[query.Value][]candidate{}
	want := keep
	if by != nil {
		want = store.All // each group has a limit of its own
	}
	err := r.scan(&Selection{Query: q}, want, func(row store.Row, fields *match.Row) error {
		var value query.Value
		if by != nil {
			value = fields.Field(by).Canonical()
		}
		group := append(groups[value], candidate{row, fields.Position(q.Order)})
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
