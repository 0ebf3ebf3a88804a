// Package query describes which rows to read, as plain values that marshal to
// JSON. It does no I/O.
//
//	query.Eq("done", false).OrderBy("created_at").Limit(20)
//
// # Fields
//
// A field is written as names joined by dots: "owner.name". A backslash makes
// the next character part of the name, and [Field] does that escaping for you.
// Paths descend into objects, not arrays; for those there is [Contains]. [Fold] and
// [Tuple] return fields that are computed from others.
//
// # Comparing values
//
// A missing field is null. A comparison with null is unknown, as in SQL: neither
// it nor its negation selects the row, so use [IsNull]. Types do not mix: a
// comparison between values of two types is false. 1 equals 1.0. Numbers
// compare exactly however long they are, except that one with a point or an exponent
// is a float64 if it has at most 17 significant digits, or is a float64 printed to
// more. Strings compare by bytes, unless they are times.
//
// A time is a [time.Time], or a string in RFC 3339 with any offset and fraction. So
// is one with a space for the T, an offset such as "+02" or "+0200", or no zone, which
// means UTC. With no zone it may also lack the seconds, or be a bare date, which is
// midnight. A year outside 0 to 9999 is spelt as PostgreSQL or ISO 8601 does:
// "0044-03-15 BC" or, with a time of day, "10000-01-01 00:00" or "-000043-03-15T00:00".
//
// Times compare by instant, to the nanosecond. A time equals no other
// string, and is before or after one as its text in UTC is, such as
// "2024-02-29T13:14:15.12". So "2024-03" works as a bound, and "-infinity" and
// "infinity" are before and after every time. [Like] sees a time as it is spelt, and
// keys are always plain bytes.
//
// Rows sort null first, then numbers, strings, false, true, and last arrays and
// objects, which all tie. Descending order is the reverse. Ties, and rows of a
// query with no order, come in ascending order of key.
//
// # Limits
//
// A query has at most 64 levels of nesting, 32 terms in an order, and 2,000
// conditions, relations and times in all. A field or a pattern has at most 4,096
// bytes. [In] and [ByKey] are one condition, however many values they list.
package query

import (
	"errors"
	"fmt"
	"slices"
)

// A Query selects and orders rows. The zero value selects every row of the
// default table. Methods return a changed copy, so a Query can be shared.
//
// Build one with the functions of this package. The fields are there for
// sources, which translate a query for their server.
type Query struct {
	Table   string     `json:"table,omitempty"`
	Filter  Filter     `json:"filter,omitzero"`
	Order   []Sort     `json:"order,omitempty"`
	Start   *Position  `json:"start,omitempty"` // only rows after this one
	Skip    int        `json:"skip,omitempty"`
	Take    *int       `json:"take,omitempty"` // nil for no limit
	Related []Relation `json:"related,omitempty"`
	Group   *Group     `json:"group,omitempty"`

	err error // the first mistake in building it, reported by Validate
}

// A Sort is one term of an order.
type Sort struct {
	Field Path `json:"field"`
	Desc  bool `json:"desc,omitempty"`
	// NullsHigh has null sort after every value, and not before. Desc then reverses that too.
	NullsHigh bool `json:"nulls_high,omitempty"`
}

// All selects every row.
func All() Query { return Query{} }

// From reads a named table, in a collection that has several.
func (q Query) From(table string) Query {
	q.Table = table
	return q
}

// OrderBy adds an ascending term to the order.
func (q Query) OrderBy(field string) Query { return q.sorted(field, false) }

// OrderByDesc adds a descending term to the order.
func (q Query) OrderByDesc(field string) Query { return q.sorted(field, true) }

func (q Query) sorted(field string, desc bool) Query {
	q.Order = append(slices.Clip(q.Order), Sort{Field: ParsePath(field), Desc: desc})
	return q
}

// NullsFirst puts null ahead of every value in the last term of the order.
func (q Query) NullsFirst() Query { return q.nulls(false) }

// NullsLast puts null after every value in the last term of the order.
func (q Query) NullsLast() Query { return q.nulls(true) }

func (q Query) nulls(last bool) Query {
	if len(q.Order) == 0 {
		return q.failed(invalid("NullsFirst and NullsLast come after an OrderBy"))
	}
	q.Order = slices.Clone(q.Order)
	term := &q.Order[len(q.Order)-1]
	term.NullsHigh = last != term.Desc
	return q
}

// Limit keeps the first n rows.
func (q Query) Limit(n int) Query {
	q.Take = &n
	return q
}

// Offset leaves out the first n rows. To page far into a result, use [Query.After].
func (q Query) Offset(n int) Query {
	q.Skip = n
	return q
}

// After continues from where an earlier page of the same query ended. The empty
// cursor is the beginning.
func (q Query) After(c Cursor) Query {
	start, err := c.position()
	q.Start = start
	return q.failed(err)
}

// At is [Query.After], but begins with the cursor's own row if that is still in its place.
func (q Query) At(c Cursor) Query {
	if q = q.After(c); q.Start != nil {
		q.Start.Before = true
	}
	return q
}

func (q Query) failed(err error) Query {
	if q.err == nil {
		q.err = err
	}
	return q
}

// ErrInvalid is wrapped by every error about a malformed query.
var ErrInvalid = errors.New("invalid query")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
