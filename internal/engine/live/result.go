package live

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// A Result is one row of an answer, with its related rows in place.
type Result struct {
	// Key is the row's key or, after a join, that of the combination of rows.
	Key      string
	Value    []byte         // in stored form
	Position query.Position // of the row, without its relations
	// Decoded is where the consumer keeps the decoded value, so that it decodes each result once.
	Decoded any
}

// Evaluate answers a query once. With wholeRows, a limit does not part the results of
// the last row, so that a cursor can continue after it.
func Evaluate(copies read.Copies, q query.Query, wholeRows bool) ([]*Result, error) {
	t := newTree(q, untracked)
	if err := t.fill(copies); err != nil {
		return nil, err
	}
	results := t.root.compose()
	if n := len(results); wholeRows && n > 0 {
		last := t.root.level.entries[results[n-1].Position.Key].compose()
		results = append(results, last[slices.Index(last, results[n-1])+1:]...)
	}
	return results, nil
}

// compose returns the group's results, within its offset and limit.
func (g *group) compose() []*Result {
	if g == nil {
		return nil
	}
	if !g.stale {
		return g.results
	}
	q := g.level.query
	results := make([]*Result, 0, len(g.entries))
	for _, e := range g.entries {
		results = append(results, e.compose()...)
	}
	results = results[min(q.Skip, len(results)):]
	if q.Take != nil {
		results = results[:min(*q.Take, len(results))]
	}
	g.results, g.stale = results, false
	return results
}

// compose returns the row with its related rows: once, or once for each combination
// that its joins make.
func (e *entry) compose() []*Result {
	if !e.stale {
		return e.results
	}
	results := []*Result{{Key: e.position.Key, Value: e.value, Position: e.position}}
	for i, child := range e.group.level.children {
		related := e.links[i].compose()
		if child.relation.Link == query.LinkInclude {
			list := array(related)
			for _, r := range results {
				r.Value = rowjson.With(r.Value, child.relation.As, list)
			}
		} else {
			results = join(results, child.relation, related)
		}
	}
	e.results, e.stale = results, false
	return results
}

func join(left []*Result, relation query.Relation, right []*Result) (joined []*Result) {
	for _, l := range left {
		for _, r := range right {
			joined = append(joined, &Result{Key: query.Key(l.Key, r.Key), Value: rowjson.With(l.Value, relation.As, r.Value), Position: l.Position})
		}
		if len(right) == 0 && relation.Link == query.LinkLeftJoin {
			joined = append(joined, &Result{Key: query.Key(l.Key, nil), Value: rowjson.With(l.Value, relation.As, []byte("null")), Position: l.Position})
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
