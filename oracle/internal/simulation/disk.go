package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// A sqliteError has one of SQLite's result codes, as the driver's errors do.
type sqliteError int

const (
	errBusy sqliteError = 5
	errIO   sqliteError = 10
	errFull sqliteError = 13
)

func (e sqliteError) Code() int     { return int(e) }
func (e sqliteError) Error() string { return fmt.Sprintf("simulated SQLite error %d", int(e)) }

var errKilled = errors.New("the process was killed")

// A disk stands between one opening of a file and SQLite. Transactions wait at gates as they begin
// and end. Nothing else can tell when the statements in between ran, so those do not wait.
type disk struct {
	*life

	mu      sync.Mutex
	writing *writing // the transaction that has the file's write lock, if it is this opening's
	faults  dice
}

// writing is what a write transaction has done so far.
type writing struct{ outbox, generation bool }

func (d *disk) hook(ctx context.Context, s sqltap.Statement, run func() error) error {
	switch {
	case s.BeginsWrite():
		return d.beginWrite(ctx, run)
	case s.Begins():
		d.gate(ctx, "read")
	case s.Commits() && s.InWrite:
		return d.commit(ctx, run)
	case s.Commits():
		d.gate(ctx, "end of read")
	case s.Ends():
		if s.InWrite {
			defer d.unlock()
		}
		return run()
	case s.InWrite:
		d.mu.Lock()
		d.writing.outbox = d.writing.outbox || s.Writes("mutations")
		d.writing.generation = d.writing.generation || s.Inserts("generations")
		d.mu.Unlock()
		d.noteSituation(s)
	}
	if err := d.fault(40); err != nil {
		return err
	}
	return run()
}

func (d *disk) noteSituation(s sqltap.Statement) {
	switch {
	case s.Updates("positions", "staging_ticket"):
		d.sim.reach(Staging)
	case s.Updates("positions", "spill") && len(s.Args) == 2 && !s.Updates("positions", "signal"):
		d.sim.reach(Spill)
	case s.Deletes("subsets") && len(s.Args) == 2: // only an eviction lists them
		d.sim.reach(Eviction)
	}
}

// fault fails one statement in so many while the disk is bad, and all once the process is dead.
func (d *disk) fault(oneIn int) error {
	if d.killed.Load() {
		return errKilled
	}
	if !d.suffers(BadDisk) {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.faults.roll(oneIn) > 0 {
		return nil
	}
	d.sim.reach(FailedStatement)
	return choose(&d.faults, errIO, errFull)
}

// beginWrite queues for the write lock in place of SQLite, which the engine would ask a thousand
// times in each second that a frozen process holds it.
func (d *disk) beginWrite(ctx context.Context, run func() error) error {
	d.gate(ctx, "write")
	select {
	case d.file.lock <- struct{}{}:
	default:
		select {
		case d.file.lock <- struct{}{}:
			d.gate(ctx, "write lock")
		case <-time.After(d.sim.reserve(500 * time.Millisecond)):
			return errBusy
		}
	}
	d.mu.Lock()
	d.writing = &writing{}
	d.mu.Unlock()
	err := d.fault(10)
	if err == nil {
		err = run()
	}
	if err != nil {
		d.unlock()
	}
	return err
}

func (d *disk) commit(ctx context.Context, run func() error) error {
	d.gate(ctx, "commit")
	if err := d.fault(10); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	d.file.committed(d.unlock())
	d.gate(ctx, "committed")
	return d.fault(10) // the commit stands, and the engine cannot know that
}

func (d *disk) unlock() writing {
	d.mu.Lock()
	defer d.mu.Unlock()
	done := *d.writing
	d.writing = nil
	<-d.file.lock
	return done
}
