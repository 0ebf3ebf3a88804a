package demand

import "maps"

// Overdue names the subsets whose stored rows will not do for some reader until they have been loaded
// again. For each one's ID it has the ticket that a load must answer. It does not change, and nil is empty.
type Overdue map[int64]int64

// With returns o and the subsets that are invalid in a catalog.
func (o Overdue) With(c *Catalog) Overdue {
	more := Overdue{}
	maps.Copy(more, o)
	for s := range c.Since(0) {
		if s.Invalid() {
			more[s.ID] = s.Invalidated
		}
	}
	return more
}

// Has reports whether a subset has yet to be loaded again.
func (o Overdue) Has(s Subset) bool { return s.Served < o[s.ID] }
