package adhoc

import (
	"database/sql/driver"
	"hash/maphash"
	"slices"
	"strings"

	"modernc.org/sqlite/vtab"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/query"
)

// Work is measured in the rows that could be scanned in its time.
const (
	seekRows      = 32 // one seek
	indexedRows   = 4  // reading one row through an index
	countedPerRow = 16 // so many entries can be counted in the time of one row
)

// probing follows how often SQLite starts one loop over. Once that has cost a third as much as reading the
// whole table, the table is read once more and hashed. So a join costs no more than its tables and its result,
// whether or not it has an index, and a single lookup reads no more than it needs.
type probing struct {
	work    int  // in rows
	counted int  // the table is known to have this many rows
	scanned bool // some start has read every row
	hashed  *hashed
}

// consider comes ahead of each start.
func (p *probing) consider(s scan) (err error) {
	if p.hashed != nil || !s.rows.Whole() {
		return nil
	}
	due := p.scanned
	p.work += seekRows
	worth := 3 * p.work
	if s.tallies() {
		worth *= 3 // the table can be hashed from its index, in far less time
	}
	if !due && worth > max(p.counted, 24*seekRows) && s.plan.hashHelps() {
		p.counted, err = s.count(4 * worth)
		due = p.counted <= worth
	}
	if due && err == nil {
		p.hashed = &hashed{plan: s.plan, compares: s.compares, seed: maphash.MakeSeed()}
		err = p.hashed.fill(s)
	}
	return err
}

// count returns about how many rows the table has, and may stop at most.
func (s scan) count(most int) (int, error) {
	if s.table.table != "" {
		return s.rows.Rows.Count(query.All().From(s.table.table).Limit(most))
	}
	n, err := s.rows.Rows.Len() // the default table is seldom one of several
	return int(n), err
}

// hashHelps is false if the index narrows the rows further than their equal values do.
func (p *plan) hashHelps() bool {
	return !slices.ContainsFunc(p.terms, func(t term) bool { return t.served && t.bounds() }) ||
		slices.ContainsFunc(p.terms, func(t term) bool { return !t.served && t.fixes() })
}

func (p *probing) close() {
	if p.hashed != nil {
		p.hashed.overflow.Close()
	}
}

// hashBytes is how much of a hashed table's records is kept in memory.
const hashBytes = 32 << 20

// hashed is a table's records by the values that a plan fixes. Those of one value keep their order.
type hashed struct {
	plan     *plan
	compares comparisons
	seed     maphash.Seed

	records  []byte
	overflow spool.Spool // continues records
	entries  []entry
	buckets  []int // the first entry of each, plus one
}

type entry struct {
	hash uint64
	end  int64 // of its record, which begins where the one before ends
	next int   // in its bucket, plus one
}

func (h *hashed) fill(s scan) error {
	var packed []byte
	values := make([]driver.Value, len(h.plan.terms))
	err := s.each(query.All().From(s.table.table), func(r record) (err error) {
		for i, next := range h.plan.terms {
			slot := h.plan.slots[next.column]
			values[i] = s.longs.peek(r.value(slot), r[slot])
		}
		if len(h.records) < hashBytes {
			h.records = r.pack(h.records)
		} else {
			packed = r.pack(packed[:0])
			_, err = h.overflow.Write(packed)
		}
		h.entries = append(h.entries, entry{hash: h.sum(values), end: int64(len(h.records)) + h.overflow.Size()})
		return err
	})
	h.buckets = make([]int, len(h.entries)+1)
	for i := len(h.entries) - 1; i >= 0; i-- {
		first := h.bucket(h.entries[i].hash)
		h.entries[i].next, *first = *first, i+1
	}
	return err
}

func (h *hashed) bucket(hash uint64) *int { return &h.buckets[hash%uint64(len(h.buckets))] }

// sum is the same for all values that SQL may find equal.
func (h *hashed) sum(values []driver.Value) (sum uint64) {
	for i, next := range h.plan.terms {
		if next.fixes() && next.op != vtab.OpISNULL {
			sum = sum*31 + h.hash(values[i])
		}
	}
	return sum
}

func (h *hashed) hash(value driver.Value) uint64 {
	loose := h.compares.numeric || h.compares.anyText
	switch v := value.(type) {
	case int64:
		if loose {
			return h.hash(float64(v))
		}
		return maphash.Comparable(h.seed, v)
	case float64:
		if !loose && fitsInteger(v) {
			return h.hash(int64(v))
		}
		return maphash.Comparable(h.seed, v)
	case string:
		if !loose {
			return maphash.String(h.seed, instant(v))
		}
		v, _, _ = strings.Cut(v, "\x00") // NOCASE compares no further
		if number, ok := asNumber(v); ok {
			return h.hash(number)
		}
		return maphash.String(h.seed, instant(fold(strings.TrimRight(v, " "))))
	}
	return 0
}

// lookup returns a function that gives the records for some values, a few at each call.
func (h *hashed) lookup(values []driver.Value, buffer *[]byte) func() ([]byte, error) {
	sum := h.sum(values)
	next := *h.bucket(sum)
	for i, t := range h.plan.terms {
		if values[i] == nil && t.op != vtab.OpIS && t.op != vtab.OpISNULL {
			next = 0 // nothing compares with null, though many rows may hold it
		}
	}
	return func() (packed []byte, err error) {
		packed = (*buffer)[:0]
		for count := 0; next != 0 && count < 32 && len(packed) < batchBytes && err == nil; next = h.entries[next-1].next {
			if h.entries[next-1].hash == sum {
				packed, err = h.appendRecord(packed, next-1)
				count++
			}
		}
		*buffer = packed
		return packed, err
	}
}

func (h *hashed) appendRecord(dst []byte, i int) ([]byte, error) {
	start, end, inMemory := int64(0), h.entries[i].end, int64(len(h.records))
	if i > 0 {
		start = h.entries[i-1].end
	}
	if end <= inMemory {
		return append(dst, h.records[start:end]...), nil
	}
	at := len(dst)
	dst = append(dst, make([]byte, end-start)...)
	_, err := h.overflow.ReadAt(dst[at:], start-inMemory)
	return dst, err
}
