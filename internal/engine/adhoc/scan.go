package adhoc

import (
	"context"
	"database/sql/driver"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// A scan reads a table's rows from a copy, as a plan says.
type scan struct {
	ctx      context.Context
	table    *table
	plan     *plan
	rows     *read.Copy
	compares comparisons
	longs    *longs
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
		compares := s.compares
		sought, near := s.longs.sought(values[i])
		compares.near = near
		compares.decimals, err = s.mayRound(q, next, sought)
		if err != nil {
			return q, err
		}
		condition := s.table.condition(next, sought, compares)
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
	if _, err := s.rows.Require(q); err != nil {
		return err
	}
	if s.longs != nil && s.longs.careful {
		fn = s.longs.sampling(s.plan.columns, fn)
	}
	switch {
	case s.plan.order != nil:
		return s.inOrder(q, fn)
	case q.Filter.Op == query.OpAll && s.tallies():
		return s.tally(s.orderedBy(q, s.plan.index, false), fn)
	case s.plan.index == nil, q.Filter.Op == query.OpAll:
		return s.rows.Rows.Unordered(q, !s.keyless(), s.asRecords(fn))
	}
	return s.alongIndex(q, false, fn)
}

// asRecords returns a function that passes each row on to fn.
func (s scan) asRecords(fn func(record) error) func(key string, value []byte) error {
	r := s.plan.newRecord()
	return func(key string, value []byte) error {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		s.plan.fill(r, key, value)
		return fn(r)
	}
}

// alongIndex reads q in the order of the plan's index, which spares the copy a sort.
func (s scan) alongIndex(q query.Query, backward bool, fn func(record) error) error {
	q = s.orderedBy(q, s.plan.index[s.plan.fixed:], backward)
	if s.tallies() {
		return s.tally(q, fn)
	}
	return s.rows.Rows.Select(q, s.asRecords(fn))
}

func (s scan) orderedBy(q query.Query, columns []int, backward bool) query.Query {
	for i, c := range columns {
		q.Order = append(q.Order, query.Sort{Field: s.table.columns[c].path, Desc: backward && i == 0})
	}
	return q
}

// keyless reports whether the statement can do without the rows' keys.
func (s scan) keyless() bool { return s.compares.keyless && s.table.columns[keyColumn].hidden }

// tallies reports whether rows that are alike can be counted in the index, and not read.
func (s scan) tallies() bool {
	backward := s.plan.order != nil && s.plan.order[0].Desc
	return s.plan.covered && s.keyless() && !backward && !s.rows.Rows.Overlaid()
}

func (s scan) tally(q query.Query, fn func(record) error) error {
	r := s.plan.newRecord()
	t := store.Tally{
		Typical: func(value []byte) bool {
			s.plan.fill(r, "", value)
			return s.plan.typical(r)
		},
		Add: func(key string, value []byte, rows int) error {
			s.plan.fill(r, key, value)
			r.setRepeats(rows - 1)
			return fn(r)
		},
	}
	for _, c := range s.plan.columns[keyColumn+1:] {
		t.Fields = append(t.Fields, c.path)
	}
	return s.rows.Rows.Tally(q, t)
}
