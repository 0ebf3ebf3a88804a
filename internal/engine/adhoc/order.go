package adhoc

import (
	"bytes"
	"database/sql/driver"
	"errors"

	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/query"
)

var errLongWalk = errors.New("scanning the table is now quicker than reading on along the index")

// inOrder reads along the index, whose order is only close to SQL's: it lacks the later terms, and has times
// by their instants. So rows wait in a sorter until no later row can come before them.
//
// SQLite does not say how many rows it will take. Once it has taken a fair share of a whole table, the
// others are scanned and sorted.
func (s scan) inOrder(q query.Query, fn func(record) error) error {
	w := &waiting{scan: s, row: s.plan.newRecord(), emit: fn, sorter: &spool.Sorter{}, spare: &spool.Sorter{}}
	defer w.close()
	err := s.walk(q, w)
	if errors.Is(err, errLongWalk) {
		w.sorter.Close()
		err = s.rows.Rows.Unordered(q, !s.keyless(), s.asRecords(w.addRecord))
	}
	if err != nil {
		return err
	}
	return w.release([]byte{sortkey.Past, sortkey.Past})
}

func (s scan) walk(q query.Query, w *waiting) error {
	lead, walked, whole := s.plan.order[0], 0, q.Filter.Op == query.OpAll
	if whole && s.plan.fixed > 0 {
		return errLongWalk // the index has this order only among rows that share its first fields
	}
	strays, err := s.hasStrays(q, s.table.columns[lead.Column])
	if err != nil {
		return err
	}
	return s.alongIndex(q, lead.Desc, func(r record) error {
		if r.repeats() == 0 {
			walked++
		}
		if whole && walked > 64+int(s.table.size()/64) {
			return errLongWalk
		}
		if !strays && w.due() {
			if err := w.release(appendKey(nil, s.reached(r), lead.Desc)); err != nil {
				return err
			}
		}
		return w.addRecord(r)
	})
}

// hasStrays reports whether a column has values that an index does not put near where SQL does: booleans,
// arrays, objects, and times of far years if it compares them as text.
func (s scan) hasStrays(q query.Query, c column) (found bool, err error) {
	strays := unlikeSQL(c.path.String())
	if !c.byInstant() {
		strays = query.Or(strays, farTimes(c.path.String()))
	}
	// It is the order that has the copy use the index, since the condition alone does not seem to narrow it.
	q = s.orderedBy(q.Where(strays), s.plan.index[s.plan.fixed:], false)
	err = s.rows.Rows.Select(q.Limit(1), func(string, []byte) error {
		found = true
		return nil
	})
	return found, err
}

// appendKeys appends bytes that sort as the record does in the plan's order.
func (s scan) appendKeys(dst []byte, r record) []byte {
	for _, by := range s.plan.order {
		value := r.ordered(s.plan.slots[by.Column])
		if text, ok := value.(string); ok && s.table.columns[by.Column].byInstant() {
			value = instant(text)
		}
		dst = appendKey(dst, value, by.Desc)
	}
	return dst
}

// reached returns a value that no row comes before in SQL's order, from r on in the index.
func (s scan) reached(r record) driver.Value {
	lead := s.plan.order[0]
	value := r.ordered(s.plan.slots[lead.Column])
	switch text, isText := value.(string); {
	case !isText:
		return value
	case s.table.columns[lead.Column].byInstant():
		return instant(text)
	case lead.Desc:
		return highest(instant(text))
	default:
		return lowest(instant(text))
	}
}

// appendKey appends bytes that sort as SQL sorts the value.
func appendKey(dst []byte, value driver.Value, backward bool) []byte {
	start := len(dst)
	switch v := value.(type) {
	case nil:
		dst = append(dst, 1)
	case string:
		dst = sortkey.AppendText(append(dst, 3), v)
	default:
		number, _ := query.ValueOf(v) // no row has a NaN
		dst = sortkey.Append(append(dst, 2), number)
	}
	for i := start; backward && i < len(dst); i++ {
		dst[i] = ^dst[i]
	}
	return dst
}

// waiting holds rows until it is their turn.
type waiting struct {
	scan
	row           record
	emit          func(record) error
	sorter, spare *spool.Sorter
	count, kept   int    // how many rows it has, and how many the last release left
	released      []byte // every row whose key is below this has been emitted
	key, packed   []byte // buffers
}

func (w *waiting) addRecord(r record) error {
	w.key = w.appendKeys(w.key[:0], r)
	if bytes.Compare(w.key, w.released) < 0 {
		return nil // the scan has come upon a row that the walk has emitted
	}
	w.packed = r.pack(w.packed[:0])
	return w.add(w.key, w.packed)
}

func (w *waiting) add(key, packed []byte) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	w.count++
	return w.sorter.Add(key, packed)
}

// due reports whether enough rows have come since the last release to pay for another.
func (w *waiting) due() bool { return w.count >= 2*w.kept+40 }

// release emits the rows whose keys are below a bound.
func (w *waiting) release(bound []byte) error {
	full := w.sorter
	w.sorter, w.spare, w.count, w.released = w.spare, full, 0, bound
	defer full.Close()
	err := full.Each(func(key, packed []byte) error {
		if bytes.Compare(key, bound) >= 0 {
			return w.add(key, packed)
		}
		w.row.unpack(packed)
		return w.emit(w.row)
	})
	w.kept = w.count
	return err
}

func (w *waiting) close() {
	w.sorter.Close()
	w.spare.Close()
}
