package live

import (
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// A dependency is the rows of one table that wake a live query when they change: those that it
// holds, and those that it would take.
type dependency struct {
	subscriber *subscriber
	id         int64
	table      string
	field      query.Path
	matcher    match.Matcher
	takes      func(*match.Row) bool
}

// A holding says that a dependency holds the row with a key.
type holding struct {
	key        string
	dependency int64
}

func (h holding) less(g holding) bool {
	return h.key < g.key || h.key == g.key && h.dependency < g.dependency
}

// depend has the query woken by the rows that m selects and takes accepts. If field is not nil,
// a row must also have a value there that was given to [dependency.link]. takes runs on another
// goroutine, but only while the query sleeps.
func (s *subscriber) depend(table string, m match.Matcher, field query.Path, takes func(*match.Row) bool) *dependency {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastID++
	d := &dependency{s, r.lastID, table, field, m, takes}
	r.dependencies[d.id] = d
	if field == nil {
		r.filters.Add(d.id, table, m)
	}
	return d
}

// hold says that the live query has a row.
func (d *dependency) hold(key string) {
	r := d.subscriber.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holdings.Set(holding{key, d.id})
}

// drop undoes hold.
func (d *dependency) drop(key string) {
	r := d.subscriber.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holdings.Delete(holding{key, d.id})
}

// link says that the live query takes rows that have this value in the dependency's field.
func (d *dependency) link(value query.Value) {
	r := d.subscriber.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filters.Put(d.id, match.Slot{Table: d.table, Field: d.field, Value: value})
}

// unlink undoes link.
func (d *dependency) unlink(value query.Value) {
	r := d.subscriber.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filters.Delete(d.id, match.Slot{Table: d.table, Field: d.field, Value: value})
}

// close ends a dependency that has dropped and unlinked everything.
func (d *dependency) close() {
	r := d.subscriber.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filters.Remove(d.id, d.table, d.matcher)
	delete(r.dependencies, d.id)
}

// A tableDependency wakes a live query for any change to a table. Totals need that, since they do
// not know which rows they have counted.
type tableDependency struct {
	subscriber *subscriber
	table      *string // nil for every named table
}

func (d *tableDependency) concerns(keys map[string][]string) bool {
	if d.table != nil {
		return len(keys[*d.table]) > 0
	}
	return len(keys) > 0 && len(keys[""]) == 0
}

func (s *subscriber) dependOnTable(table *string) (stop func()) {
	r, d := s.registry, &tableDependency{s, table}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tables[d] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.tables, d)
	}
}
