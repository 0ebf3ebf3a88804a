package view

import (
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// A joiner makes results of the rows of one level.
type joiner struct {
	evaluation *evaluation
	level      *level
	related    []map[query.Value]*list // for each relation
	late       match.Matcher
}

// newJoiner reads all that is related to some rows.
func (e *evaluation) newJoiner(l *level, rows []*match.Row) (*joiner, error) {
	j := &joiner{evaluation: e, level: l}
	for _, r := range l.query.Related {
		related, err := e.related(rows, r)
		if err != nil {
			return nil, err
		}
		j.related = append(j.related, related)
	}
	if l.late == nil || len(rows) == 0 {
		return j, nil
	}
	filter, err := e.Resolve(l.late.Filter)
	j.late = match.Compile(filter)
	return j, err
}

// results returns those of rows that are in order, within the level's offset and limit.
func (j *joiner) results(rows []candidate) (results []*result, err error) {
	l := j.level
	for i := 0; i < len(rows) && (l.sortsLate() || len(results) < match.End(l.query)); i++ {
		most := math.MaxInt
		if l.late == nil {
			most = match.End(l.query) - len(results)
		}
		more, err := j.expand(&rows[i], most)
		if err == nil && l.late != nil {
			more, err = j.sift(more)
		}
		if err != nil {
			return nil, err
		}
		results = append(results, more...)
	}
	if l.sortsLate() {
		slices.SortStableFunc(results, l.compare)
	}
	return match.Window(results, l.query), nil
}

// expand returns the first combinations of one row with its related rows. With several joins the last
// varies fastest.
func (j *joiner) expand(c *candidate, most int) ([]*result, error) {
	results, fields := []*result{{level: j.level, row: &c.Row, position: &c.position}}, c.Fields()
	for i, r := range j.level.query.Related {
		related := j.related[i][fields.Field(r.Local).Canonical()]
		if related == nil && r.Link == query.LinkJoin {
			return nil, nil
		}
		if related == nil || r.Link == query.LinkInclude {
			for n, one := range results {
				results[n] = one.with(i, nil, related)
			}
			continue
		}
		width := len(related.results)
		count := min(most, len(results)*width)
		if err := j.evaluation.count(count); err != nil {
			return nil, err
		}
		product := make([]*result, count)
		for n := range product {
			product[n] = results[n/width].with(i, related.results[n%width], nil)
		}
		results = product
	}
	return results, nil
}

// sift returns the combinations that pass the late part of the query, with their places in its order.
func (j *joiner) sift(combinations []*result) (passed []*result, err error) {
	late := j.level.late
	for _, r := range combinations {
		row, err := j.evaluation.seen(r)
		if err != nil {
			return nil, err
		}
		if late.Order != nil {
			r.position = new(row.Position(late.Order))
		}
		if j.late.Matches(row) && (late.Start == nil || match.Compare(late.Order, *r.position, *late.Start) > 0) {
			passed = append(passed, r)
		}
	}
	return passed, nil
}
