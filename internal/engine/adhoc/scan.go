package adhoc

import (
	"bytes"
	"context"
	"database/sql/driver"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// A scan reads a table's rows from a copy, as a plan says.
type scan struct {
	ctx      context.Context
	table    *table
	plan     *plan
	rows     *read.Copy
	compares comparisons
}

// query returns a query for at least the rows in which the plan's terms hold of these values.
func (s scan) query(values []driver.Value) (q query.Query, err error) {
	q = query.All().From(s.table.table)
	for i, next := range s.plan.terms {
		// Beside an index, other terms are left to SQLite. Then the rows that come back are all that were
		// read, which tells when to hash the table. On demand, every term helps to find a subset.
		if !next.served && s.plan.index != nil && s.rows.Whole() {
			continue
		}
		condition := s.table.condition(next, values[i], s.compares)
		if condition.Filter.Op == query.OpIn && next.served && s.rows.Whole() {
			condition, err = s.numberOrBoolean(q, condition)
		}
		if err != nil {
			return q, err
		}
		if condition.Filter.Op != query.OpAll {
			q = q.Where(condition)
		}
	}
	return q, nil
}

// numberOrBoolean drops whichever of the two no row has. The rows of one value come straight from the
// index, while those of two are all read and sorted first.
func (s scan) numberOrBoolean(within, either query.Query) (query.Query, error) {
	field, values := either.Filter.Field.String(), either.Filter.Values
	for _, i := range []int{1, 0} {
		if n, err := s.rows.Rows.Count(within.Where(query.Eq(field, values[i])).Limit(1)); n == 0 {
			return query.Eq(field, values[1-i]), err
		}
	}
	return either, nil
}

// each calls fn with the rows of q, in the plan's order if it has one. A record is valid until fn returns.
func (s scan) each(q query.Query, fn func(record) error) error {
	r := make(record, len(s.plan.columns))
	if s.plan.order != nil {
		return s.inOrder(q, r, fn)
	}
	visit := func(key string, value []byte) error {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		s.plan.fill(r, key, value)
		return fn(r)
	}
	if _, err := s.rows.Require(q); err != nil {
		return err
	}
	if s.plan.index == nil || q.Filter.Op == query.OpAll {
		return s.rows.Rows.Unordered(q, visit)
	}
	return s.rows.Rows.Select(s.alongIndex(q, false), visit)
}

// alongIndex orders q as the plan's index is, which spares the copy a sort.
func (s scan) alongIndex(q query.Query, backward bool) query.Query {
	for _, c := range s.plan.index[s.plan.fixed:] {
		q.Order = append(q.Order, query.Sort{Field: s.table.columns[c].path, Desc: backward && q.Order == nil})
	}
	return q
}

// inOrder reads along the index, whose order is only close to SQL's: it lacks the later terms, and has times
// by their instants. So rows wait in a sorter until no later row can come before them.
func (s scan) inOrder(q query.Query, r record, fn func(record) error) error {
	if _, err := s.rows.Require(q); err != nil {
		return err
	}
	lead := s.plan.order[0]
	path := s.table.columns[lead.Column].path
	strays, err := s.rows.Rows.Count(q.Where(unlikeSQL(path.String())).Limit(1))
	if err != nil {
		return err
	}
	w := waiting{ctx: s.ctx, row: make(record, len(r)), emit: fn, sorter: &spool.Sorter{}, spare: &spool.Sorter{}}
	defer w.close()
	var key, packed []byte
	err = s.rows.Rows.Select(s.alongIndex(q, lead.Desc), func(rowKey string, value []byte) error {
		if strays == 0 && w.due() {
			if err := w.release(appendKey(nil, reached(rowjson.Field(value, path), lead.Desc), lead.Desc)); err != nil {
				return err
			}
		}
		s.plan.fill(r, rowKey, value)
		key, packed = key[:0], r.pack(packed[:0])
		for _, by := range s.plan.order {
			value := r.value(s.plan.slots[by.Column])
			if text, ok := value.(string); ok && s.table.columns[by.Column].kind == timeKind {
				value = instant(text)
			}
			key = appendKey(key, value, by.Desc)
		}
		return w.add(key, packed)
	})
	if err != nil {
		return err
	}
	return w.release([]byte{sortkey.Past, sortkey.Past})
}

// reached returns a value that no row comes before in SQL's order, from v on in the index.
func reached(v query.Value, backward bool) driver.Value {
	switch {
	case v.Kind() != query.String:
		return v.Any()
	case backward:
		return highest(v.Canonical().String())
	default:
		return lowest(v.Canonical().String())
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
	ctx           context.Context
	row           record
	emit          func(record) error
	sorter, spare *spool.Sorter
	count, kept   int // how many rows it has, and how many the last release left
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
	w.sorter, w.spare, w.count = w.spare, full, 0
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
