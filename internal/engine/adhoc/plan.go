package adhoc

import (
	"fmt"
	"slices"
	"strings"

	"modernc.org/sqlite/vtab"
)

// A plan is how a cursor finds the rows for one loop of a statement.
type plan struct {
	terms []term // SQLite passes a value for each
	index []int  // the columns of the index that it reads, or nil
	fixed int    // how many of those the terms fix
	order []vtab.OrderBy
	projection
	// covered says that the index has all the columns that are used, and many rows for each value of them.
	covered bool

	text string // for EXPLAIN, and to tell plans apart
}

// A term compares a column with a value.
type term struct {
	column int
	op     vtab.ConstraintOp
	served bool // by the index
}

func (t term) fixes() bool { return t.op == vtab.OpEQ || t.op == vtab.OpIS || t.op == vtab.OpISNULL }

func (t term) bounds() bool {
	return t.op == vtab.OpGT || t.op == vtab.OpGE || t.op == vtab.OpLT || t.op == vtab.OpLE
}

// mostTerms keeps a plan's query within the limits of package query.
const mostTerms = 64

// BestIndex implements [vtab.Table]. It omits no test, since a cursor may give too many rows.
func (t *table) BestIndex(info *vtab.IndexInfo) error {
	if !slices.Contains(t.conn.planned, t) {
		t.conn.planned = append(t.conn.planned, t)
	}
	p := &plan{}
	for i, c := range info.Constraints {
		next := term{column: c.Column, op: c.Op}
		if c.Usable && c.Column >= 0 && (next.fixes() || next.bounds()) && len(p.terms) < mostTerms {
			info.Constraints[i].ArgIndex = len(p.terms)
			p.terms = append(p.terms, next)
		}
	}
	rows := t.choose(p, info.OrderBy)
	info.EstimatedCost = rows + seekRows
	for _, next := range p.terms {
		if next.served {
			continue
		}
		if next.fixes() {
			// A loop that runs often will hash the table, and then be as good as one with an index.
			info.EstimatedCost = min(info.EstimatedCost, t.size()/16+2*seekRows)
		}
		rows /= 4
	}
	info.EstimatedRows, info.OrderByConsumed = int64(max(rows, 1)), p.order != nil

	p.projection = t.project(func(i int) bool { return info.ColUsed&(1<<min(i, 63)) != 0 || p.mentions(i) })
	for column, slot := range p.slots {
		if slot >= 0 && !slices.Contains(t.conn.uses, use{t, column}) {
			t.conn.uses = append(t.conn.uses, use{t, column})
		}
	}
	p.covered, p.text = t.covers(p), t.describe(p)
	n := slices.IndexFunc(t.plans, func(other *plan) bool {
		return other.text == p.text && slices.Equal(other.terms, p.terms) && slices.Equal(other.order, p.order) && slices.Equal(other.slots, p.slots)
	})
	if n < 0 {
		n, t.plans = len(t.plans), append(t.plans, p)
	}
	info.IdxNum, info.IdxStr = int64(n), p.text
	return nil
}

func (p *plan) mentions(column int) bool {
	return p.has(column, func(term) bool { return true }) || slices.ContainsFunc(p.order, func(o vtab.OrderBy) bool { return o.Column == column })
}

func (p *plan) has(column int, is func(term) bool) bool {
	return slices.ContainsFunc(p.terms, func(t term) bool { return t.column == column && is(t) })
}

// choose gives the plan the index that reads the fewest rows, and returns about how many that is.
func (t *table) choose(p *plan, order []vtab.OrderBy) (rows float64) {
	rows = t.size()
	if p.has(keyColumn, term.fixes) {
		p.index, p.fixed, rows = []int{keyColumn}, 1, 1
	}
	sortable := len(order) > 0 && !slices.ContainsFunc(order, func(o vtab.OrderBy) bool { return o.Column < 0 })
	for _, w := range t.ways {
		fixed, reads := 0, t.size()
		for ; fixed < len(w.columns) && p.has(w.columns[fixed], term.fixes); fixed++ {
			reads = w.matches[fixed]
		}
		var ordered []vtab.OrderBy
		if fixed < len(w.columns) && p.has(w.columns[fixed], term.bounds) {
			reads /= 4
		}
		if fixed < len(w.columns) && sortable && order[0].Column == w.columns[fixed] {
			ordered = slices.Clone(order)
		}
		if max(reads, 1) < rows || reads == rows && ordered != nil {
			p.index, p.fixed, p.order, rows = w.columns, fixed, ordered, max(reads, 1)
		}
	}
	for i, next := range p.terms {
		at := slices.Index(p.index, next.column)
		p.terms[i].served = at >= 0 && (at < p.fixed && next.fixes() || at == p.fixed && next.bounds())
	}
	return rows
}

// manyAlike is how many rows must share their values for counting them to be quicker than reading them.
const manyAlike = 12

func (t *table) covers(p *plan) bool {
	last := p.fixed - 1 // of the index's columns that are used
	for c, slot := range p.slots {
		if c == keyColumn || slot < 0 {
			continue
		}
		if !slices.Contains(p.index, c) {
			return false
		}
		last = max(last, slices.Index(p.index, c))
	}
	if p.index == nil {
		return true
	}
	i := slices.IndexFunc(t.ways, func(w way) bool { return slices.Equal(w.columns, p.index) })
	return i >= 0 && last >= 0 && t.ways[i].matches[last] >= manyAlike
}

func (t *table) describe(p *plan) string {
	if p.index == nil {
		return "all rows"
	}
	var names []string
	for _, c := range p.index {
		names = append(names, t.columns[c].title)
	}
	return fmt.Sprintf("index (%s)", strings.Join(names, ", "))
}
