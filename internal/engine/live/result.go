package live

import (
	"context"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A Result is one row of an answer, with its related rows in place.
type Result struct {
	// Key is the row's key or, after a join, that of the combination of rows.
	Key      string
	Value    []byte         // in stored form
	Position query.Position // in the query's order, with the key of the row itself
	// Decoded is where the consumer keeps the decoded value, so that it decodes each result once.
	Decoded any

	seen []byte // the row as a late filter sees it, while the result is being made
}

// late is the part of a level's query that needs its joined rows.
type late struct {
	match.Late
	matcher match.Matcher
}

func (l *level) sortsLate() bool { return l.late != nil && l.late.Order != nil }

// compareResults orders the positions of the level's results.
func (l *level) compareResults(a, b query.Position) int {
	switch {
	case l.junction:
		return l.children[0].compareResults(a, b)
	case l.sortsLate():
		return match.Compare(l.late.Order, a, b)
	default:
		return l.compare(a, b)
	}
}

// compose returns the group's results, within its offset and limit.
func (g *group) compose() []*Result {
	if g == nil {
		return nil
	}
	if g.stale {
		g.results, g.stale = match.Window(g.all(), g.level.query), false
	}
	return g.results
}

// all returns the results of the group's rows in order, at least to the end of its window.
func (g *group) all() (results []*Result) {
	l := g.level
	end := match.End(l.query)
	if l.junction || l.sortsLate() {
		end = match.Endless
	}
	for _, e := range g.entries {
		if len(results) >= end || l.tree.ctx.Err() != nil {
			break
		}
		results = append(results, e.compose()...)
	}
	if l.junction || l.sortsLate() {
		slices.SortStableFunc(results, func(a, b *Result) int { return l.compareResults(a.Position, b.Position) })
	}
	if l.junction { // several of its rows may lead to one
		seen := map[*Result]bool{}
		results = slices.DeleteFunc(results, func(r *Result) bool {
			repeated := seen[r]
			seen[r] = true
			return repeated
		})
	}
	return results
}

// count returns how many results compose would, without making them if it can.
func (g *group) count() (n int) {
	switch {
	case g == nil:
		return 0
	case g.level.junction:
		return len(g.compose())
	}
	for i := 0; i < len(g.entries) && g.level.tree.ctx.Err() == nil; i++ {
		n = min(n+g.entries[i].count(), tooMany)
	}
	q := g.level.query
	if n = max(0, n-q.Skip); q.Take != nil {
		n = min(n, *q.Take)
	}
	return n
}

// tooMany is where counts stop growing, so that they cannot overflow.
const tooMany = math.MaxInt / 2

func (e *entry) count() int {
	l := e.group.level
	switch {
	case !e.stale:
		return len(e.results)
	case l.late != nil:
		return e.countLate(0, e.value)
	}
	n := 1
	for i, child := range l.children {
		if child.relation.Link == query.LinkInclude {
			continue
		}
		related := e.links[i].counted()
		if child.relation.Link == query.LinkLeftJoin {
			related = max(related, 1)
		}
		if related > 0 && n > tooMany/related {
			n, related = tooMany, 1
		}
		n *= related
	}
	return n
}

// countLate counts the combinations that pass the late filter, one at a time. seen has the row with
// its joined rows from the relations before this one.
func (e *entry) countLate(relation int, seen []byte) (n int) {
	l := e.group.level
	if relation == len(l.children) {
		if l.late.admit(&Result{Position: e.position, seen: seen}) {
			return 1
		}
		return 0
	}
	to := l.children[relation].relation
	if to.Link == query.LinkInclude {
		return e.countLate(relation+1, seen)
	}
	related := e.links[relation].compose()
	if len(related) == 0 && to.Link == query.LinkLeftJoin {
		return e.countLate(relation+1, seen) // a missing field reads as null
	}
	for i := 0; i < len(related) && l.tree.ctx.Err() == nil; i++ {
		n += e.countLate(relation+1, rowjson.With(seen, match.JoinedName(to.As), related[i].Value))
	}
	return n
}

// counted is count for a group that many rows may link to.
func (g *group) counted() int {
	if g == nil {
		return 0
	}
	if g.size == unknown {
		g.size = g.count()
	}
	return g.size
}

// compose returns the row with its related rows: once, or once for each combination
// that its joins make.
func (e *entry) compose() []*Result {
	if e.stale {
		e.results, e.stale = e.build(), false
	}
	return e.results
}

func (e *entry) build() []*Result {
	l := e.group.level
	if l.junction {
		return e.links[0].compose()
	}
	results := []*Result{{Key: e.position.Key, Value: e.value, Position: e.position}}
	if l.late != nil {
		results[0].seen = e.value
	}
	ctx, most := l.tree.ctx, tooMany
	if l.end > 0 && l.late == nil && !l.tree.wholeRows {
		most = l.end
	}
	for i, child := range l.children {
		related := e.links[i].compose()
		if child.relation.Link != query.LinkInclude {
			results = join(ctx, results, child.relation, related, most)
			continue
		}
		list := array(related)
		for j := 0; j < len(results) && ctx.Err() == nil; j++ {
			results[j].Value = rowjson.With(results[j].Value, child.relation.As, list)
		}
	}
	if l.late != nil {
		results = slices.DeleteFunc(results, func(r *Result) bool { return ctx.Err() != nil || !l.late.admit(r) })
	}
	return results
}

// admit reports whether a result passes, and gives it its place in the order.
func (l *late) admit(r *Result) bool {
	row := &match.Row{Key: r.Position.Key, Value: r.seen}
	r.seen = nil
	if l.Order != nil {
		r.Position = row.Position(l.Order)
	}
	return l.matcher.Matches(row) && (l.Start == nil || match.Compare(l.Order, r.Position, *l.Start) > 0)
}

// join returns the combinations of two lists, of which it may leave out those after the first most.
func join(ctx context.Context, left []*Result, relation query.Relation, right []*Result, most int) (joined []*Result) {
	with := func(l *Result, key string, value []byte) *Result {
		r := &Result{Key: key, Value: rowjson.With(l.Value, relation.As, value), Position: l.Position}
		if l.seen != nil {
			r.seen = rowjson.With(l.seen, match.JoinedName(relation.As), value)
		}
		return r
	}
	for _, l := range left {
		for _, r := range right {
			if ctx.Err() != nil || len(joined) >= most {
				return joined
			}
			joined = append(joined, with(l, query.Key(l.Key, r.Key), r.Value))
		}
		if len(right) == 0 && relation.Link == query.LinkLeftJoin {
			joined = append(joined, with(l, query.Key(l.Key, nil), []byte("null")))
		}
	}
	return joined
}

func array(results []*Result) []byte {
	list := []byte{'['}
	for i, r := range results {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, r.Value...)
	}
	return append(list, ']')
}
