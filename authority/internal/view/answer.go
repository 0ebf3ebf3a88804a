package view

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

const (
	maxJoined = 1_000_000
	// maxComposed bounds the bytes of the results that are put together to be filtered or ordered.
	maxComposed = 512 << 20
)

// ErrTooCostly refuses a query whose joins multiply out of all proportion.
var ErrTooCostly = errors.New("a query is past the limit")

// An evaluation answers one query. It reads the store once for each relation, not once for each row.
type evaluation struct {
	Rows
	rows     map[store.Name][]byte // the answer so far
	levels   []*level              // that have results
	joined   int
	composed int
}

// answer returns every row that is part of a result of q, and those that a client needs to find the
// same results.
func (r Rows) answer(q query.Query) (map[store.Name][]byte, error) {
	e := evaluation{Rows: r, rows: map[store.Name][]byte{}}
	root := newLevel(q)
	lists, err := e.results(root, nil)
	if err != nil {
		return nil, err
	}
	results := lists[query.Value{}].all()
	e.show(results...)
	return e.rows, e.support(q, root, results)
}

func (e *evaluation) count(results int) error {
	e.joined += results
	if e.joined > maxJoined {
		return fmt.Errorf("%w of 1,000,000 joined results; give it a filter or a limit, or use Include", ErrTooCostly)
	}
	return nil
}

func (e *evaluation) spend(text []byte) error {
	e.composed += len(text)
	if e.composed > maxComposed {
		return fmt.Errorf("%w of %d MiB of results to filter or order by their joined fields; filter by the rows' own fields too", ErrTooCostly, maxComposed>>20)
	}
	return nil
}

// results returns the list of a level's results for each value of a field that has any.
func (e *evaluation) results(l *level, by query.Path) (map[query.Value]*list, error) {
	e.levels = append(e.levels, l)
	q, err := e.resolve(l.query)
	if err != nil {
		return nil, err
	}
	keep := match.End(q)
	if l.late != nil || slices.ContainsFunc(q.Related, func(r query.Relation) bool { return r.Link == query.LinkJoin }) {
		keep = math.MaxInt // any row may turn out to yield no result, or the first
	}
	groups, err := e.load(q, by, keep)
	if err != nil {
		return nil, err
	}
	var rows []*match.Row
	if len(q.Related) > 0 {
		for _, group := range groups {
			for _, c := range group {
				rows = append(rows, c.Fields())
			}
		}
	}
	j, err := e.newJoiner(l, rows)
	if err != nil {
		return nil, err
	}
	lists := map[query.Value]*list{}
	for value, group := range groups {
		results, err := j.results(group)
		if err != nil {
			return nil, err
		}
		if len(results) > 0 {
			lists[value] = &list{results: results}
		}
	}
	return lists, nil
}

// related returns the results of a relation for some rows, by the canonical value of their local field.
func (e *evaluation) related(rows []*match.Row, r query.Relation) (map[query.Value]*list, error) {
	near, far := match.Direct("", r)
	values := linksOf(rows, near.Local)
	if len(values) == 0 {
		return nil, nil
	}
	lists, err := e.results(newLevel(near.Query).linked(near.Foreign, values), near.Foreign)
	if err != nil || far == nil {
		return lists, err
	}
	return e.through(lists, *far)
}

// through replaces each list of a junction's rows by the results that they lead to.
func (e *evaluation) through(junction map[query.Value]*list, far query.Relation) (map[query.Value]*list, error) {
	var rows []*match.Row
	for _, l := range junction {
		for _, r := range l.results {
			rows = append(rows, r.row.Fields())
		}
	}
	limited := far.Query
	far.Query.Skip, far.Query.Take = 0, nil // those count the results of one row, not of one row of the junction
	targets, err := e.related(rows, far)
	if err != nil {
		return nil, err
	}
	lists := map[query.Value]*list{}
	for value, l := range junction {
		ways := map[query.Value][]*result{}
		for _, r := range l.results {
			to := r.row.Fields().Field(far.Local).Canonical()
			ways[to] = append(ways[to], r)
		}
		var results []*result
		for to, via := range ways {
			if err := e.count(len(targets[to].all())); err != nil {
				return nil, err
			}
			for _, target := range targets[to].all() {
				reached := *target
				reached.via = via
				results = append(results, &reached)
			}
		}
		// Only the results of one row tie, and they came together and in order.
		slices.SortStableFunc(results, func(a, b *result) int { return a.level.compare(a, b) })
		if results = match.Window(results, limited); len(results) > 0 {
			lists[value] = &list{results: results}
		}
	}
	return lists, nil
}
