// Package claim is one run's expiring authority over one generation.
//
// A claim is a row in the file, live for the half-open interval [acquired, expiry).
// Code that works on a generation takes an [Admission], and only a transaction that
// has validated a claim yields one.
package claim

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// An Interval is the time for which a claim holds.
type Interval struct {
	Acquired time.Time
	Expiry   time.Time
}

// Live reports whether the claim admits work at now. At its exact expiry it does not.
func (i Interval) Live(now time.Time) bool { return now.Before(i.Expiry) }

// ErrExpired matches every [ExpiredError].
var ErrExpired = errors.New("the claim has expired")

// An ExpiredError says that a claim is dead. It stays dead.
type ExpiredError struct {
	PhysicalID string
	Expiry     time.Time
}

func (e *ExpiredError) Error() string {
	return fmt.Sprintf("the claim on generation %s expired at %s; take a new claim and resume",
		e.PhysicalID, e.Expiry.UTC().Format(time.RFC3339Nano))
}

// Is reports whether target is [ErrExpired].
func (e *ExpiredError) Is(target error) bool { return target == ErrExpired }

// A Claim is the handle of a claim's row. It is safe for concurrent use.
type Claim struct {
	id         string
	physicalID string
	clock      wall.Clock
	lifetime   time.Duration

	mu       sync.Mutex
	interval Interval
	dead     error
}

// Acquire takes a claim on a generation. It holds once tx has committed.
func Acquire(tx *sqlite.Tx, clock wall.Clock, physicalID string, lifetime time.Duration) (*Claim, error) {
	now := wall.Now(clock)
	c := &Claim{
		id: rand.Text(), physicalID: physicalID, clock: clock, lifetime: lifetime,
		interval: Interval{Acquired: now, Expiry: now.Add(lifetime)},
	}
	_, err := tx.Exec(`INSERT INTO claims (id, physical_id, acquired, expiry, pid) VALUES (?, ?, ?, ?, ?)`,
		c.id, physicalID, wall.At(now), wall.At(c.interval.Expiry), os.Getpid())
	if err != nil {
		return nil, err
	}
	return c, c.touch(tx, now)
}

// ID returns the claim's name in the file.
func (c *Claim) ID() string { return c.id }

// Interval returns the claim's interval as last renewed.
func (c *Claim) Interval() Interval {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.interval
}

// Err returns why the claim is dead, or nil if this handle has not found it so.
func (c *Claim) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dead
}

// Renew extends a live claim to a lifetime from now. It never shortens one.
func (c *Claim) Renew(ctx context.Context, db *sqlite.DB) error {
	var expiry wall.Time
	err := c.Write(ctx, db, func(a Admission) error {
		_, err := a.Get(&expiry, `UPDATE claims SET expiry = max(expiry, ?) WHERE id = ? RETURNING expiry`,
			wall.At(a.now.Add(c.lifetime)), c.id)
		if err != nil {
			return err
		}
		return c.touch(a.tx, a.now)
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dead == nil && expiry.After(c.interval.Expiry) {
		c.interval.Expiry = expiry.Time
	}
	return c.dead
}

// Delete removes the claim's row, live or not, and its demands with it. Call
// [Claim.Close] once tx has committed.
func (c *Claim) Delete(tx *sqlite.Tx) error {
	deleted, err := tx.Exec(`DELETE FROM claims WHERE id = ?`, c.id)
	if err != nil || deleted == 0 {
		return err
	}
	return c.touch(tx, wall.Now(c.clock))
}

// Close makes the handle refuse all further work, with cause unless it is dead already.
func (c *Claim) Close(cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dead == nil {
		c.dead = cause
	}
	return c.dead
}

func (c *Claim) expire() error {
	return c.Close(&ExpiredError{PhysicalID: c.physicalID, Expiry: c.Interval().Expiry})
}

func (c *Claim) touch(tx *sqlite.Tx, now time.Time) error {
	_, err := tx.Exec(`UPDATE generations SET claimed_at = ? WHERE physical_id = ?`, wall.At(now), c.physicalID)
	return err
}

// Sweep deletes every claim that has expired by now. Whoever acts on another's expiry
// sweeps in the same transaction, so a clock that steps back revives nothing.
func Sweep(tx *sqlite.Tx, now time.Time) error {
	_, err := tx.Exec(`DELETE FROM claims WHERE expiry <= ?`, wall.At(now))
	return err
}

// A Record is a claim's row.
type Record struct {
	ID       string    `db:"id"`
	PID      int       `db:"pid"`
	Acquired wall.Time `db:"acquired"`
	Expiry   wall.Time `db:"expiry"`
}

// List returns the claims on a generation, oldest first.
func List(tx *sqlite.Tx, physicalID string) (all []Record, err error) {
	err = tx.Select(&all, `SELECT id, pid, acquired, expiry FROM claims WHERE physical_id = ? ORDER BY acquired, id`, physicalID)
	return all, err
}
