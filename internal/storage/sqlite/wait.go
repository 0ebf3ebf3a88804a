package sqlite

import (
	"context"
	"errors"
	"time"
)

// Locks are held in real time, so the waits for them alone do not use the injected clock.

type deadlineKey struct{}

// Bound starts the busy timeout, unless that has been done for ctx. All the waits for locks under
// the context returned end by the deadline, however many there are. A free lock is still taken.
func (db *DB) Bound(ctx context.Context) (_ context.Context, deadline time.Time) {
	if deadline, started := ctx.Value(deadlineKey{}).(time.Time); started {
		return ctx, deadline
	}
	deadline = time.Now().Add(db.config.BusyTimeout)
	return context.WithValue(ctx, deadlineKey{}, deadline), deadline
}

// retry repeats step while the file is busy. It polls briskly, where SQLite's own
// back-off would starve behind a writer that leaves only short gaps.
func (db *DB) retry(ctx context.Context, step func() error) error {
	err := step()
	if !errors.Is(err, ErrBusy) {
		return err
	}
	for _, deadline := db.Bound(ctx); errors.Is(err, ErrBusy) && time.Now().Before(deadline); err = step() {
		select {
		case <-time.After(pollEvery):
		case <-db.closed:
			return ErrClosed
		case <-ctx.Done():
			return errors.Join(ctx.Err(), ErrBusy)
		}
	}
	return err
}

// take borrows a connection. To wait for the only write connection is to wait for the write lock,
// so the busy timeout ends that.
func (db *DB) take(ctx context.Context, p *pool) (*conn, error) {
	var deadline time.Time
	if p == db.writer {
		ctx, deadline = db.Bound(ctx)
	}
	return p.take(ctx, db.closed, deadline)
}
