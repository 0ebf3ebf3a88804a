package view

import (
	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A level is a query, or that of one of its relations.
type level struct {
	query query.Query // without the part that needs its joined rows
	late  *match.Late // that part, or nil
	reads []bool      // whether late looks at each relation

	shown []*result // those of its results that are part of the answer, if its filter tests for related rows
}

func newLevel(q query.Query) *level {
	l := &level{reads: make([]bool, len(q.Related))}
	l.query, l.late = match.Split(q)
	if l.late != nil {
		for i, r := range q.Related {
			l.reads[i] = match.Reads(query.Query{Filter: l.late.Filter, Order: l.late.Order}, match.JoinedName(r.As))
		}
	}
	return l
}

// linked narrows l down to the rows that may have one of some values in a field.
func (l *level) linked(field query.Path, values links) *level {
	l.query = narrowed(l.query, values.in(field))
	return l
}

func (l *level) sortsLate() bool { return l.late != nil && l.late.Order != nil }

func (l *level) compare(a, b *result) int {
	if l.sortsLate() {
		return match.Compare(l.late.Order, *a.position, *b.position)
	}
	return match.Compare(l.query.Order, *a.position, *b.position)
}

// A result is a row with what its relations have attached so far. Results share their parts.
type result struct {
	level    *level
	row      *store.Row
	position *query.Position

	earlier  *result // the same with one relation less, or nil for the bare row
	relation int     // which one that is
	joined   *result // nil where a left join has found nothing
	included *list

	via     []*result // the rows of a junction that lead to it
	visited bool
}

// A list holds the results that are related to one value. Nil is empty.
type list struct {
	results []*result
	visited bool
}

func (l *list) all() []*result {
	if l == nil {
		return nil
	}
	return l.results
}

// with returns r with one more relation's rows.
func (r *result) with(relation int, joined *result, included *list) *result {
	return &result{level: r.level, row: r.row, position: r.position, earlier: r, relation: relation, joined: joined, included: included}
}

// show adds the rows of some results to the answer.
func (e *evaluation) show(results ...*result) {
	for _, r := range results {
		if r == nil || r.visited {
			continue
		}
		r.visited = true
		e.rows[r.row.Name] = r.row.Value
		if l := r.level; hasExists(l.query.Filter) || l.late != nil && hasExists(l.late.Filter) {
			l.shown = append(l.shown, r)
		}
		e.show(r.via...)
		for part := r; part != nil; part = part.earlier {
			e.show(part.joined)
			if part.included != nil && !part.included.visited {
				part.included.visited = true
				e.show(part.included.results...)
			}
		}
	}
}

// seen returns a result as the late part of its level's query sees it.
func (e *evaluation) seen(r *result) (*match.Row, error) {
	row := r.row.Fields()
	for part := r; part.earlier != nil; part = part.earlier {
		if !r.level.reads[part.relation] {
			continue
		}
		joined, err := e.text(part.joined)
		if err != nil {
			return nil, err
		}
		row.Value = rowjson.With(row.Value, match.JoinedName(r.level.query.Related[part.relation].As), joined)
	}
	return row, e.spend(row.Value)
}

// text returns a result with its related rows in place, as a client would compose it.
func (e *evaluation) text(r *result) (text []byte, err error) {
	switch {
	case r == nil:
		return []byte("null"), nil
	case r.earlier == nil:
		return r.row.Value, e.spend(r.row.Value)
	}
	var attached []byte
	relation := r.level.query.Related[r.relation]
	if relation.Link == query.LinkInclude {
		attached, err = e.array(r.included)
	} else {
		attached, err = e.text(r.joined)
	}
	if err == nil {
		text, err = e.text(r.earlier)
	}
	if err != nil {
		return nil, err
	}
	return rowjson.With(text, relation.As, attached), nil
}

func (e *evaluation) array(l *list) (_ []byte, err error) {
	texts := make([][]byte, len(l.all()))
	for i, r := range l.all() {
		texts[i], err = e.text(r)
		if err != nil {
			return nil, err
		}
	}
	return rowjson.Array(texts, func(text []byte) []byte { return text }), nil
}
