package outbox

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// readers finds the mutations that a changed row makes stale, within one transaction.
//
// Every mutation that is not stale has read what lies under it now. So when a row changes from
// one value to another, it is enough to carry both values through the later effects on that row.
// The mutations that lie where the two still differ are touched, and no others.
type readers struct {
	viewer  viewer
	fields  map[string][]slotField // by table
	queries map[storedRead][]storedQuery
}

type slotField struct {
	name string
	path query.Path
}

type storedQuery struct {
	storedRead
	query.Query
	matcher match.Matcher
}

func (v viewer) readers() *readers {
	return &readers{v, map[string][]slotField{}, map[storedRead][]storedQuery{}}
}

// A span is the mutations after one ID and up to another, under which a row has changed.
type span struct {
	after, through int64
	old, new       []byte
	// blurred says that patches which were not followed lie between these values and the mutations.
	blurred bool
}

// touch marks the mutations after an ID that have read a row which has changed under them.
func (r *readers) touch(row Row, after int64, old, now []byte) error {
	if bytes.Equal(old, now) {
		return nil
	}
	spans, err := r.spans(row, span{after: after, old: old, new: now})
	for _, s := range spans {
		if err == nil {
			err = r.touchSpan(row, s)
		}
	}
	return err
}

func (r *readers) spans(row Row, s span) (spans []span, err error) {
	links, err := r.viewer.chain(row, s.after, math.MaxInt64).first(shortChain)
	if err != nil {
		return nil, err
	}
	for _, l := range links {
		s.through = l.mutation
		spans = append(spans, s)
		s = span{after: l.mutation, old: change.Over(s.old, l.effect), new: change.Over(s.new, l.effect)}
		if bytes.Equal(s.old, s.new) {
			return spans, nil
		}
	}
	s.through, s.blurred = math.MaxInt64, len(links) == shortChain
	if s.blurred {
		s.through, err = r.viewer.chain(row, s.after, math.MaxInt64).nextReplacement()
	}
	return append(spans, s), err
}

const inSpan = ` FROM reads INDEXED BY reads_by_row WHERE generation = ?1 AND tbl = ?2 AND mutation > ?3 AND mutation <= ?4 AND field `

func (r *readers) touchSpan(row Row, s span) error {
	also := readValue
	if (s.old == nil) != (s.new == nil) {
		also = readExists
	}
	err := r.viewer.markStale(`SELECT mutation`+inSpan+`= '' AND key = ?5 AND what IN (?6, ?7)`, row.Table, s.after, s.through, row.Key, readValue, also)
	if err != nil {
		return err
	}
	if s.blurred {
		return r.viewer.markStale(`SELECT mutation`+inSpan+`> ''`, row.Table, s.after, s.through)
	}
	return r.touchQueries(row, s)
}

// touchQueries marks the mutations in a span whose queries select the row, before or after.
func (r *readers) touchQueries(row Row, s span) error {
	fields, err := r.fieldsOf(row.Table)
	if err != nil {
		return err
	}
	for _, value := range [][]byte{s.old, s.new} {
		changed := &match.Row{Key: row.Key, Value: value}
		for _, field := range fields {
			if value != nil && err == nil {
				err = r.touchSlot(row.Table, field, changed, s)
			}
		}
	}
	return err
}

func (r *readers) touchSlot(table string, field slotField, row *match.Row, s span) error {
	slot := storedRead{table: table, field: field.name}
	if field.name != anyField {
		slot.key = slotKey(row.At(field.path))
	}
	queries, err := r.queriesIn(slot)
	for _, q := range queries {
		if err != nil || !q.matcher.Matches(row) {
			continue
		}
		if at := row.Position(q.Order); match.PastStart(q.Query, at) {
			err = r.touchWindows(q, at, s)
		}
	}
	return err
}

// touchWindows marks the mutations that have run a query, unless their answer ends ahead of a position.
func (r *readers) touchWindows(q storedQuery, at query.Position, s span) error {
	var touched []int64
	args := []any{r.viewer.Number, q.table, s.after, s.through, q.field, q.key, q.what}
	err := r.viewer.box.tx.Each(`SELECT mutation, coalesce(edge, 'null')`+inSpan+`= ?5 AND key = ?6 AND what = ?7
		AND NOT EXISTS (SELECT 1 FROM stale WHERE stale.mutation = reads.mutation AND stale.generation = ?1)`, args, func(result sqlite.Row) error {
		var id int64
		var stored string
		var edge *query.Position
		if err := cmp.Or(result.Scan(&id, &stored), parse(stored, &edge)); err != nil {
			return err
		}
		if edge == nil || len(edge.Values) != len(q.Order) || match.Compare(q.Order, at, *edge) <= 0 {
			touched = append(touched, id)
		}
		return nil
	})
	for _, id := range touched {
		if err == nil {
			err = r.viewer.markStale(`?2`, id)
		}
	}
	return err
}

// distinct returns the values of one column of reads_by_row, with a seek for each. where fixes
// the columns ahead of it.
func (r *readers) distinct(column, where string, args ...any) (values []string, err error) {
	next := `SELECT ` + column + ` FROM reads INDEXED BY reads_by_row WHERE generation = ? AND ` + where + ` AND ` + column + ` > ? ORDER BY 1 LIMIT 1`
	for value := ""; ; values = append(values, value) {
		if more, err := r.viewer.box.tx.Scan([]any{&value}, next, slices.Concat([]any{r.viewer.Number}, args, []any{value})...); !more {
			return values, err
		}
	}
}

// fieldsOf returns the fields that a table's queries are filed under.
func (r *readers) fieldsOf(table string) ([]slotField, error) {
	if fields, known := r.fields[table]; known {
		return fields, nil
	}
	names, err := r.distinct(`field`, `tbl = ?`, table)
	fields := make([]slotField, len(names))
	for i, name := range names {
		fields[i].name = name
		if err == nil && name != anyField {
			err = parse(name, &fields[i].path)
		}
	}
	r.fields[table] = fields
	return fields, err
}

func (r *readers) queriesIn(slot storedRead) ([]storedQuery, error) {
	if queries, known := r.queries[slot]; known {
		return queries, nil
	}
	texts, err := r.distinct(`what`, `tbl = ? AND field = ? AND key = ?`, slot.table, slot.field, slot.key)
	if err != nil {
		return nil, err
	}
	queries := make([]storedQuery, len(texts))
	for i, what := range texts {
		q := &queries[i]
		q.storedRead, q.what = slot, what
		if err := parse(what, &q.Query); err != nil {
			return nil, err
		}
		if err := q.Validate(); err != nil {
			return nil, fmt.Errorf("%w: a mutator's stored query: %w", sqlite.ErrDamaged, err)
		}
		q.matcher = match.Compile(q.Filter)
	}
	r.queries[slot] = queries
	return queries, nil
}
