package pushpull

import (
	"bytes"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// listed is the last list of named queries, if the server has said that it remembers it.
type listed struct {
	id      string
	queries []wire.Query
}

// identical reports whether a query is unchanged since an earlier request, but for its Again. A token
// keeps its windows from step to step, so it is enough to compare their addresses.
func identical(a, b wire.Query) bool {
	return a.Window == b.Window && a.Name == b.Name && bytes.Equal(a.Args, b.Args)
}

// shorten returns queries with references in place of those that the server remembers.
func (l listed) shorten(queries []wire.Query) []wire.Query {
	if l.id == "" {
		return queries
	}
	short := []wire.Query{}
	var run *wire.Range // of the last query, if that was remembered
	for _, q := range queries {
		isQ := func(old wire.Query) bool { return !q.Again && identical(q, old) }
		if run != nil && run.To < len(l.queries) && isQ(l.queries[run.To]) {
			run.To++
			continue
		}
		run = nil
		if i := slices.IndexFunc(l.queries, isQ); i >= 0 {
			run = &wire.Range{From: i, To: i + 1}
			q = wire.Query{Kept: run}
		}
		short = append(short, q)
	}
	return short
}
