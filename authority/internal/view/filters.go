package view

import (
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// Matcher returns the test of whether a row may matter to v, which holds until one of the rows that it has
// read is written. It is exact for filter queries, and never true of a row that a condition hides.
func (v *View) Matcher(rows Rows) (func(table string, row *match.Row) bool, error) {
	f := newFilters(v.conditions)
	for _, s := range v.selections {
		// Only in a monotone query does a row that fails an Exists matter to nothing.
		if q := s.Query; hasExists(q.Filter) && newLevel(q).monotone() {
			var err error
			q.Filter, err = v.tighten(rows, q.Filter)
			if err != nil {
				return nil, err
			}
			s = &Selection{Query: q}
		}
		f.add(s)
	}
	return f.admit, nil
}

// tighten adds to each test for a related row a list of the values that can pass it, if they are few.
// So a write to a project that a user is no member of does not concern a query for their projects.
func (v *View) tighten(rows Rows, f query.Filter) (query.Filter, error) {
	return match.Resolve(f, func(relation *query.Relation) (_ query.Filter, err error) {
		near := direct(*relation)
		near.Query.Filter, err = v.tighten(rows, near.Query.Filter)
		if err != nil {
			return query.Filter{}, err
		}
		visible := near.Query.Limit(fewLinks + 1)
		if condition := v.conditions[visible.Table]; condition != nil {
			visible = narrowed(visible, condition.Query.Filter)
		}
		values, err := rows.linkable(visible, near.Foreign)
		test := query.Exists(near)
		if values != nil {
			test = narrowed(test, values.heldBy(near.Local))
		}
		return test.Filter, err
	})
}

// filters tells which rows may be in the answers to some selections.
type filters struct {
	byTable    map[string][]*Selection
	conditions conditions
}

func newFilters(c conditions) filters { return filters{map[string][]*Selection{}, c} }

// add takes the filters of s and of its relations.
func (f filters) add(s *Selection) filters {
	relations := match.Relations(s.Query)
	if len(s.Query.Related) > 0 {
		early, _ := match.Split(s.Query)
		s = &Selection{Query: early}
	}
	f.byTable[s.Query.Table] = append(f.byTable[s.Query.Table], s)
	for _, r := range relations {
		f.add(&Selection{Query: r.Query})
		if r.Junction != nil {
			f.add(&Selection{Query: r.Junction.Query})
		}
	}
	return f
}

// restrict takes selections of one table under a condition, unless that is nil.
func (f filters) restrict(selections []*Selection, condition *Selection) {
	if condition != nil {
		f.byTable[condition.Query.Table], f.conditions[condition.Query.Table] = selections, condition
	}
}

// each calls fn with the rows of each selection.
func (f filters) each(tx *store.Tx, fn Emit) error {
	for _, selections := range f.byTable {
		for _, s := range selections {
			if err := (Rows{Tx: tx, conditions: f.conditions}).each(s, fn); err != nil {
				return err
			}
		}
	}
	return nil
}

// match reports whether any filter selects row.
func (f filters) match(row store.Row) bool {
	table, _ := row.Name.Split()
	if row.Value == nil || f.byTable[table] == nil {
		return false
	}
	return f.admit(table, row.Fields())
}

func (f filters) admit(table string, row *match.Row) bool {
	selections := f.byTable[table]
	return selections != nil && f.conditions.allow(table, row) && slices.ContainsFunc(selections, func(s *Selection) bool { return s.admits(row) })
}
