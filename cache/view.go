package cache

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// A Readable is a [*Run], a [*Peek] or a [*Claim].
type Readable interface{ origin() read.Origin }

// A Collection reads rows as values of type T, decoded as by encoding/json. With
// [encoding/json.RawMessage] it gives them exactly as stored.
//
// Each result comes from one committed snapshot. A read of a [Run] waits until its rows
// are known to be the whole answer, and if ctx ends first, says why they were not.
type Collection[T any] struct {
	from      Readable
	table     string
	confirmed bool
	mark      string
}

// View returns the rows of from as values of type T.
func View[T any](from Readable) Collection[T] { return Collection[T]{from: from} }

// From returns the rows of a named table, in a collection that has several. [Collection.Get]
// reads that table, and so does each query that names none. Relations name their own.
func (c Collection[T]) From(table string) Collection[T] {
	c.table = table
	return c
}

// within puts q in c's table, unless it names another.
func (c Collection[T]) within(q query.Query) query.Query { return q.From(cmp.Or(q.Table, c.table)) }

// Confirmed returns the same rows without the effects of pending mutations.
func (c Collection[T]) Confirmed() Collection[T] {
	c.confirmed = true
	return c
}

// Marked returns the same rows, with a top-level field set to true in each that has changes which
// are not confirmed. That holds for related rows too, and a live query yields again when a mark
// goes. The field is not stored, so a query cannot filter, order or relate by it.
func (c Collection[T]) Marked(field string) Collection[T] {
	c.mark = field
	return c
}

// request checks q, and says how to read it.
func (c Collection[T]) request(q query.Query) (read.Request, error) {
	err := q.Validate()
	switch {
	case err != nil:
	case c.mark != "" && match.Reads(q, c.mark):
		err = fmt.Errorf("%w: %q marks unconfirmed rows, and is not stored; list those rows with DB.Mutations", query.ErrInvalid, c.mark)
	case !utf8.ValidString(c.mark):
		err = fmt.Errorf("%w: the name of the mark is not UTF-8", query.ErrInvalid)
	}
	if err != nil {
		return read.Request{}, err
	}
	return read.Request{Others: live.Collections(q), Confirmed: c.confirmed, Mark: c.mark}, nil
}

// Get returns the row that has key, or [ErrNotFound]. [query.Key] makes a key from numbers
// or from several fields. For a row of a named table, use [Collection.From].
func (c Collection[T]) Get(ctx context.Context, key string) (row T, err error) {
	if err := change.CheckName(key); err != nil {
		return row, fmt.Errorf("%w: the key: %w", query.ErrInvalid, err)
	}
	var value []byte
	err = c.read(ctx, c.within(query.All()), func(s read.Copies) (err error) {
		value, err = s[""].Get(c.table, key)
		if value == nil && err == nil {
			err = read.CheckTables(s, c.within(query.All()))
		}
		return err
	})
	switch {
	case err != nil:
		return row, err
	case value == nil:
		return row, ErrNotFound
	}
	err = decodeKeyed(key, value, &row)
	return row, err
}

