// Package live holds a query's result in memory and keeps it current from the rows
// that change.
//
// A query with relations is a tree of levels. At each level the rows fall into groups,
// one for each value that a row above links by; the root has a single group. A changed
// row leaves one group and enters another, and only what lies above those is composed
// again. The file is searched only for a new group, or a window that has run short.
//
// Totals are kept by group, from the old and the new value of each changed row.
//
// A [Registry] decides which commit wakes which query.
package live

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/query"
)

type tree struct {
	ctx       context.Context // once it has ended, results are cut short and must not be used
	totals    *totals         // if not nil, the root's rows are its groups
	wholeRows bool            // a row has all its results, even past a limit
	levels    []*level        // parents first
	root      *group
	needs     map[Need]int    // groups by the subset that they were read from
	dirty     map[string]bool // keys of root rows whose results may have changed
}

type level struct {
	tree       *tree
	collection string
	query      query.Query
	relation   query.Relation // zero at the root
	matcher    match.Matcher
	children   []*level
	late       *late // nil unless its results are filtered or ordered by joined rows
	junction   bool  // its rows only lead to those of its one child, which are its results
	tracker    tracker
	end        int // results that a group reads, with those it skips; 0 for all

	groups  map[query.Value]*group // by canonical value
	entries map[string]*entry
	touched map[*group]bool // to be loaded, trimmed or dropped
}

type group struct {
	level   *level
	value   query.Value
	parents map[*entry]bool
	entries []*entry // in order

	loaded bool
	want   int             // rows to keep; 0 for all
	edge   *query.Position // entries has every row up to here; nil for every row
	subset demand.Key

	results []*Result
	stale   bool
	size    int // how many results there are, or unknown
}

const unknown = -1

type entry struct {
	group    *group
	value    []byte
	position query.Position
	links    []*group // at each child level; nil where the local field relates to nothing

	results []*Result
	stale   bool
}

// A tracker is told what a level holds, so that the right commits wake its watcher. It is a
// [dependency], unless the query is answered only once.
type tracker interface {
	hold(key string)
	drop(key string)
	link(query.Value)
	unlink(query.Value)
	close()
}

type noTracker struct{}

func (noTracker) hold(string)        {}
func (noTracker) drop(string)        {}
func (noTracker) link(query.Value)   {}
func (noTracker) unlink(query.Value) {}
func (noTracker) close()             {}

func newTree(ctx context.Context, q query.Query, track func(*level) tracker) *tree {
	t := &tree{ctx: ctx, needs: map[Need]int{}, dirty: map[string]bool{}}
	t.root = t.addLevel("", query.Relation{Query: q}, track).group(query.Value{})
	return t
}

// bare reports whether nothing has been loaded, so that no change is worth reading.
func (t *tree) bare() bool { return !t.root.loaded && len(t.root.entries) == 0 }

func (t *tree) close() {
	if t == nil {
		return
	}
	t.totals.close()
	for _, l := range t.levels {
		for key := range l.entries {
			l.tracker.drop(key)
		}
		for value := range l.groups {
			l.tracker.unlink(value)
		}
		l.tracker.close()
	}
}

func (t *tree) addLevel(collection string, relation query.Relation, track func(*level) tracker) *level {
	relation, far := match.Direct(collection, relation)
	l := &level{
		tree: t, collection: relation.Collection, relation: relation, junction: far != nil,
		groups: map[query.Value]*group{}, entries: map[string]*entry{}, touched: map[*group]bool{},
	}
	early, joined := match.Split(relation.Query)
	l.query = early
	if joined != nil {
		l.late = &late{*joined, match.Compile(joined.Filter)}
	}
	// A window can be read alone only if the rows come in the order of the results.
	if end := match.End(l.query); end != match.Endless && !l.sortsLate() {
		l.end = max(end, 1)
	}
	l.matcher = match.Compile(l.query.Filter)
	l.tracker = track(l)
	t.levels = append(t.levels, l)
	if far != nil {
		l.query.Skip, l.query.Take, far.Query.Skip, far.Query.Take = far.Query.Skip, far.Query.Take, 0, nil
		l.children = []*level{t.addLevel("", *far, track)}
	}
	for _, child := range l.query.Related {
		l.children = append(l.children, t.addLevel(l.collection, child, track))
	}
	return l
}

// Collections returns the names of the other collections that q reads.
func Collections(q query.Query) (names []string) {
	if q.Related == nil && q.Filter.Of == nil && q.Filter.Relation == nil { // as for most reads
		return nil
	}
	for _, scan := range match.Scans(q) {
		if scan.Collection != "" {
			names = append(names, scan.Collection)
		}
	}
	return names
}

func (l *level) isRoot() bool { return l == l.tree.levels[0] }

// group returns the group for a value, which it makes if need be.
func (l *level) group(value query.Value) *group {
	g := l.groups[value.Canonical()]
	if g == nil {
		g = &group{level: l, value: value, parents: map[*entry]bool{}, want: l.end, stale: true, size: unknown}
		l.groups[value.Canonical()], l.touched[g] = g, true
		if !l.isRoot() {
			l.tracker.link(value)
		}
	}
	return g
}

