package view

import (
	"errors"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

const maxJoined = 1_000_000

// ErrTooCostly refuses a query whose joins multiply out of all proportion.
var ErrTooCostly = errors.New("a query is past the limit of 1,000,000 joined results; give it a filter or a limit, or use Include")

// A result is a row with the results attached to it, which other rows may share. One with
// no row stands for a list of results.
type result struct {
	row      *store.Row
	attached []*result
	visited  bool
}

// answer returns every row that is part of a result of q.
func (r Rows) answer(q query.Query) (map[store.Name][]byte, error) {
	e := evaluation{Rows: r}
	lists, err := e.results(q, nil)
	rows := map[store.Name][]byte{}
	if list := lists[query.Value{}]; list != nil {
		list.collect(rows)
	}
	return rows, err
}

func (r *result) collect(rows map[store.Name][]byte) {
	if r.visited {
		return
	}
	r.visited = true
	if r.row != nil {
		rows[r.row.Name] = r.row.Value
	}
	for _, other := range r.attached {
		other.collect(rows)
	}
}

type evaluation struct {
	Rows
	joined int
}

// results returns the list of q's results for each value of a field that has any. It reads
// the store once for each relation, not once for each row.
func (e *evaluation) results(q query.Query, by query.Path) (map[query.Value]*result, error) {
	groups, err := e.load(q, by)
	if err != nil {
		return nil, err
	}
	related := make([]map[query.Value]*result, len(q.Related))
	for i, r := range q.Related {
		related[i], err = e.relatedTo(groups, r)
		if err != nil {
			return nil, err
		}
	}
	lists := map[query.Value]*result{}
	for value, group := range groups {
		var results []*result
		for i := 0; i < len(group) && len(results) < end(q); i++ {
			more, err := e.expand(&group[i].Row, q.Related, related, end(q)-len(results))
			if err != nil {
				return nil, err
			}
			results = append(results, more...)
		}
		if results = window(results, q); len(results) > 0 {
			lists[value] = &result{attached: results}
		}
	}
	return lists, nil
}

func (e *evaluation) relatedTo(groups map[query.Value][]candidate, r query.Relation) (map[query.Value]*result, error) {
	in := query.Filter{Op: query.OpIn, Field: r.Foreign}
	seen := map[query.Value]bool{}
	for _, group := range groups {
		for _, c := range group {
			if v := rowjson.Field(c.Value, r.Local); v.Kind() != query.Null && v.Kind() != query.Composite && !seen[v] {
				seen[v] = true
				in.Values = append(in.Values, v)
			}
		}
	}
	if in.Values == nil {
		return nil, nil
	}
	r.Query.Filter = query.Filter{Op: query.OpAnd, Of: []query.Filter{r.Query.Filter, in}}
	return e.results(r.Query, r.Foreign)
}

// expand returns the first results of one row. With several joins the last varies fastest.
func (e *evaluation) expand(row *store.Row, relations []query.Relation, related []map[query.Value]*result, most int) ([]*result, error) {
	results := []*result{{row: row}}
	for i, r := range relations {
		list := related[i][rowjson.Field(row.Value, r.Local).Canonical()]
		switch {
		case list == nil && r.Link == query.LinkJoin:
			return nil, nil
		case list == nil:
		case r.Link == query.LinkInclude:
			for _, one := range results {
				one.attached = append(one.attached, list)
			}
		default:
			count := min(most, len(results)*len(list.attached))
			e.joined += count
			if e.joined > maxJoined {
				return nil, ErrTooCostly
			}
			product := make([]*result, count)
			for n := range product {
				product[n] = &result{attached: []*result{results[n/len(list.attached)], list.attached[n%len(list.attached)]}}
			}
			results = product
		}
	}
	return results, nil
}
