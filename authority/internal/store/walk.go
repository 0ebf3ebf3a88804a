package store

import (
	"bytes"
	"slices"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// mostAtOnce is how many rows one statement of a walk reads.
const mostAtOnce = 1000

// A walk reads rows in a search's order, so that it can stop when it has enough. It goes by term, up
// or down, and within a term by ascending ID. With no index it goes by ID alone.
type walk struct {
	table  string
	index  []byte // its prefix
	pinned int    // how many of its fields the filter fixes
	sorted int    // how many of the order's fields it goes by
	exact  bool   // those are all, so that IDs break its ties as keys break the order's
	down   bool
	ranges []termRange // in the order of the walk

	startTerm, startID []byte // where the cursor is, if there is one
	batch              int
	last               struct{ term, id []byte }
}

// bestWalk returns a walk for a search that has a limit or bounds, if an index has its order.
func (s Search) bestWalk(indexes []Index) (best walk, ok bool) {
	if s.Want == All && s.Start == nil && s.Through == nil {
		return walk{}, false
	}
	best, ok = walk{exact: true}, len(s.Order) == 0
	for _, ix := range indexes {
		if ix.many() {
			continue
		}
		pins := s.pins(ix)
		for n := range len(pins) + 1 {
			w, fits := s.walkIn(ix, pins[:n])
			if fits && (!ok || w.pinned > best.pinned || w.pinned == best.pinned && w.sorted > best.sorted) {
				best, ok = w, true
			}
		}
	}
	best.table, best.startID = s.Table, []byte{0}
	if s.Start != nil && best.exact && len(best.startTerm) < termBytes {
		name := NameOf(s.Table, s.Start.Key)
		best.startID = []byte(name[:min(len(name), idBytes)])
	}
	best.batch = min(s.Want, mostAtOnce-2) + 2 // with the cursor's own row, and one to show that the rest come later
	if s.Through != nil {
		best.batch = min(best.batch, 64) // and it doubles
	}
	return best, ok
}

// walkIn reports whether the fields of an index that follow pins begin the search's order.
func (s Search) walkIn(ix Index, pins []query.Value) (w walk, fits bool) {
	rest := ix.fields()[len(pins):]
	if len(rest) > len(s.Order) || len(rest) == 0 && len(s.Order) > 0 {
		return walk{}, false
	}
	for i, field := range rest {
		if !slices.Equal(field, s.Order[i].Field) || s.Order[i].Desc != s.Order[0].Desc || i > 0 && s.Order[i].NullsHigh {
			return walk{}, false
		}
	}
	w = walk{
		index: ix.prefix(), pinned: len(pins), sorted: len(rest), exact: len(rest) == len(s.Order),
		down: len(rest) > 0 && s.Order[0].Desc,
	}
	termAt := func(p *query.Position) []byte {
		if p == nil {
			return nil
		}
		return cut(extend(extend(w.index, pins...), p.Values[:len(rest)]...))
	}
	w.startTerm = termAt(s.Start)
	least, greatest := w.startTerm, termAt(s.Through)
	if w.down {
		least, greatest = greatest, least
	}
	within := s.rangeAfter(ix, pins)
	if len(rest) == 0 || !s.Order[0].NullsHigh {
		w.ranges = []termRange{within.between(least, greatest)}
		return w, true
	}
	nulls := rangeOf(extend(w.index, pins...), predicate.Point(query.Value{}))
	if len(nulls.hi) >= termBytes {
		return walk{}, false // the terms are cut before they tell null from the rest
	}
	w.ranges = within.nullsHigh(nulls, least, greatest)
	if w.down {
		slices.Reverse(w.ranges)
	}
	return w, true
}

// covers reports whether w reads no row that k would not.
func (w *walk) covers(k *seek) bool {
	return w.index != nil && bytes.Equal(w.index, k.index) && len(k.terms) <= 1
}

const (
	// The subqueries keep PostgreSQL from scanning every row for a join.
	termRows = `SELECT term, (SELECT name FROM claimcache_rows r WHERE r.id = t.id), (SELECT value FROM claimcache_rows r WHERE r.id = t.id)
		FROM claimcache_terms t WHERE `
	keyRows = `SELECT NULL, name, value FROM claimcache_rows WHERE id >= ? AND id < ? AND value IS NOT NULL ORDER BY id LIMIT ?`
)

func (w *walk) run(tx *Tx, visit Visit) error {
	if w.index == nil {
		return w.byKey(tx, visit)
	}
	step := w.ascend
	if w.down {
		step = w.descend
	}
	for _, r := range w.ranges {
		if err := step(tx, r, visit); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) byKey(tx *Tx, visit Visit) error {
	from, end := bounds(w.table)
	if bytes.Compare(w.startID, from) > 0 {
		from = w.startID
	}
	for {
		limit := w.nextBatch()
		if n, err := w.read(tx, visit, keyRows, from, end, limit); err != nil || n < limit {
			return err
		}
		from = successor(w.last.id)
	}
}

func (w *walk) ascend(tx *Tx, r termRange, visit Visit) error {
	term, id := r.lo, []byte{0}
	if bytes.Equal(term, w.startTerm) {
		id = w.startID
	}
	for {
		limit := w.nextBatch()
		n, err := w.read(tx, visit, termRows+`(term, id) >= (?, ?) AND term < ? ORDER BY term, id LIMIT ?`, term, id, r.hi, limit)
		if err != nil || n < limit {
			return err
		}
		term, id = w.last.term, successor(w.last.id)
	}
}

// descend cannot just read the index backwards, since ties go by ascending key. It has the database
// sort a batch of whole terms. The next term may have any number of rows, so it reads that forwards.
func (w *walk) descend(tx *Tx, r termRange, visit Visit) error {
	lo, hi := r.lo, r.hi
	var next []byte
	if w.startTerm != nil && bytes.Compare(w.startTerm, lo) >= 0 && bytes.Compare(w.startTerm, hi) < 0 {
		next = w.startTerm
	}
	for {
		if next != nil {
			if err := w.ascend(tx, termRange{next, successor(next)}, visit); err != nil {
				return err
			}
			hi, next = next, nil
		}
		more, err := tx.get(`SELECT term FROM claimcache_terms WHERE term >= ? AND term < ? ORDER BY term DESC LIMIT 1 OFFSET ?`, []any{lo, hi, w.nextBatch()}, &next)
		if err != nil {
			return err
		}
		above := lo
		if more {
			above = successor(next)
		}
		if _, err := w.read(tx, visit, termRows+`term >= ? AND term < ? ORDER BY term DESC, id`, above, hi); err != nil || !more {
			return err
		}
	}
}

// nextBatch returns a number of rows to read, which grows once the first that were wanted are not enough.
func (w *walk) nextBatch() int {
	n := w.batch
	if w.last.id != nil {
		w.batch = min(2*n, mostAtOnce)
	}
	return n
}

// read visits the rows of one statement, and returns their number.
func (w *walk) read(tx *Tx, visit Visit, statement string, args ...any) (n int, err error) {
	var term []byte
	var row Row
	err = tx.each(statement, args, []any{&term, &row.Name, &row.Value}, func() error {
		id := row.Name.id()
		// Terms and IDs that were cut to one length tie, though their values and keys may not.
		byID := w.exact && len(term) < termBytes && min(len(id), len(w.last.id)) <= idBytes
		apart := byID || !bytes.Equal(term, w.last.term)
		w.last.term, w.last.id = term, id
		n++
		return visit(row, apart)
	})
	return n, err
}
