package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// An answer is all that one query holds in memory.
//
// A test for a related row becomes a list of the values that related rows have, so that the rest
// is an ordinary filter which can use an index. Totals keep that list current. When it changes,
// what was read through it is read again.
type answer struct {
	ctx       context.Context
	query     query.Query
	watch     watcher
	wholeRows bool

	lists map[listID]*list
	from  int   // the revision of the lists that the tree was made from
	tree  *tree // nil until those are loaded
}

// A watcher has the right commits wake a live query.
type watcher interface {
	track(*level) tracker
	// trackTable is for every change to a table.
	trackTable(collection, table string) (stop func())
}

type unwatched struct{}

func (unwatched) track(*level) tracker             { return noTracker{} }
func (unwatched) trackTable(string, string) func() { return func() {} }

func newAnswer(ctx context.Context, q query.Query, w watcher) *answer {
	return &answer{ctx: ctx, query: q, watch: w}
}

// A list has the foreign values of the rows that a relation selects.
type list struct {
	totals *totals
	from   int // the revision of the lists that its own filter was made from

	values   []query.Value
	revision int // rises when they change
}

type listID struct {
	relation   *query.Relation
	collection string
	far        bool // it is of the rows beyond a junction
}

// A resolver replaces a query's tests for related rows, and adds up the revisions of their lists.
type resolver struct {
	*answer
	copies   read.Copies
	revision int
}

func (r *resolver) resolveQuery(collection string, q query.Query) (_ query.Query, err error) {
	q.Filter, err = r.filter(collection, q.Filter)
	q.Related = slices.Clone(q.Related)
	for i := 0; i < len(q.Related) && err == nil; i++ {
		q.Related[i], err = r.relation(collection, q.Related[i])
	}
	return q, err
}

func (r *resolver) relation(collection string, to query.Relation) (_ query.Relation, err error) {
	if to.Junction != nil {
		junction, err := r.relation(collection, *to.Junction)
		if err != nil {
			return to, err
		}
		to.Junction = &junction
	}
	to.Query, err = r.resolveQuery(cmp.Or(to.Collection, collection), to.Query)
	return to, err
}

func (r *resolver) filter(collection string, f query.Filter) (query.Filter, error) {
	return match.Resolve(f, func(tested *query.Relation) (query.Filter, error) {
		near, far := match.Direct(collection, *tested)
		inner := resolver{answer: r.answer, copies: r.copies}
		beyond := query.Filter{}
		if far != nil {
			var err error
			beyond, err = inner.linked(listID{tested, collection, true}, *far, &resolver{answer: r.answer, copies: r.copies}, query.Filter{})
			if err != nil {
				return query.Filter{}, err
			}
		}
		return r.linked(listID{tested, collection, false}, near, &inner, beyond)
	})
}

// linked returns the filter for the rows that have a related row which also passes another filter.
// inner has resolved that.
func (r *resolver) linked(id listID, to query.Relation, inner *resolver, also query.Filter) (query.Filter, error) {
	own, err := inner.filter(to.Collection, to.Query.Filter)
	if err != nil {
		return query.Filter{}, err
	}
	l := r.lists[id]
	if l == nil {
		if l = new(list); r.lists == nil {
			r.lists = map[listID]*list{}
		}
		r.lists[id] = l
	}
	if l.totals == nil || l.from != inner.revision {
		l.totals.close()
		q := query.Query{Table: to.Query.Table, Filter: query.Filter{Op: query.OpAnd, Of: []query.Filter{own, also}}, Group: &query.Group{By: []query.Path{to.Foreign}}}
		l.totals, l.from = newTotals(to.Collection, q, r.watch), inner.revision
	}
	if err := l.fill(r.copies); err != nil {
		return query.Filter{}, err
	}
	r.revision += l.revision
	return match.Linked(to.Local, l.values), nil
}

func (l *list) fill(copies read.Copies) error {
	if err := l.totals.fill(copies); err != nil {
		return err
	}
	if !l.totals.takeRegrouped() {
		return nil
	}
	values := make([]query.Value, 0, len(l.totals.groups))
	for _, id := range slices.Sorted(maps.Keys(l.totals.groups)) {
		if v := l.totals.groups[id].by[0]; match.Links(v) {
			values = append(values, v)
		}
	}
	if !slices.EqualFunc(values, l.values, func(a, b query.Value) bool { return a.Compare(b) == 0 }) {
		l.values = values
		l.revision++
	}
	return nil
}

// fill loads whatever the answer lacks. If that fails with [read.ErrMissing], it is still right for
// these snapshots, and can be filled from later ones.
func (a *answer) fill(copies read.Copies) error {
	r := resolver{answer: a, copies: copies}
	q, err := r.resolveQuery("", a.query)
	if err != nil {
		return err
	}
	if a.tree == nil || a.from != r.revision {
		a.plant(q)
		a.from = r.revision
	}
	if t := a.tree.totals; t != nil {
		if err := t.fill(copies); err != nil {
			return err
		}
		if err := a.applyGroups(t); err != nil {
			return err
		}
	}
	return a.tree.fill(copies)
}

