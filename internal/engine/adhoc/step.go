package adhoc

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"slices"
	"strings"

	modernc "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// step passes on the whole result of a statement. It starts over if it meets a long decimal, and if two numbers
// clash. See [longs].
func (c *conn) step(p *prepared, args []driver.NamedValue, send func(batch) error) error {
	c.guarded = true // SQLite may compile the statement again
	defer func() { c.guarded = false }()
	r := c.run
	for sent := 0; ; {
		more, err := c.attempt(p, args, sent, send)
		sent += more
		switch {
		case errors.Is(err, errDropped):
			r.longs.rehearsed = true
		case !errors.Is(err, errClash) && !errors.Is(err, errDecimal):
			return err
		case sent > 0 && p.handling.random && (r.longs.careful || errors.Is(err, errDecimal)):
			return errDigits(varying)
		case sent > 0 && p.handling.random:
			return errInexact(varying)
		case errors.Is(err, errDecimal):
			r.longs.careful, r.longs.moved, r.longs.shifted = true, nil, false
			r.longs.sample.numbers = map[sampled]bool{}
		case r.longs.moved != nil && !r.longs.sample.inUse:
			return errCrowded
		default:
			if err := r.spread(p); err != nil {
				return err
			}
		}
		r.startOver()
	}
}

const varying = "calls random and has a long result"

// attempt is [conn.pass] with the statement's own numbers where they have been moved to.
func (c *conn) attempt(p *prepared, args []driver.NamedValue, skip int, send func(batch) error) (sent int, err error) {
	if c.run.longs.moved == nil && !p.handling.respells {
		return c.pass(p, p.stmt, args, skip, send)
	}
	stmt, err := c.compile(p.handling.with(c.run.longs.moved))
	if err != nil {
		return 0, err
	}
	defer stmt.Close()
	return c.pass(p, stmt, args, skip, send)
}

// pass sends the rows of a result but for the first few, and returns how many it has sent.
func (c *conn) pass(p *prepared, stmt driverStmt, args []driver.NamedValue, skip int, send func(batch) error) (sent int, err error) {
	r := c.run
	args, err = r.longs.bind(args)
	if err != nil {
		return 0, err
	}
	rows, err := stmt.QueryContext(context.Background(), args)
	if err != nil {
		return 0, c.cause(err)
	}
	defer rows.Close()
	described := p.describe(rows)
	b, size := batch{columns: columnsOf(described), first: skip == 0}, 0
	if stmt != p.stmt {
		for i, column := range b.columns {
			b.columns[i].name = movedLiteral.ReplaceAllString(column.name, "$1")
		}
	}
	made := p.handling.madeColumns(described)
	row := make([]driver.Value, len(b.columns))
	for dropped := false; ; {
		switch err := rows.Next(row); {
		case errors.Is(err, io.EOF) && dropped:
			return sent, errDropped
		case errors.Is(err, io.EOF):
			return sent, send(b)
		case err != nil:
			return sent, c.cause(err)
		case skip > 0:
			skip--
			continue
		}
		if r.longs.byReal != nil {
			if err := r.longs.restore(row, made); err != nil {
				return sent, err
			}
		}
		b.values, size = append(b.values, row...), size+sizeOf(row)
		if len(b.values) < batchValues && size < batchBytes {
			continue
		}
		if r.longs.mayChange() {
			if len(b.values) >= heldValues || size >= heldBytes {
				b.values, size, dropped = b.values[:0], 0, true
			}
			continue
		}
		if err := send(b); err != nil {
			return sent, err
		}
		sent += len(b.values) / len(b.columns)
		b, size = batch{columns: b.columns, values: make([]driver.Value, 0, len(b.values))}, 0
	}
}

// madeColumns returns a function that says how the statement may make the numbers of a result's column.
func (h *handling) madeColumns(columns []modernc.ColumnInfo) func(column int) making {
	var made []making // most results never ask
	return func(column int) making {
		if made == nil {
			made = make([]making, len(columns))
			for i, c := range columns {
				if stored := strings.HasSuffix(c.DeclType, "BLOB"); !stored {
					made[i] = h.flow.makingOf(c.Name)
				}
			}
		}
		return made[column]
	}
}

// spread tells apart all the numbers in the columns that a statement uses, or else those of its [sample].
func (r *run) spread(p *prepared) error {
	found := map[string]long{}
	ranked := p.handling.flow.behind(p.handling.flow.ranked)
	few := &r.longs.sample
	few.inUse = r.longs.careful && few.suffices()
	if few.inUse {
		few.spreads++
		for number := range few.numbers {
			r.longs.collect(found, []byte(number.text), ranked.has(number.source))
		}
		return r.longs.spread(found)
	}
	for _, t := range p.tables {
		used := t.project(func(column int) bool { return slices.Contains(p.uses, use{t, column}) })
		s := scan{ctx: r.ctx, plan: &plan{projection: used}}
		collect := func(row record) error {
			for slot := keyColumn + 1; slot < len(used.columns); slot++ {
				r.longs.collect(found, row[slot], ranked.has(used.columns[slot].source))
			}
			return nil
		}
		err := r.reading(t, func(rows *read.Copy) error {
			return rows.Rows.Unordered(query.All().From(t.table), false, s.asRecords(collect))
		})
		if err != nil {
			return err
		}
	}
	return r.longs.spread(found)
}

// startOver forgets all of a run but how it is to treat its numbers.
func (r *run) startOver() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.probes {
		p.close()
	}
	clear(r.probes)
	old := r.longs
	r.longs = longs{handling: old.handling, moved: old.moved, shifted: old.shifted, careful: old.careful, rehearsed: old.rehearsed, sample: old.sample}
}
