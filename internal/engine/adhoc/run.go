package adhoc

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"sync"

	modernc "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/engine/read"
)

// A run is one execution of a statement.
type run struct {
	ctx      context.Context
	at       *snapshot
	compares comparisons
	longs    longs

	// mu is held by whatever reads the snapshot, so that the caller can end it while SQLite still works.
	mu      sync.Mutex
	ended   bool
	err     error // the first failure of a cursor, of which SQLite would keep only the text
	cursors map[*cursor]bool
	probes  map[*plan]*probing
}

// reading calls fn with a table's copy, unless the run has ended.
func (r *run) reading(t *table, fn func(*read.Copy) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return context.Canceled
	}
	rows, err := r.at.take(t.collection)
	if err == nil {
		err = fn(rows)
	}
	if errors.Is(err, read.ErrMissing) {
		err = rows.NotReady(t.collection)
	}
	if r.err == nil {
		r.err = err
	}
	return err
}

// end lets go of the snapshot.
func (r *run) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	if len(r.cursors) > 0 {
		// The runtime lets no goroutine that is locked to its thread stop another's coroutine, and the
		// caller's may be.
		var stopping sync.WaitGroup
		stopping.Go(func() {
			for c := range r.cursors {
				c.stop()
			}
		})
		stopping.Wait()
	}
	for _, p := range r.probes {
		p.close()
	}
}

// execute runs a statement, and then gives c back to its engine or closes it.
func (c *conn) execute(ctx context.Context, at *snapshot, p *prepared, args []driver.NamedValue, into sink) error {
	r := &run{ctx: ctx, at: at, compares: p.compares, cursors: map[*cursor]bool{}, probes: map[*plan]*probing{}}
	r.longs.handling = p.handling
	c.run = r
	defer r.end()
	if ctx.Done() == nil {
		err := c.step(p, args, func(b batch) error { return b.pour(into) })
		c.release(err)
		return err
	}

	// SQLite looks for no interrupt inside a sort or a function, such as a long LIKE. So it works on
	// another goroutine, which this one does not wait for once ctx has ended.
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	r.ctx = working
	batches, done := make(chan batch, 1), make(chan error, 1)
	send := func(b batch) error {
		select {
		case batches <- b:
			return nil
		case <-working.Done():
			return working.Err()
		}
	}
	go func() {
		err := c.interruptibly(working, func() error { return c.step(p, args, send) })
		c.release(err)
		done <- err
		close(batches)
	}()
	for ctx.Err() == nil {
		select {
		case b, more := <-batches:
			if !more {
				return unlessEnded(ctx, <-done)
			}
			if err := b.pour(into); err != nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// unlessEnded prefers the error of ctx to the failure that it has caused.
func unlessEnded(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (c *conn) release(err error) {
	c.run = nil
	if err != nil {
		c.close()
		return
	}
	c.engine.give(c)
}

// interruptibly calls fn so that the end of ctx interrupts the statements that it runs. The driver watches
// a context only up to a statement's first row. So fn runs inside a statement that has yet to give its own.
func (c *conn) interruptibly(ctx context.Context, fn func() error) error {
	var failure error
	job := c.module.jobs.add(func() { failure = fn() })
	defer c.module.jobs.remove(job)
	_, err := c.gate.ExecContext(ctx, []driver.NamedValue{{Ordinal: 1, Value: job}})
	if failure != nil {
		return failure
	}
	return err
}

// A batch is some rows of a result, one after another.
type batch struct {
	columns []Field
	first   bool
	values  []driver.Value
}

const (
	batchValues = 1024
	batchBytes  = 256 << 10
)

func (b batch) pour(into sink) (err error) {
	if b.first {
		err = into.start(b.columns)
	}
	for rest := b.values; len(rest) > 0 && err == nil; rest = rest[len(b.columns):] {
		err = into.add(rest[:len(b.columns)])
	}
	return err
}

// cause returns the guard's refusal or the failure of a cursor, if that is what SQLite reports as err.
func (c *conn) cause(err error) error {
	if c.denied { // a function such as pragma_table_list compiles its own statement as it runs
		return ErrNotSelect
	}
	c.run.mu.Lock()
	defer c.run.mu.Unlock()
	return cmp.Or(c.run.err, c.run.longs.failure, err)
}

// describe returns the names and declared types of a result's columns.
func (p *prepared) describe(rows driver.Rows) []modernc.ColumnInfo {
	if p.columns != nil {
		return p.columns
	}
	columns := make([]modernc.ColumnInfo, len(rows.Columns()))
	for i, name := range rows.Columns() {
		columns[i].Name, columns[i].DeclType = name, rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i)
	}
	return columns
}

func columnsOf(described []modernc.ColumnInfo) (columns []Field) {
	for _, c := range described {
		columns = append(columns, Field{name: c.Name, kind: kindOfType(c.DeclType)})
	}
	return columns
}

func sizeOf(row []driver.Value) (size int) {
	for _, value := range row {
		switch v := value.(type) {
		case string:
			size += len(v)
		case []byte:
			size += len(v)
		}
	}
	return size
}
