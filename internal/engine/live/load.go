package live

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/query"
)

// demandValues is how many link values one demand asks a source for.
const demandValues = 200

// load reads the level's groups that are not loaded.
func (l *level) load(s *read.Copy) error {
	var groups []*group
	for g := range l.touched {
		if !g.loaded {
			groups = append(groups, g)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	slices.SortFunc(groups, func(a, b *group) int { return a.value.Compare(b.value) })
	var missing error
	for _, batch := range l.batches(s, groups) {
		if err := l.loadBatch(s, batch); errors.Is(err, read.ErrMissing) {
			missing = err // the loop goes on, so that all that is missing is demanded at once
		} else if err != nil {
			return err
		}
	}
	return missing
}

// batches splits groups into those that one statement reads, and one subset covers.
func (l *level) batches(s *read.Copy, groups []*group) [][]*group {
	if l.isRoot() {
		return [][]*group{groups}
	}
	bySubset := map[demand.Key][]*group{}
	var uncovered []*group
	for _, g := range groups {
		if s.Whole() {
			bySubset[""] = append(bySubset[""], g)
		} else if subset, ok := s.Catalog.Cover(l.related([]*group{g})); ok {
			bySubset[subset.Key] = append(bySubset[subset.Key], g)
		} else {
			uncovered = append(uncovered, g)
		}
	}
	return slices.AppendSeq(slices.Collect(maps.Values(bySubset)), slices.Chunk(uncovered, demandValues))
}

// related returns the query for all the rows of groups.
func (l *level) related(groups []*group) query.Query {
	q := query.Query{Table: l.query.Table, Filter: l.query.Filter, Order: l.query.Order, Start: l.query.Start}
	if l.isRoot() {
		return q
	}
	link := query.Filter{Op: query.OpIn, Field: l.relation.Foreign}
	for _, g := range groups {
		link.Values = append(link.Values, g.value)
	}
	if len(groups) == 1 {
		link.Op = query.OpEq
	}
	return q.Where(query.Query{Filter: link})
}

func (l *level) loadBatch(s *read.Copy, groups []*group) error {
	rows := map[*group][]*match.Row{}
	collect := func(key string, value []byte) error {
		row := &match.Row{Key: key, Value: value}
		if g := l.groupOf(row); g != nil && (g.want == 0 || len(rows[g]) < g.want) {
			row.Value = bytes.Clone(value)
			rows[g] = append(rows[g], row)
		}
		return nil
	}
	subset, err := l.selectRows(s, groups, collect)
	if err != nil {
		return err
	}
	for _, g := range groups {
		g.truncate(0)
		for _, row := range rows[g] {
			if err := l.tree.ctx.Err(); err != nil {
				return err
			}
			g.entries = append(g.entries, g.newEntry(row))
		}
		g.loaded, g.edge = true, nil
		if g.want > 0 && len(g.entries) == g.want {
			g.edge = &g.entries[g.want-1].position
		}
		g.readFrom(subset)
	}
	return nil
}

func (l *level) selectRows(s *read.Copy, groups []*group, fn func(key string, value []byte) error) (demand.Key, error) {
	q := l.related(groups)
	switch {
	case l.tree.totals != nil:
		return "", l.tree.totals.selectRows(l.tree.ctx, q, fn)
	case l.end > 0 && l.isRoot():
		return s.Select(q.Limit(groups[0].want), fn)
	case l.end == 0 || !s.Rows.Indexed(q.Table, l.relation.Foreign):
		return s.Select(q, fn)
	}
	// With an index, a seek for each group beats reading the rows past their limits.
	subset, err := s.Require(q)
	for _, g := range groups {
		if err == nil {
			err = s.Rows.Select(l.related([]*group{g}).Limit(g.want), fn)
		}
	}
	if err != nil {
		return "", err
	}
	return subset.Key, nil
}
