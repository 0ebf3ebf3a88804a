package view

import (
	"math"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// A client runs a query again over all the rows that it holds, of which other queries have brought some.
// To reach the same results it needs more than their own rows:
//
//  1. For each result, the related rows that its filter tests for, or it would be missing.
//  2. For each other row that the client may hold, the related rows that keep it out, or it would
//     appear. Those are the rows of a negated Exists, and of a join whose absence a filter or an order can see.

// support adds those rows to the answer of q, given its root level and its results.
func (e *evaluation) support(q query.Query, root *level, results []*result) error {
	if match.End(q) == 0 {
		return nil
	}
	var last *query.Position // no row after a full window can enter it
	if q.Take != nil && len(results) == *q.Take && len(results) > 0 && !root.sortsLate() {
		last = results[len(results)-1].position
	}
	if err := e.keepOut(newLevel(q), last); err != nil {
		return err
	}
	for _, l := range e.levels {
		if len(l.shown) == 0 {
			continue
		}
		rows := make([]*match.Row, len(l.shown))
		for i, r := range l.shown {
			rows[i] = r.row.Fields()
		}
		if err := e.uphold(l.query.Filter, rows, true); err != nil {
			return err
		}
		if err := e.upholdLate(l, l.shown, true); err != nil {
			return err
		}
	}
	return nil
}

// uphold adds the related rows without which f might lose an outcome for one of rows.
func (e *evaluation) uphold(f query.Filter, rows []*match.Row, outcome bool) (err error) {
	for _, operand := range f.Of {
		if err := e.uphold(operand, rows, outcome != (f.Op == query.OpNot)); err != nil {
			return err
		}
	}
	if f.Op != query.OpExists || len(rows) == 0 {
		return nil
	}
	near := direct(*f.Relation)
	if !outcome && !negates(near.Query.Filter) {
		return nil // fewer rows cannot make one related
	}
	values := linksOf(rows, near.Local)
	q := narrowed(near.Query, values.in(near.Foreign))
	if outcome {
		if q, err = e.resolve(q); err != nil {
			return err
		}
	}
	var related []*match.Row
	err = e.scan(&Selection{Query: q}, store.All, func(row store.Row, fields *match.Row) error {
		if values.has(fields.Field(near.Foreign)) {
			related = append(related, fields)
			if outcome {
				e.rows[row.Name] = row.Value
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return e.uphold(near.Query.Filter, related, outcome)
}

// upholdLate is uphold for the part of a level's filter that needs its joined rows.
func (e *evaluation) upholdLate(l *level, results []*result, outcome bool) (err error) {
	if l.late == nil || !hasExists(l.late.Filter) {
		return nil
	}
	rows := make([]*match.Row, len(results))
	for i, r := range results {
		rows[i], err = e.seen(r)
		if err != nil {
			return err
		}
	}
	return e.uphold(l.late.Filter, rows, outcome)
}

// keepOut is step 2, for the rows of a level up to a place, or for all if that is nil.
func (e *evaluation) keepOut(l *level, last *query.Position) error {
	if l.monotone() {
		return nil
	}
	candidates, rows, err := e.candidates(l, last)
	if err == nil {
		err = e.uphold(l.query.Filter, rows, false)
	}
	if err == nil && l.seesAbsence() {
		err = e.keepOutCombinations(l, candidates, rows)
	}
	for _, r := range l.query.Related {
		if err == nil && !monotoneRelation(r) {
			err = e.keepOutRelated(rows, r)
		}
	}
	return err
}

func (e *evaluation) keepOutRelated(rows []*match.Row, r query.Relation) error {
	near, far := match.Direct("", r)
	l := newLevel(near.Query).linked(near.Foreign, linksOf(rows, near.Local))
	if err := e.keepOut(l, nil); err != nil || far == nil {
		return err
	}
	_, junction, err := e.candidates(l, nil)
	if err != nil {
		return err
	}
	return e.keepOutRelated(junction, *far)
}

// keepOutCombinations gives each of some rows its true joined rows, wherever others might let it pass.
func (e *evaluation) keepOutCombinations(l *level, candidates []candidate, rows []*match.Row) error {
	j, err := e.newJoiner(l, rows)
	if err != nil {
		return err
	}
	var combinations []*result
	for i := range candidates {
		more, err := j.expand(&candidates[i], math.MaxInt)
		if err != nil {
			return err
		}
		combinations = append(combinations, more...)
	}
	for _, r := range combinations {
		for part := r; part.earlier != nil; part = part.earlier {
			if l.misleads(part.relation) {
				e.show(part.joined)
			}
		}
	}
	return e.upholdLate(l, combinations, false)
}

// candidates returns the rows of a level that pass all of its filter that one row can be tested by.
func (e *evaluation) candidates(l *level, last *query.Position) (candidates []candidate, rows []*match.Row, err error) {
	err = e.scan(&Selection{Query: l.query, Through: last}, store.All, func(row store.Row, fields *match.Row) error {
		candidates, rows = append(candidates, candidate{Row: row}), append(rows, fields)
		return nil
	})
	return candidates, rows, err
}

// monotone reports whether every result that l has among some rows is also one among more.
func (l *level) monotone() bool {
	return !negates(l.query.Filter) && !l.seesAbsence() &&
		!slices.ContainsFunc(l.query.Related, func(r query.Relation) bool { return !monotoneRelation(r) })
}

func monotoneRelation(r query.Relation) bool {
	return (r.Junction == nil || !negates(r.Junction.Query.Filter)) && newLevel(r.Query).monotone()
}

// seesAbsence reports whether the lack of a related row can help a result through the late part of l.
func (l *level) seesAbsence() bool {
	for i := range l.query.Related {
		if l.misleads(i) {
			return true
		}
	}
	return l.late != nil && negates(l.late.Filter)
}

// misleads reports whether the late part of l looks at a join that, among fewer rows, may put in
// something that it would not among all: null, a row past its limit, or one that lacks its own related rows.
func (l *level) misleads(relation int) bool {
	r := l.query.Related[relation]
	return l.reads[relation] && (r.Link == query.LinkLeftJoin || r.Query.Take != nil || r.Query.Skip > 0 || len(r.Query.Related) > 0)
}

// negates reports whether f, or the filter of one of its relations, tests for the lack of a related row.
func negates(f query.Filter) bool { return negatesUnder(f, false) }

func negatesUnder(f query.Filter, not bool) bool {
	if f.Op == query.OpExists {
		return not || negates(direct(*f.Relation).Query.Filter)
	}
	return slices.ContainsFunc(f.Of, func(operand query.Filter) bool { return negatesUnder(operand, not != (f.Op == query.OpNot)) })
}