// applyGroups passes the groups that have changed to the tree, whose rows they are.
func (a *answer) applyGroups(t *totals) error {
	changed, root := t.takeChanged(), a.tree.root
	for _, id := range changed {
		if g := t.groups[id]; g != nil && slices.ContainsFunc(g.by, func(v query.Value) bool { return v.Kind() == query.Composite }) {
			return fmt.Errorf("%w: a row has an array or an object in a field of GroupBy; to count by an element, filter with Contains", query.ErrInvalid)
		}
		if err := a.ctx.Err(); err != nil {
			return err
		}
		if root.loaded {
			root.level.apply(t.result(id))
		}
	}
	return nil
}

func (a *answer) plant(q query.Query) {
	a.tree.close()
	if q.Group == nil {
		a.tree = newTree(a.ctx, q, a.watch.track)
		a.tree.wholeRows = a.wholeRows
		return
	}
	a.tree = newTree(a.ctx, query.Query{Order: q.Order, Start: q.Start, Skip: q.Skip, Take: q.Take}, unwatched{}.track)
	a.tree.totals = newTotals("", q, a.watch)
	root := a.tree.root
	root.level.end, root.want = 0, 0 // every group is in memory anyway
}

func (a *answer) close() {
	if a == nil {
		return
	}
	a.tree.close()
	for _, l := range a.lists {
		l.totals.close()
	}
}

// allTotals returns those of the lists and of the query itself.
func (a *answer) allTotals() (all []*totals) {
	for _, l := range a.lists {
		all = append(all, l.totals)
	}
	if a.tree != nil && a.tree.totals != nil {
		all = append(all, a.tree.totals)
	}
	return all
}

// bare reports whether nothing has been loaded, so that no change is worth reading.
func (a *answer) bare() bool { return a.lists == nil && (a.tree == nil || a.tree.bare()) }

// needs returns the subsets that the answer was read from.
func (a *answer) needs() map[Need]int {
	totals := a.allTotals()
	if totals == nil {
		return a.tree.needs
	}
	needs := map[Need]int{}
	if a.tree != nil {
		maps.Copy(needs, a.tree.needs)
	}
	for _, t := range totals {
		if t.subset != "" {
			needs[Need{Collection: t.collection, Key: t.subset}]++
		}
	}
	return needs
}

// apply takes in the rows of one collection that have changed since a version.
func (a *answer) apply(collection string, s *read.Copy, since int64, changed read.Changed) error {
	for _, t := range a.allTotals() {
		if t.collection != collection {
			continue
		}
		if err := t.apply(s, since, changed[t.rows.Table]); err != nil {
			return err
		}
	}
	if a.tree == nil || a.tree.totals != nil {
		return nil
	}
	for _, l := range a.tree.levels {
		if l.collection == collection {
			for _, row := range changed[l.query.Table] {
				l.apply(row)
			}
		}
	}
	return nil
}

// Composed reports whether q's results are made in memory, so that only [Evaluate] and [Count] answer it.
func Composed(q query.Query) bool { return len(q.Related) > 0 || q.Group != nil }

// Resolve returns a query that is not composed with no test for related rows, for these snapshots.
func Resolve(ctx context.Context, copies read.Copies, q query.Query) (query.Query, error) {
	if len(match.Relations(q)) == 0 {
		return q, nil
	}
	r := resolver{answer: newAnswer(ctx, q, unwatched{}), copies: copies}
	return r.resolveQuery("", q)
}

// Evaluate answers a query once. With wholeRows, a limit does not part results that share a
// position, so that a cursor can continue after them.
func Evaluate(ctx context.Context, copies read.Copies, q query.Query, wholeRows bool) ([]*Result, error) {
	a := newAnswer(ctx, q, unwatched{})
	a.wholeRows = wholeRows
	if err := a.fill(copies); err != nil {
		return nil, err
	}
	root := a.tree.root
	all := root.all()
	results := match.Window(all, q)
	for n := len(results); wholeRows && n > 0 && q.Skip+n < len(all); n++ {
		if root.level.compareResults(results[n-1].Position, all[q.Skip+n].Position) != 0 {
			break
		}
		results = results[:n+1]
	}
	return results, ctx.Err()
}

var errTooMany = errors.New("the query has more results than can be counted")

// Count returns how many results [Evaluate] would, and makes none that it need not test.
func Count(ctx context.Context, copies read.Copies, q query.Query) (int, error) {
	a := newAnswer(ctx, q, unwatched{})
	if err := a.fill(copies); err != nil {
		return 0, err
	}
	n := a.tree.root.count()
	if n > tooMany/2 {
		return 0, errTooMany
	}
	return n, ctx.Err()
}
