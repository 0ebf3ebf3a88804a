package adhoc

import (
	"database/sql/driver"
	"errors"
	"iter"

	"modernc.org/sqlite/vtab"

	"github.com/claimcache/claimcache/internal/engine/read"
)

// A cursor gives SQLite the rows of one loop.
type cursor struct {
	table *table
	run   *run
	plan  *plan

	keyless bool // its records may lack their keys

	row     record
	values  []driver.Value // those of row that SQLite has asked for
	repeats int            // how many more times row is to be given
	eof     bool
	packed  []byte // the records after row that are at hand

	// more returns further records, or none at the end. It is nil if there are no more.
	more   func() ([]byte, error)
	cancel func() // ends the read that more draws on, if there is one
	buffer []byte
}

// Filter implements [vtab.Cursor].
func (c *cursor) Filter(number int, _ string, values []vtab.Value) error {
	if p := c.table.plans[number]; p != c.plan {
		c.plan, c.row, c.values = p, p.newRecord(), make([]driver.Value, len(p.columns))
	}
	c.packed, c.more, c.repeats = nil, nil, 0
	err := c.run.reading(c.table, func(rows *read.Copy) error {
		c.stop()
		return c.start(rows, values)
	})
	if err != nil {
		return err
	}
	return c.Next()
}

func (c *cursor) start(rows *read.Copy, values []driver.Value) error {
	probes := c.run.probes[c.plan]
	if probes == nil {
		probes = &probing{}
		c.run.probes[c.plan] = probes
	}
	s := scan{ctx: c.run.ctx, table: c.table, plan: c.plan, rows: rows, compares: c.run.compares, longs: &c.run.longs}
	c.keyless = s.keyless()
	if err := probes.consider(s); err != nil {
		return err
	}
	if probes.hashed != nil {
		c.more = probes.hashed.lookup(values, &c.buffer)
		return nil
	}
	q, err := s.query(values)
	if err != nil {
		return err
	}
	if c.plan.index == nil || q.Filter.Op == "" {
		probes.scanned = true
	}
	c.stream(func(fn func(record) error) error {
		return s.each(q, func(r record) error {
			probes.work += indexedRows + r.repeats()/countedPerRow
			return fn(r)
		})
	})
	return nil
}

var errStopped = errors.New("the cursor has moved on")

// stream draws on a read as SQLite asks for rows. Its steps are small at first, in case a limit ends the loop.
func (c *cursor) stream(each func(func(record) error) error) {
	var failure error
	next, cancel := iter.Pull(func(yield func([]byte) bool) {
		c.buffer = c.buffer[:0]
		count, step := 0, 32
		failure = each(func(r record) error {
			c.buffer = r.pack(c.buffer)
			if count++; count < step && len(c.buffer) < batchBytes {
				return nil
			}
			if !yield(c.buffer) {
				return errStopped
			}
			c.buffer, count, step = c.buffer[:0], 0, min(2*step, batchValues)
			return nil
		})
	})
	c.cancel, c.run.cursors[c] = cancel, true
	c.more = func() ([]byte, error) {
		if packed, paused := next(); paused {
			return packed, nil
		}
		c.more = nil
		return c.buffer, failure
	}
}

// stop needs the run's lock.
func (c *cursor) stop() {
	if c.cancel != nil {
		c.cancel()
		c.cancel = nil
		delete(c.run.cursors, c)
	}
}

// Next implements [vtab.Cursor].
func (c *cursor) Next() (err error) {
	if c.repeats > 0 {
		c.repeats--
		return nil
	}
	if len(c.packed) == 0 && c.more != nil {
		err = c.run.reading(c.table, func(*read.Copy) (err error) {
			c.packed, err = c.more()
			return err
		})
	}
	c.eof = len(c.packed) == 0 || err != nil
	if !c.eof {
		c.packed = c.row.unpack(c.packed)
		c.repeats = c.row.repeats()
		clear(c.values)
	}
	return err
}

// Eof implements [vtab.Cursor].
func (c *cursor) Eof() bool { return c.eof } //nolint:revive // the interface spells it so

// Column implements [vtab.Cursor].
func (c *cursor) Column(i int) (vtab.Value, error) {
	slot := c.plan.slots[i]
	if slot < 0 || slot == keyColumn && c.keyless {
		return nil, errors.New("SQLite has read a column that it did not plan for")
	}
	var err error
	if c.values[slot] == nil {
		c.values[slot], err = c.run.longs.show(c.plan.show(c.row, slot), c.row[slot], c.plan.columns[slot].source)
	}
	return c.values[slot], err
}

// Rowid implements [vtab.Cursor].
func (*cursor) Rowid() (int64, error) { return 0, errors.New("a collection has keys, not row IDs") }

// Close implements [vtab.Cursor].
func (c *cursor) Close() error {
	c.run.mu.Lock()
	defer c.run.mu.Unlock()
	c.stop()
	return nil
}