// home returns the loaded group that a row belongs in, if any.
func (l *level) home(row *match.Row) *group {
	if row.Value == nil || !l.matcher.Matches(row) {
		return nil
	}
	g := l.groupOf(row)
	if g == nil || !g.loaded {
		return nil
	}
	if g.edge == nil && l.query.Start == nil {
		return g
	}
	position := row.Position(l.query.Order)
	if g.edge != nil && l.compare(position, *g.edge) > 0 || l.query.Start != nil && l.compare(position, *l.query.Start) <= 0 {
		return nil
	}
	return g
}

func (l *level) groupOf(row *match.Row) *group {
	if l.isRoot() {
		return l.tree.root
	}
	return l.groups[row.Field(l.relation.Foreign).Canonical()]
}

func (l *level) compare(a, b query.Position) int { return match.Compare(l.query.Order, a, b) }

func (l *level) apply(row *match.Row) {
	if old := l.entries[row.Key]; old != nil {
		i := old.group.search(old.position)
		old.group.entries = slices.Delete(old.group.entries, i, i+1)
		old.unlink()
	}
	if g := l.home(row); g != nil {
		e := g.newEntry(row)
		g.entries = slices.Insert(g.entries, g.search(e.position), e)
	}
}

func (g *group) search(position query.Position) int {
	i, _ := slices.BinarySearchFunc(g.entries, position, func(e *entry, p query.Position) int { return g.level.compare(e.position, p) })
	return i
}

// newEntry links a row into the tree. The caller places it among the group's entries.
func (g *group) newEntry(row *match.Row) *entry {
	l := g.level
	e := &entry{group: g, value: row.Value, position: row.Position(l.query.Order)}
	for _, child := range l.children {
		var link *group
		if value := row.Field(child.relation.Local); match.Links(value) {
			link = child.group(value)
			link.parents[e] = true
		}
		e.links = append(e.links, link)
	}
	l.entries[row.Key] = e
	l.tracker.hold(row.Key)
	e.invalidate()
	return e
}

// unlink undoes newEntry. A group that loses its last parent stays until the tree is
// next filled, since the row often comes straight back.
func (e *entry) unlink() {
	delete(e.group.level.entries, e.position.Key)
	e.group.level.tracker.drop(e.position.Key)
	for _, link := range e.links {
		if link != nil {
			delete(link.parents, e)
			link.level.touched[link] = true
		}
	}
	e.invalidate()
}

func (e *entry) invalidate() {
	g := e.group
	e.stale, g.level.touched[g] = true, true
	if g.level.isRoot() {
		g.level.tree.dirty[e.position.Key] = true
	}
	if !g.stale || g.size != unknown { // or else its parents are stale already
		g.stale, g.size = true, unknown
		for parent := range g.parents {
			parent.invalidate()
		}
	}
}

// truncate keeps the first n entries.
func (g *group) truncate(n int) {
	for _, e := range g.entries[n:] {
		e.unlink()
	}
	g.entries = slices.Delete(g.entries, n, len(g.entries))
}

// readFrom notes which subset the group's rows came from, if any.
func (g *group) readFrom(subset demand.Key) {
	needs, collection := g.level.tree.needs, g.level.collection
	if old := (Need{Collection: collection, Key: g.subset}); g.subset != "" {
		needs[old]--
		if needs[old] == 0 {
			delete(needs, old)
		}
	}
	g.subset = subset
	if subset != "" {
		needs[Need{Collection: collection, Key: subset}]++
	}
}

// fill loads whatever the tree lacks. If that fails with [read.ErrMissing], the tree
// is still right for these snapshots, and can be filled from later ones.
func (t *tree) fill(copies read.Copies) error {
	for again := true; again && t.ctx.Err() == nil; {
		var missing error
		for _, l := range t.levels {
			l.prune()
			if err := l.load(copies[l.collection]); errors.Is(err, read.ErrMissing) {
				missing = err
			} else if err != nil {
				return err
			}
		}
		if missing != nil {
			return missing
		}
		again = false
		for _, l := range slices.Backward(t.levels) {
			again = again || l.refill()
		}
	}
	return t.ctx.Err()
}

// prune drops the groups that no row links to, and the rows past a window.
func (l *level) prune() {
	for g := range l.touched {
		if len(g.parents) == 0 && !l.isRoot() {
			g.truncate(0)
			g.readFrom("")
			l.tracker.unlink(g.value)
			delete(l.groups, g.value.Canonical())
			delete(l.touched, g)
		} else {
			g.trim()
		}
	}
}

func (g *group) trim() {
	if g.want > 0 && len(g.entries) > g.want {
		g.truncate(g.want)
		g.edge = &g.entries[g.want-1].position
	}
}

// refill marks the windows that have run short for loading, and reports whether any has.
func (l *level) refill() (short bool) {
	for g := range l.touched {
		if g.edge == nil || g.fills(l.end) {
			delete(l.touched, g)
			continue
		}
		if len(g.entries) >= g.want { // an inner join has left some of them out
			g.want *= 2
		}
		g.loaded, short = false, true
	}
	return short
}

func (g *group) fills(end int) bool {
	for _, e := range g.entries {
		end -= e.count()
		if end <= 0 {
			return true
		}
	}
	return false
}
