package demand

import (
	"cmp"
	"iter"
	"reflect"
	"slices"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// A Catalog is a generation's subsets at one revision. It does not change, and shares
// most of its memory with the catalog before it. The zero value is empty.
type Catalog struct {
	Rev    int64
	Forgot int64 // the last revision that may have deleted a subset

	byKey  btree.Map[Key, *Subset]
	byRev  btree.BTreeG[*Subset]
	shapes match.Index[Key]
}

// Find returns the subset that has key.
func (c *Catalog) Find(key Key) (Subset, bool) {
	if s, ok := c.byKey.Get(key); ok {
		return *s, true
	}
	return Subset{}, false
}

// Subsets yields them all, oldest first.
func (c *Catalog) Subsets(yield func(int, Subset) bool) {
	all := c.byKey.Values()
	slices.SortFunc(all, func(a, b *Subset) int { return cmp.Compare(a.ID, b.ID) })
	for i, s := range all {
		if !yield(i, *s) {
			return
		}
	}
}

// Since yields the subsets that were added or changed after a revision.
func (c *Catalog) Since(rev int64) iter.Seq[Subset] {
	return func(yield func(Subset) bool) {
		c.byRev.Ascend(&Subset{Rev: rev + 1}, func(s *Subset) bool { return yield(*s) })
	}
}

// Selecting yields the subsets that select a row, settled or not.
func (c *Catalog) Selecting(table string, row *match.Row) iter.Seq[Subset] {
	return func(yield func(Subset) bool) {
		for key := range c.shapes.Selecting(table, row) {
			if s, _ := c.Find(key); s.Selects(table, row) && !yield(s) {
				return
			}
		}
	}
}

// Holding yields the settled subsets that keep a row.
func (c *Catalog) Holding(table string, row *match.Row) iter.Seq[Subset] {
	return func(yield func(Subset) bool) {
		for s := range c.Selecting(table, row) {
			if s.Settled && s.Reaches(row) && !yield(s) {
				return
			}
		}
	}
}

// Cover returns a settled subset that has all the rows of q. It prefers one that
// nobody has asked to load again.
func (c *Catalog) Cover(q query.Query) (best Subset, found bool) { return c.CoverAvoiding(q, nil) }

// CoverAvoiding is [Catalog.Cover], but returns an overdue subset only if there is no other.
func (c *Catalog) CoverAvoiding(q query.Query, overdue Overdue) (best Subset, found bool) {
	if s, ok := c.Find(KeyOf(q)); ok && s.Settled && !s.Wanted() {
		return s, true
	}
	matcher := match.Compile(q.Filter)
	for key := range c.shapes.Covering(q.Table, matcher) {
		if s, _ := c.Find(key); s.Settled && s.covers(q, matcher) {
			if !s.Wanted() {
				return s, true
			}
			if !found || !overdue.Has(s) {
				best, found = s, true
			}
		}
	}
	return best, found
}

// covers lets a window cover only a shorter window over the same rows, since loading
// it again can move its boundary.
func (s *Shape) covers(q query.Query, matcher match.Matcher) bool {
	if !matcher.Implies(s.matcher) {
		return false
	}
	if s.Query.Take == nil {
		return true
	}
	end := match.End(q)
	return end != match.Endless && end <= *s.Query.Take && s.beginsAs(q, matcher)
}

// beginsAs reports whether a window whose filter q implies has q's rows in q's order, as far as it goes.
func (s *Shape) beginsAs(q query.Query, matcher match.Matcher) bool {
	return reflect.DeepEqual(q.Order, s.Query.Order) && reflect.DeepEqual(q.Start, s.Query.Start) && s.matcher.Implies(matcher)
}

// Longest returns the settled window that holds the most of q's first rows, of those that have not
// been invalidated.
func (c *Catalog) Longest(q query.Query) (best Subset, found bool) {
	matcher := match.Compile(q.Filter)
	for key := range c.shapes.Covering(q.Table, matcher) {
		s, _ := c.Find(key)
		if !s.Settled || s.Invalid() || s.Query.Take == nil || *s.Query.Take == 0 || !matcher.Implies(s.matcher) || !s.beginsAs(q, matcher) {
			continue
		}
		if s.Boundary == nil {
			return s, true
		}
		if !found || match.Compare(q.Order, *s.Boundary, *best.Boundary) > 0 {
			best, found = s, true
		}
	}
	return best, found
}

// NewCatalog returns a catalog of subsets, at the last of their revisions.
func NewCatalog(subsets ...Subset) *Catalog {
	earlier := func(a, b *Subset) bool { return a.Rev < b.Rev || a.Rev == b.Rev && a.ID < b.ID }
	c := &Catalog{byRev: *btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
	for _, s := range subsets {
		c.put(&s)
		c.Rev = max(c.Rev, s.Rev)
	}
	return c
}

// fork returns a copy to be edited, in constant time.
func (c *Catalog) fork() *Catalog {
	return &Catalog{byKey: *c.byKey.Copy(), byRev: *c.byRev.Copy(), shapes: c.shapes.Copy()}
}

func (c *Catalog) put(s *Subset) {
	if old, replaced := c.byKey.Set(s.Key, s); replaced {
		c.byRev.Delete(old)
	} else {
		c.shapes.Add(s.Key, s.Query.Table, s.matcher)
	}
	c.byRev.Set(s)
}

func (c *Catalog) delete(s *Subset) {
	c.byKey.Delete(s.Key)
	c.byRev.Delete(s)
	c.shapes.Remove(s.Key, s.Query.Table, s.matcher)
}
