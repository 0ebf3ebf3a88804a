package view

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A View decides which rows a client holds: its queries, as far as its user's conditions allow.
type View struct {
	selections map[string]*selection // by their lines
	conditions conditions
	parts      store.Parts     // the long lines
	again      map[string]bool // the selections to answer whole, even if the client has had them
}

// New returns a view of no rows.
func New() *View {
	return &View{selections: map[string]*selection{}, conditions: conditions{}, parts: store.Parts{}, again: map[string]bool{}}
}

// A selection is a query, and perhaps the last place in its order that it reaches.
type selection struct {
	Query   query.Query     `json:"query"`
	Through *query.Position `json:"through"`

	rest *selection // what the client says that it lacks, if it has the first rows through another
	line string
	node *predicate.Node // of the filter, which may be long, so it is made only when needed
}

func (s *selection) filter() predicate.Node {
	if s.node == nil {
		s.node = new(predicate.Of(s.Query.Filter))
	}
	return *s.node
}

// isFilter reports whether a row alone decides if s selects it.
func (s *selection) isFilter() bool {
	return s.Query.Skip == 0 && s.Query.Take == nil && len(s.Query.Related) == 0
}

// beyond reports whether a row comes after the last that s reaches.
func (s *selection) beyond(row *match.Row) bool {
	return s.Through != nil && match.Compare(s.Query.Order, row.Position(s.Query.Order), *s.Through) > 0
}

// admits reports whether a row of its table passes the filter of s, and is within its bounds.
func (s *selection) admits(row *match.Row) bool {
	q := s.Query
	return match.Of(s.filter()).Matches(row) && !s.beyond(row) && (q.Start == nil || match.Compare(q.Order, row.Position(q.Order), *q.Start) > 0)
}

// leadsTo reports whether s selects every row of a window that comes before the window's rest.
func (s *selection) leadsTo(window *selection) bool {
	q, rest := s.Query, window.rest.Query
	switch {
	case !s.isFilter() || q.Table != rest.Table || !reflect.DeepEqual(q.Filter, rest.Filter):
		return false
	case q.Start == nil && s.Through == nil:
		return true
	}
	return reflect.DeepEqual(q.Order, rest.Order) && reflect.DeepEqual(q.Start, window.Query.Start) &&
		(s.Through == nil || match.Compare(q.Order, *s.Through, *rest.Start) >= 0)
}

// conditions holds what the rows of each table must meet for the user to see them. A permission
// may list 100,000 values, so it is kept once, and not in each query.
type conditions map[string]*selection

func (c conditions) allow(table string, row *match.Row) bool {
	return c[table] == nil || c[table].admits(row)
}

// Add puts a valid query in v. With from or through, it has no limit and no relations. from is where
// the rows end that the client has through another query.
func (v *View) Add(q query.Query, from, through *query.Position, again bool) error {
	s := &selection{Query: q, Through: through}
	if from != nil {
		s.rest = &selection{Query: q, Through: through}
		s.rest.Query.Start = from
	}
	if s.isFilter() && q.Start == nil && through == nil {
		s.Query.Order = nil // it changes nothing about which rows are held
	}
	mark, value := "", any(s.Query)
	if through != nil {
		mark, value = boundedMark, s
	}
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	s.line = v.shorten(mark + string(text))
	v.selections[s.line] = s
	if again {
		v.again[s.line] = true
	}
	return nil
}

// Restrict hides the rows of a table that a valid filter does not select.
func (v *View) Restrict(table string, filter query.Filter) error {
	if filter.Op == query.OpAll {
		return nil
	}
	s := &selection{Query: query.Query{Table: table, Filter: filter}}
	text, err := json.Marshal(s.Query)
	s.line = v.shorten(conditionMark + string(text))
	v.conditions[table] = s
	return err
}

// AsksAgain reports whether v has a query to answer even if nothing has changed.
func (v *View) AsksAgain() bool { return len(v.again) > 0 }

// Last returns the place of the last row of a limited query with no offset or relations, or nil if
// it has fewer rows than its limit.
func (v *View) Last(tx *store.Tx, q query.Query) (*query.Position, error) {
	rows, err := Rows{Tx: tx, conditions: v.conditions}.Find(q)
	if err != nil || len(rows) == 0 || len(rows) < *q.Take {
		return nil, err
	}
	return new(rows[len(rows)-1].Fields().Position(q.Order)), nil
}

// identified returns the selections under names that differ wherever their rows may.
func (v *View) identified() map[string]*selection {
	all := make(map[string]*selection, len(v.selections))
	for _, s := range v.selections {
		all[v.identify(s)] = s
	}
	return all
}

func (v *View) identify(s *selection) string {
	lines := []string{s.line}
	for _, table := range Tables(s.Query) {
		if condition := v.conditions[table]; condition != nil {
			lines = append(lines, condition.line)
		}
	}
	return strings.Join(lines, "\n")
}

// Tables returns those that queries and their relations read, each once.
func Tables(queries ...query.Query) (tables []string) {
	for _, q := range queries {
		tables = append(tables, q.Table)
		for _, r := range q.Related {
			tables = append(tables, Tables(r.Query)...)
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

// filters tells which rows may be in the answers to some selections.
type filters struct {
	byTable    map[string][]*selection
	conditions conditions
}

func newFilters(c conditions) filters { return filters{map[string][]*selection{}, c} }

// add takes the filters of s and of its relations.
func (f filters) add(s *selection) filters {
	f.byTable[s.Query.Table] = append(f.byTable[s.Query.Table], s)
	for _, r := range s.Query.Related {
		f.add(&selection{Query: r.Query})
	}
	return f
}

// match reports whether any filter selects row.
func (f filters) match(row store.Row) bool {
	table, _ := row.Name.Split()
	if row.Value == nil || f.byTable[table] == nil {
		return false
	}
	fields := row.Fields()
	return slices.ContainsFunc(f.byTable[table], func(s *selection) bool { return s.admits(fields) }) && f.conditions.allow(table, fields)
}
