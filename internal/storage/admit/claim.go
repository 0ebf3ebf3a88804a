// Package admit keeps claims in the file, and admits work under them.
//
// Whatever reads or writes a generation's rows takes an [Admission]. Only a transaction that has
// validated a claim yields one that can write, and nothing gets the transaction back out of it.
package admit

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A Claim is the handle of a claim's row. It is safe for concurrent use.
type Claim struct {
	id         string
	physicalID string
	clock      wall.Clock
	lifetime   time.Duration

	mu       sync.Mutex
	interval claim.Interval
	dead     error
}

// Acquire takes a claim on a generation. It holds once tx has committed.
func Acquire(tx *sqlite.Tx, clock wall.Clock, physicalID string, lifetime time.Duration) (*Claim, error) {
	now := wall.Now(clock)
	c := &Claim{
		id: rand.Text(), physicalID: physicalID, clock: clock, lifetime: lifetime,
		interval: claim.Interval{Acquired: now, Expiry: now.Add(lifetime)},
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
func (c *Claim) Interval() claim.Interval {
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
	var renewed claim.Interval
	err := c.Write(ctx, db, func(a Admission) error {
		renewed = claim.Interval{Expiry: a.expiry}.Renewed(a.now, c.lifetime)
		if _, err := a.Exec(`UPDATE claims SET expiry = ? WHERE id = ?`, wall.At(renewed.Expiry), c.id); err != nil {
			return err
		}
		return c.touch(a.tx, a.now)
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dead == nil && renewed.Expiry.After(c.interval.Expiry) {
		c.interval.Expiry = renewed.Expiry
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
	return c.Close(&claim.ExpiredError{PhysicalID: c.physicalID, Expiry: c.Interval().Expiry})
}

func (c *Claim) touch(tx *sqlite.Tx, now time.Time) error {
	_, err := tx.Exec(`UPDATE generations SET claimed_at = ? WHERE physical_id = ?`, wall.At(now), c.physicalID)
	return err
}

// Sweep deletes every claim that has expired by now. Whoever acts on another's expiry
// sweeps in the same transaction, so a clock that steps back revives nothing.
func Sweep(tx sqlite.Querier, now time.Time) error {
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
func List(tx sqlite.Querier, physicalID string) (all []Record, err error) {
	err = tx.Select(&all, `SELECT id, pid, acquired, expiry FROM claims WHERE physical_id = ? ORDER BY acquired, id`, physicalID)
	return all, err
}
