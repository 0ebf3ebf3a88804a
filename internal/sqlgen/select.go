// Package sqlgen turns a query into SQL for a table of this shape:
//
//	CREATE TABLE t(tbl TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, ...);
//	CREATE UNIQUE INDEX t_key ON t(tbl, key);
//
// Each value is a row in the stored form of package rowjson. The SQL calls only
// functions that are built into SQLite.
//
// The file has no statistics, without which SQLite would rather scan in key order
// than seek and sort. So this package picks the index and the bounds, and hides the
// rest of the filter from SQLite's planner behind a unary plus.
package sqlgen

import (
	"math"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/predicate"
	"github.com/claimcache/claimcache/query"
)

// Select returns the statement that yields the rowid, key and value of each row of
// a valid query, in order. It ignores q.Related. Every one of indexes must exist on
// table. Values and limits are arguments, so queries of one shape share their text.
func Select(table string, indexes []Index, q query.Query) (sql string, args []any) {
	s := newStatement(table, indexes, q)
	parts := s.parts()
	selects := make([]string, len(parts))
	for i, part := range parts {
		selects[i] = "SELECT rowid, key, value" + part.from + orderBy(part.order)
	}
	if len(parts) > 1 {
		// A subquery keeps its order if it has a limit. UNION ALL then runs them
		// in turn, and starts none that the page does not need.
		most := -1
		if q.Take != nil && *q.Take <= math.MaxInt-q.Skip {
			most = *q.Take + q.Skip
		}
		limit := " LIMIT " + s.integer(most)
		for i := range selects {
			selects[i] = "SELECT * FROM (" + selects[i] + limit + ")"
		}
	}
	sql = strings.Join(selects, " UNION ALL ") + s.window(q)
	return sql, s.args
}

// Count returns the statement that yields the number of rows that [Select] would.
func Count(table string, indexes []Index, q query.Query) (sql string, args []any) {
	if q.Start == nil {
		q.Order = nil
	}
	s := newStatement(table, indexes, q)
	parts, window := s.parts(), s.window(q)
	if len(parts) == 1 && window == "" {
		return "SELECT count(*)" + parts[0].from, s.args
	}
	selects := make([]string, len(parts))
	for i, part := range parts {
		selects[i] = "SELECT 1" + part.from
	}
	return "SELECT count(*) FROM (" + strings.Join(selects, " UNION ALL ") + window + ")", s.args
}

type statement struct {
	params
	plan
	filter predicate.Node
	order  []query.Sort
	start  *query.Position
	from   string // the FROM clause, and the conditions that all parts share
}

func newStatement(table string, indexes []Index, q query.Query) *statement {
	s := &statement{filter: predicate.Of(q.Filter), from: " FROM " + identifier(table)}
	s.order, s.start = unpinned(s.filter, q)
	s.plan = choose(indexes, s.filter, s.order)
	if s.index.Fields != nil {
		s.from += " INDEXED BY " + s.index.name(table)
	}
	s.from += " WHERE tbl = " + s.bind(q.Table)

	sought := s.index.Fields[:len(s.listed)]
	for i, field := range sought {
		s.from += " AND " + s.oneOf(field, s.listed[i])
	}
	if s.index.Fields == nil {
		if keys, ok := s.filter.Values(nil).Points(); ok && keys != nil {
			s.from += " AND " + s.among("key", keys)
			sought = []query.Path{nil}
		}
	}
	var rest []string
	for _, n := range s.filter.Operands(predicate.And) {
		if n.Op != predicate.In || !slices.ContainsFunc(sought, func(f query.Path) bool { return slices.Equal(f, n.Field) }) {
			rest = append(rest, s.condition(n))
		}
	}
	if rest != nil {
		s.from += " AND +(" + all(rest...) + ")"
	}
	return s
}

func (s *statement) oneOf(field query.Path, values []query.Value) string {
	if values[0].Kind() == query.Null {
		return column(field) + " IS NULL"
	}
	return s.among(column(field), values)
}

// A part is one seek. The result is the rows of each part in turn.
type part struct {
	from  string
	order []query.Sort
}

// parts splits the rows after a cursor into runs that are each adjacent in the index,
// so that a page costs the same however many rows tie with the cursor. For an order
// on a and b they are: the same a and b, the same a and a later b, and a later a.
func (s *statement) parts() []part {
	if s.start == nil {
		return []part{{s.from + s.bounds(), s.order}}
	}
	var parts []part
	from := s.from
	for i, term := range s.order[:s.ordered] {
		v := s.start.Values[i]
		parts = append(s.later(from, i), parts...)
		from += " AND " + column(term.Field) + " IS " + s.bind(argument(v))
	}
	if s.ordered == 0 {
		from += s.bounds()
	}
	order := s.order[s.ordered:]
	after := s.after(order, query.Position{Values: s.start.Values[s.ordered:], Key: s.start.Key})
	if len(order) > 0 {
		after = "+(" + after + ")"
	}
	return append([]part{{from + " AND " + after, order}}, parts...)
}

// later returns the parts for the rows that term i of the order puts after the cursor.
func (s *statement) later(from string, i int) (parts []part) {
	term := s.order[i]
	set := s.filter.Values(term.Field).Intersect(beyond(term, s.start.Values[i]))
	if values := set.Intersect(notNull()); len(values) > 0 {
		parts = append(parts, part{from + " AND " + s.within(column(term.Field), hull(values)), s.order[i:]})
	}
	if set.Contains(query.Value{}) { // only when descending, where nulls come last
		parts = append(parts, part{from + " AND " + column(term.Field) + " IS NULL", s.order[i+1:]})
	}
	return parts
}

func (s *statement) bounds() string {
	if !s.ranged {
		return ""
	}
	field := s.index.Fields[len(s.listed)]
	return " AND " + s.within(column(field), hull(s.filter.Values(field)))
}

func orderBy(order []query.Sort) string {
	var terms strings.Builder
	for _, term := range order {
		terms.WriteString(column(term.Field))
		if term.Desc {
			terms.WriteString(" DESC")
		}
		terms.WriteString(", ")
	}
	return " ORDER BY " + terms.String() + "key"
}

func (s *statement) window(q query.Query) string {
	switch {
	case q.Take != nil:
		return " LIMIT " + s.integer(*q.Take) + " OFFSET " + s.integer(q.Skip)
	case q.Skip > 0:
		return " LIMIT -1 OFFSET " + s.integer(q.Skip)
	default:
		return ""
	}
}

// integer casts, because SQLite compiles a statement again whenever a bare limit is bound.
func (s *statement) integer(n int) string { return "CAST(" + s.bind(int64(n)) + " AS INTEGER)" }
