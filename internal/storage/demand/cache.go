package demand

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// keptCatalogs is how many revisions a read may lag by and still find a catalog to start from.
const keptCatalogs = 32

// A Cache keeps the last catalogs read from one generation, so that the next takes only
// the subsets that have changed. The zero value is empty.
type Cache struct {
	mu     lock.Mutex
	recent []*Catalog // oldest first
}

// Read returns the catalog that goes with a view in a read transaction.
func (c *Cache) Read(v store.View) (*Catalog, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := len(c.recent)
	for next > 0 && c.recent[next-1].Rev > v.SubsetsRev {
		next--
	}
	var base *Catalog
	if next > 0 {
		base = c.recent[next-1]
	} else {
		base = NewCatalog()
	}
	if base.Rev == v.SubsetsRev {
		return base, nil
	}
	catalog, err := base.advance(v)
	if err != nil {
		return nil, err
	}
	c.recent = slices.Insert(c.recent, next, catalog)
	if len(c.recent) > keptCatalogs {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	return catalog, nil
}

// advance returns the catalog of a later view.
func (c *Catalog) advance(v store.View) (*Catalog, error) {
	a, next := v.Admission(), c.fork()
	next.Rev = v.SubsetsRev
	_, err := a.Scan([]any{&next.Forgot}, `SELECT subsets_forgot FROM positions WHERE physical_id = ?`, a.PhysicalID())
	if err == nil && next.Forgot > c.Rev {
		err = next.dropForgotten(a)
	}
	if err != nil {
		return nil, err
	}
	const changed = `SELECT query, boundary, rev, id, asked, served, failed, failure, refused, invalidated, loaded_at, used_at, bytes,
		(SELECT count(*) FROM demands WHERE subset = id) FROM subsets WHERE physical_id = ? AND rev > ?`
	return next, a.Each(changed, []any{a.PhysicalID(), c.Rev}, func(row sqlite.Row) error {
		s, err := c.scan(row)
		if err == nil {
			next.put(s)
		}
		return err
	})
}

func (c *Catalog) dropForgotten(a admit.Admission) error {
	var ids []int64
	if err := a.Select(&ids, `SELECT id FROM subsets WHERE physical_id = ? ORDER BY id`, a.PhysicalID()); err != nil {
		return err
	}
	for _, s := range c.byKey.Values() {
		if _, stored := slices.BinarySearch(ids, s.ID); !stored {
			c.delete(s)
		}
	}
	return nil
}

// scan reads a subset. It parses no query that c has already.
func (c *Catalog) scan(row sqlite.Row) (*Subset, error) {
	var s Subset
	var key string
	var boundary []byte
	var refused int
	err := row.Scan(&key, &boundary, &s.Rev, &s.ID, &s.Asked, &s.Served, &s.Failed, &s.Failure, &refused, &s.Invalidated,
		&s.LoadedAt, &s.UsedAt, &s.Bytes, &s.Demands)
	if err != nil {
		return nil, err
	}
	s.Settled, s.Refused = !s.LoadedAt.IsZero(), refused != 0 && s.Failed == s.Asked
	s.WasRefused = refused != 0 && s.Failed > s.Served
	if old, ok := c.Find(Key(key)); ok {
		s.Shape = old.Shape
	} else {
		s.Shape, err = parse(Key(key))
	}
	if err != nil {
		return nil, err
	}
	if boundary != nil && (json.Unmarshal(boundary, &s.Boundary) != nil || s.Boundary == nil || len(s.Boundary.Values) != len(s.Query.Order)) {
		return nil, fmt.Errorf("%w: subset %d has a malformed boundary", sqlite.ErrDamaged, s.ID)
	}
	return &s, nil
}
