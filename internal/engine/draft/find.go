package draft

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Find implements [mutate.Tx].
func (d *Draft) Find(ctx context.Context, q query.Query, rows any) error {
	d.decided, d.inputs.unknown = true, true
	if err := match.CheckPlain(q); err != nil {
		return err
	}
	var found []*match.Row
	err := d.read(ctx, true, func(s *read.Copy) (err error) {
		found, err = d.candidates(s, q)
		return err
	})
	if err != nil {
		return err
	}
	match.Sort(found, q)
	d.noteFind(q, found)
	return match.Decode(found, q, rows)
}

// noteFind records the read of a query that has found some rows, in order.
func (d *Draft) noteFind(q query.Query, found []*match.Row) {
	asked := outbox.Read{Row: outbox.Row{Table: q.Table}, Query: &query.Query{Filter: q.Filter, Order: q.Order, Start: q.Start}}
	if n := match.End(q); n > 0 && len(found) >= n {
		asked.Edge = new(found[n-1].Position(q.Order))
	}
	d.reads = append(d.reads, asked)
	// The mutator's own patch may be what makes the query select a row.
	for _, c := range d.own.Changes() {
		if c.Table == q.Table && c.Op == source.Patch {
			d.reads = append(d.reads, outbox.Read{Row: outbox.Row{Table: c.Table, Key: c.Key}})
		}
	}
}

// candidates returns at least the rows of q, in no order.
func (d *Draft) candidates(s *read.Copy, q query.Query) (rows []*match.Row, err error) {
	l, err := d.ledger(s, q.Table)
	if err != nil {
		return nil, err
	}
	enough, selects := match.End(q), match.Selector(q)
	for row := range l.candidates(q) {
		if len(rows) >= enough {
			break
		}
		if _, own := d.own.Find(q.Table, row.Key); !own && selects(row) {
			rows = append(rows, row)
		}
	}
	for _, c := range d.own.Changes() {
		if c.Table != q.Table {
			continue
		}
		row, err := d.earlierRow(s, c.Table, c.Key)
		if err != nil {
			return nil, err
		}
		row.Value = change.Over(row.Value, c)
		if selects(row) {
			rows = append(rows, row)
		}
	}
	stored, err := d.untouched(s, l, q, rows)
	return append(rows, stored...), err
}

var errEnough = errors.New("enough rows")

// untouched returns rows of q that no effect is on: enough to answer it, with those that are touched.
func (d *Draft) untouched(s *read.Copy, l *ledger, q query.Query, touched []*match.Row) ([]*match.Row, error) {
	enough, wider := match.End(q), q.Offset(0)
	wider.Take = nil
	if enough > math.MaxInt32 { // so far out that it is no limit, and widening it could overflow
		rows, _, err := d.untouchedAmong(s, l, wider, enough)
		return rows, err
	}
	window := enough + len(d.own.Changes())
	if s.Whole() || len(l.rows) == 0 {
		rows, _, err := d.untouchedAmong(s, l, wider.Limit(window+len(l.rows)), enough)
		return rows, err
	}
	// Only the window that the mutator first asked for may be stored, so a wider one is a last resort.
	for ; ; window *= 2 {
		rows, edge, err := d.untouchedAmong(s, l, wider.Limit(window), enough)
		if err != nil || edge == nil {
			return rows, err
		}
		within := len(rows)
		for _, row := range touched {
			if match.Compare(q.Order, row.Position(q.Order), *edge) <= 0 {
				within++
			}
		}
		if within >= enough {
			return rows, nil
		}
	}
}

// untouchedAmong also returns the position of the last row of q, if it has reached its limit.
func (d *Draft) untouchedAmong(s *read.Copy, l *ledger, q query.Query, enough int) (rows []*match.Row, edge *query.Position, err error) {
	passed := 0
	_, err = s.Select(q, func(key string, value []byte) error {
		passed++
		if q.Take != nil && passed == *q.Take {
			edge = new((&match.Row{Key: key, Value: value}).Position(q.Order))
		}
		if _, own := d.own.Find(q.Table, key); !own && l.rows[key] == nil {
			rows = append(rows, &match.Row{Key: key, Value: slices.Clone(value)})
		}
		if len(rows) >= enough && s.Whole() { // a subset has to be read to its end to vouch for them
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return rows, edge, err
}

// ledger brings a table's ledger up to date. It is empty unless the draft is of a rebase.
func (d *Draft) ledger(s *read.Copy, table string) (*ledger, error) {
	if d.Earlier == nil {
		return newLedger(), nil
	}
	from, err := d.Earlier(s)
	if err != nil {
		return nil, err
	}
	l := d.ledgers[table]
	if l == nil {
		l = newLedger()
		if d.ledgers == nil {
			d.ledgers = map[string]*ledger{}
		}
		d.ledgers[table] = l
		for id := range d.earlier {
			if id[0] == table {
				l.stale[id[1]] = true
			}
		}
	}
	keys, next, err := from.Keys(table, l.listed)
	if err != nil {
		return nil, err
	}
	l.listed = next
	for _, key := range keys {
		l.stale[key] = true
	}
	for key := range l.stale {
		row, err := d.earlierRow(s, table, key)
		if err != nil {
			return nil, err
		}
		l.set(row)
	}
	l.stale = map[string]bool{} // ranging over a map that was once large stays slow
	return l, nil
}

// earlierRow returns a row as the mutations before the running one leave it.
func (d *Draft) earlierRow(s *read.Copy, table, key string) (*match.Row, error) {
	if err := d.recall(s, table, key); err != nil {
		return nil, err
	}
	value, err := s.Rows.Get(table, key)
	if c, touched := d.earlier[[2]string{table, key}]; touched {
		value = change.Over(value, c)
	}
	return &match.Row{Key: key, Value: value}, err
}
