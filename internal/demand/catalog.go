package demand

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/match"
	"github.com/claimcache/claimcache/internal/sqlite"
	"github.com/claimcache/claimcache/query"
)

// A Catalog is a generation's subsets at one revision. It does not change.
type Catalog struct {
	Subsets []Subset // oldest first
	rev     int64
	byKey   map[Key]int
}

// Find returns the subset that has key.
func (c *Catalog) Find(key Key) (Subset, bool) {
	i, ok := c.byKey[key]
	if !ok {
		return Subset{}, false
	}
	return c.Subsets[i], true
}

// Cover returns a settled subset that has all the rows of q. It prefers one that
// nobody has asked to load again.
func (c *Catalog) Cover(q query.Query) (best Subset, found bool) {
	if s, ok := c.Find(KeyOf(q)); ok && s.Settled && !s.Wanted() {
		return s, true
	}
	matcher := match.Compile(q.Filter)
	for _, s := range c.Subsets {
		if s.Settled && s.covers(q, matcher) {
			if !s.Wanted() {
				return s, true
			}
			best, found = s, true
		}
	}
	return best, found
}

// covers lets a window cover only a shorter window over the same rows, since loading
// it again can move its boundary.
func (s *Shape) covers(q query.Query, matcher match.Matcher) bool {
	if s.Query.Table != q.Table || !matcher.Implies(s.matcher) {
		return false
	}
	if s.Query.Take == nil {
		return true
	}
	end, limited := End(q)
	return limited && end <= *s.Query.Take && s.matcher.Implies(matcher) &&
		reflect.DeepEqual(q.Order, s.Query.Order) && reflect.DeepEqual(q.Start, s.Query.Start)
}

// A Cache keeps the last catalog read from one generation. The zero value is empty.
type Cache struct {
	mu   sync.Mutex
	last *Catalog
}

type subsetRow struct {
	ID, Asked, Served, Failed int64
	Settled                   bool
	Failure                   string
	Boundary                  *string
	Query                     Key
}

// Read returns the catalog that goes with a view in a read transaction.
func (c *Cache) Read(v generation.View) (*Catalog, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.last
	if last == nil {
		last = &Catalog{}
	}
	if last.rev == v.SubsetsRev {
		return last, nil
	}
	a := v.Admission()
	var rows []subsetRow
	err := a.Select(&rows, `SELECT id, asked, served, failed, loaded_at NOTNULL AS settled, failure, boundary, query
		FROM subsets WHERE physical_id = ? ORDER BY id`, a.PhysicalID())
	if err != nil {
		return nil, err
	}
	catalog := &Catalog{rev: v.SubsetsRev, Subsets: make([]Subset, len(rows)), byKey: make(map[Key]int, len(rows))}
	for i, row := range rows {
		if catalog.Subsets[i], err = row.subset(last); err != nil {
			return nil, err
		}
		catalog.byKey[row.Query] = i
	}
	if catalog.rev > last.rev {
		c.last = catalog
	}
	return catalog, nil
}

func (row subsetRow) subset(parsed *Catalog) (s Subset, err error) {
	s = Subset{ID: row.ID, Settled: row.Settled, Asked: row.Asked, Served: row.Served, Failed: row.Failed, Failure: row.Failure}
	if old, ok := parsed.Find(row.Query); ok {
		s.Shape = old.Shape
	} else if s.Shape, err = parse(row.Query); err != nil {
		return Subset{}, err
	}
	if row.Boundary != nil {
		if json.Unmarshal([]byte(*row.Boundary), &s.Boundary) != nil || s.Boundary == nil || len(s.Boundary.Values) != len(s.Query.Order) {
			return Subset{}, fmt.Errorf("%w: subset %d has a malformed boundary", sqlite.ErrDamaged, s.ID)
		}
	}
	return s, nil
}