// Find returns the rows of q. With no rows that is an empty slice, not nil.
func (c Collection[T]) Find(ctx context.Context, q query.Query) ([]T, error) {
	values := read.InMemory()
	if err := c.pour(ctx, q, &values); err != nil {
		return nil, err
	}
	rows := make([]T, values.Len())
	for i, value := range values.Rows() {
		if err := cmp.Or(ctx.Err(), decode(value, &rows[i])); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// First returns the first row of q, or [ErrNotFound].
func (c Collection[T]) First(ctx context.Context, q query.Query) (row T, err error) {
	rows, err := c.Find(ctx, first(q))
	switch {
	case err != nil:
		return row, err
	case len(rows) == 0:
		return row, ErrNotFound
	}
	return rows[0], nil
}

func first(q query.Query) query.Query {
	if q.Take != nil && *q.Take < 1 {
		return q
	}
	return q.Limit(1)
}

// Count returns how many rows q has.
func (c Collection[T]) Count(ctx context.Context, q query.Query) (n int, err error) {
	q = c.within(q)
	err = c.read(ctx, q, func(s read.Copies) (err error) {
		if live.Composed(q) {
			n, err = live.Count(ctx, s, q)
			return checked(s, q, n, err)
		}
		resolved, err := live.Resolve(ctx, s, q)
		if err == nil {
			n, err = s[""].Count(resolved)
		}
		return checked(s, q, n, err)
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

// All streams the rows of q, any number of them, in bounded memory unless q has
// joins, includes or totals. They are read first and wait in a temporary file, so the loop may take its
// time. After an error there are no more rows.
func (c Collection[T]) All(ctx context.Context, q query.Query) iter.Seq2[T, error] {
	_, unclaimed := c.from.(*Peek)
	return stream[T](ctx, unclaimed, func(into read.Sink) error { return c.pour(ctx, q, into) })
}

func stream[T any](ctx context.Context, unclaimed bool, produce func(read.Sink) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var row, zero T
		err := read.Stream(ctx, unclaimed, produce, func(value []byte) bool {
			row = zero
			err := decode(value, &row)
			return yield(row, err) && err == nil
		})
		if err != nil {
			yield(zero, err)
		}
	}
}

// Page returns the rows of q, which must have a limit, and the cursor to pass to
// [query.Query.After] for the next page. That is empty after a page that is not full.
// A page does not part the results that a join makes of one row.
func (c Collection[T]) Page(ctx context.Context, q query.Query) (rows []T, next query.Cursor, err error) {
	if q.Take == nil || *q.Take == 0 {
		return nil, "", fmt.Errorf("%w: a page needs a limit", query.ErrInvalid)
	}
	q = c.within(q)
	var results []*live.Result
	err = c.read(ctx, q, func(s read.Copies) (err error) {
		results, err = live.Evaluate(ctx, s, q, true)
		return checked(s, q, len(results), err)
	})
	if err == nil {
		rows, err = decodeAll[T](ctx, results)
	}
	if err != nil {
		return nil, "", err
	}
	if n := len(results); n >= *q.Take {
		next = results[n-1].Position.Cursor()
	}
	return rows, next, nil
}

func (c Collection[T]) read(ctx context.Context, q query.Query, fn func(read.Copies) error) error {
	req, err := c.request(q)
	if err != nil {
		return err
	}
	return c.from.origin().Read(ctx, req, fn)
}

// pour passes the stored form of each row to a sink. A read that has to wait starts again.
func (c Collection[T]) pour(ctx context.Context, q query.Query, into read.Sink) error {
	q = c.within(q)
	return c.read(ctx, q, func(s read.Copies) error {
		into.Restart()
		counted := countingSink{Sink: into}
		err := pourFrom(ctx, s, q, &counted)
		return checked(s, q, counted.rows, err)
	})
}

func pourFrom(ctx context.Context, s read.Copies, q query.Query, into read.Sink) error {
	if !live.Composed(q) {
		resolved, err := live.Resolve(ctx, s, q)
		if err != nil {
			return err
		}
		return s[""].Pour(resolved, into)
	}
	results, err := live.Evaluate(ctx, s, q, false)
	var record []byte
	for i := 0; i < len(results) && err == nil; i++ {
		record = read.AppendKeyed(record[:0], results[i].Position.Key, results[i].Value)
		err = cmp.Or(ctx.Err(), into.Add(nil, record))
	}
	return err
}

type countingSink struct {
	read.Sink
	rows int
}

func (s *countingSink) Add(sortKey, row []byte) error {
	s.rows++
	return s.Sink.Add(sortKey, row)
}

// checked returns the error of a read that has found so many rows. A plain query that has found
// some needs no check of its table.
func checked(s read.Copies, q query.Query, rows int, err error) error {
	if err != nil || rows > 0 && q.Group == nil && len(match.Relations(q)) == 0 {
		return err
	}
	return read.CheckTables(s, q)
}
