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

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// Select returns the statement that yields the key and value of each row of
// a valid query, in order. It ignores q.Related. Every one of indexes must exist on
// table. Values and limits are arguments, so queries of one shape share their text.
// Only rows that meet every SQL condition in also are considered.
func Select(table string, indexes []Index, q query.Query, also ...string) (sql string, args []any) {
	return newStatement(table, indexes, q, also).inOrder("key, value", q)
}

// Values is [Select] for a caller that needs no keys, and can sort. If the rows are all to be
// visited and put in order of key, that is far quicker outside SQLite: the statement then yields
// keys and values as they are stored, and sorted is false. Otherwise it yields only values.
func Values(table string, indexes []Index, q query.Query, also ...string) (sql string, args []any, sorted bool) {
	s := newStatement(table, indexes, q, also)
	if s.scans && q.Table == "" && len(s.order) == 0 && q.Start == nil && q.Take == nil && q.Skip == 0 {
		return "SELECT key, value FROM " + identifier(table) + " NOT INDEXED WHERE tbl = ?1" + s.rest, s.args, false
	}
	sql, args = s.inOrder("value", q)
	return sql, args, true
}

func (s *statement) inOrder(columns string, q query.Query) (sql string, args []any) {
	parts := s.parts()
	selects := make([]string, len(parts))
	for i, part := range parts {
		selects[i] = "SELECT " + columns + part.from + s.rest + orderBy(part.order)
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
func Count(table string, indexes []Index, q query.Query, also ...string) (sql string, args []any) {
	if q.Start == nil {
		q.Order = nil
	}
	s := newStatement(table, indexes, q, also)
	parts, window := s.parts(), s.window(q)
	if len(parts) == 1 && window == "" {
		return "SELECT count(*)" + parts[0].from + s.rest, s.args
	}
	selects := make([]string, len(parts))
	for i, part := range parts {
		selects[i] = "SELECT 1" + part.from + s.rest
	}
	return "SELECT count(*) FROM (" + strings.Join(selects, " UNION ALL ") + window + ")", s.args
}

type statement struct {
	params
	plan
	filter  predicate.Node
	order   []query.Sort
	start   *query.Position
	limited bool
	scans   bool   // no index narrows the rows
	from    string // the FROM clause, and the start of the seek that all parts share
	rest    string // the conditions that no seek enforces
}

func newStatement(table string, indexes []Index, q query.Query, also []string) *statement {
	s := &statement{filter: predicate.Of(q.Filter), limited: q.Take != nil}
	s.order, s.start = unpinned(s.filter, q)
	s.plan = choose(indexes, s.filter, s.order)
	tbl := s.bind(q.Table)
	plans := alternatives(indexes, s.filter, s.plan)
	s.scans = plans == nil && s.fields == nil
	if plans != nil {
		selects := make([]string, len(plans))
		for i, p := range plans {
			selects[i] = "SELECT rowid" + s.seek(table, tbl, p) + s.bounds(p)
		}
		s.plan = plan{}
		s.from = " FROM " + identifier(table) + " NOT INDEXED WHERE rowid IN (" + strings.Join(selects, " UNION ALL ") + ")"
	} else if s.readsEveryRow(q) {
		s.from = " FROM " + identifier(table) + " NOT INDEXED WHERE tbl = " + tbl
	} else {
		s.from = s.seek(table, tbl, s.plan)
	}
	rest := slices.Clone(also)
	for _, n := range s.filter.Operands(predicate.And) {
		if !s.enforces(n) {
			rest = append(rest, s.condition(n))
		}
	}
	if len(rest) > 0 {
		s.rest = " AND +(" + all(rest...) + ")"
	}
	return s
}

// readsEveryRow reports whether no index helps and no limit ends the scan early. Rows
// are then read much faster as they are stored than in order of key. A named table may
// be a small share of what is stored, so it keeps to the index on keys.
func (s *statement) readsEveryRow(q query.Query) bool {
	filtered := len(s.filter.Operands(predicate.And)) > 0
	return s.fields == nil && q.Table == "" && (len(s.order) > 0 || filtered && !s.limited && s.start == nil)
}

// enforces reports whether the seeks of the plan find only rows for which n holds.
func (s *statement) enforces(n predicate.Node) bool {
	if n.Op != predicate.In {
		return false
	}
	i := slices.IndexFunc(s.fields, func(field query.Path) bool { return slices.Equal(field, n.Field) })
	return i >= 0 && i < len(s.listed) || i == len(s.listed) && s.span != nil && len(n.Set) == 1 && s.start == nil
}

// seek returns the FROM and WHERE clauses for the values that p lists.
func (s *statement) seek(table, tbl string, p plan) string {
	from := " FROM " + identifier(table)
	if len(p.fields) > 0 && p.fields[0] != nil {
		from += " INDEXED BY " + Index{p.fields}.name(table)
	}
	from += " WHERE tbl = " + tbl
	for i, values := range p.listed {
		if values[0].Kind() == query.Null {
			from += " AND " + column(p.fields[i]) + " IS NULL"
		} else {
			from += " AND " + s.among(column(p.fields[i]), values)
		}
	}
	return from
}

func (s *statement) bounds(p plan) string {
	if p.span == nil {
		return ""
	}
	return " AND " + s.within(column(p.fields[len(p.listed)]), *p.span)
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

// integer binds a limit inside a cast, because SQLite compiles a statement again whenever a bare limit is
// bound.
func (s *statement) integer(n int) string { return "CAST(" + s.bind(int64(n)) + " AS INTEGER)" }
