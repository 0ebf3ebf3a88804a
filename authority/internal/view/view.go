package view

import (
	"encoding/json"
	"reflect"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// A View decides which rows a client holds: its queries, as far as its user's conditions allow.
type View struct {
	selections map[string]*Selection // by their lines
	conditions conditions
	parts      store.Parts       // the long lines
	again      map[string]bool   // the selections to answer whole, even if the client has had them
	notes      map[string]string // by their lines
}

// New returns a view of no rows.
func New() *View {
	return &View{selections: map[string]*Selection{}, conditions: conditions{}, parts: store.Parts{}, again: map[string]bool{}, notes: map[string]string{}}
}

// A Selection is a query, and perhaps the last place in its order that it reaches. It never
// changes, so any number of views may share it.
type Selection struct {
	Query   query.Query     `json:"query"`
	Through *query.Position `json:"through"`

	rest *Selection // what the client says that it lacks, if it has the first rows through another
	line string
	part []byte // what line stands for, if that is long

	compile sync.Once
	node    predicate.Node // of the filter, which may be long, so it is made only when needed

	nestOnce sync.Once
	nestName nest
}

// Select returns the selection of a valid query. With from or through, that has no limit and no
// relations. from is where the rows end that the client has through another query.
func Select(q query.Query, from, through *query.Position) (*Selection, error) {
	s := &Selection{Query: q, Through: through}
	if from != nil {
		s.rest = &Selection{Query: q, Through: through}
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
	s.setLine(mark + string(text))
	return s, err
}

func (s *Selection) filter() predicate.Node {
	s.compile.Do(func() { s.node = predicate.Of(s.Query.Filter) })
	return s.node
}

// isFilter reports whether a row alone decides if s selects it.
func (s *Selection) isFilter() bool {
	return s.Query.Skip == 0 && s.Query.Take == nil && !Relates(s.Query)
}

// beyond reports whether a row comes after the last that s reaches.
func (s *Selection) beyond(row *match.Row) bool {
	return s.Through != nil && match.Compare(s.Query.Order, row.Position(s.Query.Order), *s.Through) > 0
}

// admits reports whether a row of its table passes the filter of s, and is within its bounds.
func (s *Selection) admits(row *match.Row) bool {
	q := s.Query
	return match.Of(s.filter()).Matches(row) && !s.beyond(row) && row.PastStart(q)
}

// leadsTo reports whether s selects every row of a window that comes before the window's rest.
func (s *Selection) leadsTo(window *Selection) bool {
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
type conditions map[string]*Selection

func (c conditions) allow(table string, row *match.Row) bool {
	return c[table] == nil || c[table].admits(row)
}

// same reports whether c and other are alike for all the tables that q reads.
func (c conditions) same(other conditions, q query.Query) bool {
	return !slices.ContainsFunc(match.Scans(q), func(scan match.Scan) bool {
		a, b := c[scan.Table], other[scan.Table]
		return a != b && (a == nil || b == nil || a.line != b.line)
	})
}

// less returns the condition for the rows of a table that c allows and other does not, or nil if
// there surely are none.
func (c conditions) less(other conditions, table string) *Selection {
	if other[table] == nil {
		return nil
	}
	var allowed predicate.Node
	if c[table] != nil {
		allowed = c[table].filter()
	}
	if allowed.Implies(other[table].filter()) {
		return nil
	}
	s := &Selection{Query: query.Query{Table: table}}
	s.compile.Do(func() {
		s.node = predicate.Node{Op: predicate.And, Of: []predicate.Node{allowed, other[table].filter().Not()}}
	})
	return s
}

// Add puts a selection in v. With again, it is answered whole even to a client that has had it.
func (v *View) Add(s *Selection, again bool) {
	v.selections[s.line] = s
	v.keepPart(s)
	if again {
		v.again[s.line] = true
	}
}

// Restrict hides the rows of a table that a valid, resolved filter does not select.
func (v *View) Restrict(table string, filter query.Filter) error {
	if filter.Op == query.OpAll {
		return nil
	}
	s := &Selection{Query: query.Query{Table: table, Filter: filter}}
	text, err := json.Marshal(s.Query)
	s.setLine(conditionMark + string(text))
	v.keepPart(s)
	v.conditions[table] = s
	return err
}

// AsksAgain reports whether v has a query to answer even if nothing has changed.
func (v *View) AsksAgain() bool { return len(v.again) > 0 }

// DiffersFromFormat1 reports whether v may have other rows than when times compared as text and long numbers as floats.
func (v *View) DiffersFromFormat1() bool {
	for _, selections := range []map[string]*Selection{v.selections, v.conditions} {
		for _, s := range selections {
			q := s.Query
			// Any row may have such a value in a field that it is ordered or related by.
			byRows := len(q.Related) > 0 || len(q.Order) > 0 && !s.isFilter()
			if byRows || match.TurnsOnTimes(q.Filter) || match.TurnsOnNumbers(q.Filter) || match.Moved(q.Start) || match.Moved(s.Through) {
				return true
			}
		}
	}
	return false
}

// Last returns the place of the last row of a limited query with no offset or relations, or nil if
// it has fewer rows than its limit.
func (v *View) Last(tx *store.Tx, q query.Query) (*query.Position, error) {
	rows, err := Rows{Tx: tx, conditions: v.conditions}.Find(q)
	if err != nil || len(rows) == 0 || len(rows) < *q.Take {
		return nil, err
	}
	return new(rows[len(rows)-1].Fields().Position(q.Order)), nil
}

// Tables returns those that queries and their relations read, each once.
func Tables(queries ...query.Query) (tables []string) {
	for _, q := range queries {
		for _, scan := range match.Scans(q) {
			tables = append(tables, scan.Table)
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

// Relates reports whether q has a relation, or tests for one.
func Relates(q query.Query) bool { return len(q.Related) > 0 || hasExists(q.Filter) }
