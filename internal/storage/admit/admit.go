package admit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// An Admission is the right to run SQL on one generation, within one transaction.
// A zero or finished Admission returns errors.
type Admission struct {
	tx         *sqlite.Tx
	physicalID string
	claimID    string
	now        time.Time
	expiry     time.Time
}

// PhysicalID names the generation.
func (a Admission) PhysicalID() string { return a.physicalID }

// ClaimID names the claim. It is empty for a peek.
func (a Admission) ClaimID() string { return a.claimID }

// Now returns the time at which the claim was found live.
func (a Admission) Now() time.Time { return a.now }

// Exec runs one statement and returns how many rows it changed.
func (a Admission) Exec(query string, args ...any) (int64, error) { return a.tx.Exec(query, args...) }

// Get scans the first row of a short query into dest.
func (a Admission) Get(dest any, query string, args ...any) (found bool, err error) {
	return a.tx.Get(dest, query, args...)
}

// Scan is [Admission.Get] into one variable for each column.
func (a Admission) Scan(columns []any, query string, args ...any) (found bool, err error) {
	return a.tx.Scan(columns, query, args...)
}

// Select scans every row of a short query into dest.
func (a Admission) Select(dest any, query string, args ...any) error {
	return a.tx.Select(dest, query, args...)
}

// Each calls fn at each row of a query that may be long.
func (a Admission) Each(query string, args []any, fn func(sqlite.Row) error) error {
	return a.tx.Each(query, args, fn)
}

// SideDir is [sqlite.Tx.SideDir].
func (a Admission) SideDir() string { return a.tx.SideDir() }

// Scans is [sqlite.Tx.Scans].
func (a Admission) Scans() context.Context { return a.tx.Scans() }

// Peek admits a read that has no claim. In a write transaction it admits nothing.
func Peek(tx *sqlite.Tx, physicalID string, now time.Time) Admission {
	if tx == nil || tx.Writable() {
		return Admission{}
	}
	return Admission{tx: tx, physicalID: physicalID, now: now}
}

// Beside peeks at another generation in the same read transaction.
func (a Admission) Beside(physicalID string) Admission { return Peek(a.tx, physicalID, a.now) }

// staleSnapshot says that a claim looks expired in a snapshot that may be older than
// its last renewal.
type staleSnapshot struct {
	claim  *Claim
	expiry int64
}

func (staleSnapshot) Error() string { return "the snapshot shows an expired claim" }

// Admit validates the claim inside tx.
func (c *Claim) Admit(tx *sqlite.Tx) (Admission, error) {
	var expiry wall.Time
	found, err := tx.Scan([]any{&expiry}, `SELECT expiry FROM claims WHERE id = ?`, c.id)
	if err != nil {
		return Admission{}, err
	}
	now := wall.Now(c.clock) // after the row came back, so that time spent waiting counts
	switch live := (claim.Interval{Expiry: expiry.Time}).Live(now); {
	case c.Err() != nil:
		return Admission{}, c.Err()
	case !found, !live && tx.Writable():
		return Admission{}, c.expire()
	case !live:
		return Admission{}, staleSnapshot{c, expiry.UnixNano()}
	}
	return Admission{tx: tx, physicalID: c.physicalID, claimID: c.id, now: now, expiry: expiry.Time}, nil
}

// Write runs fn in a write transaction that has validated the claim.
func (c *Claim) Write(ctx context.Context, db *sqlite.DB, fn func(Admission) error) error {
	return db.Write(ctx, func(tx *sqlite.Tx) error {
		a, err := c.Admit(tx)
		if err != nil {
			return err
		}
		return fn(a)
	})
}

// Read runs fn once, on a snapshot that has validated all the claims. If it returns
// an error, what fn read must not be used: a claim may have ended meanwhile.
func Read(ctx context.Context, db *sqlite.DB, claims []*Claim, fn func([]Admission) error) error {
	if err := snapshot(ctx, db, claims, fn); err != nil {
		return err
	}
	// A snapshot cannot show a release, a sweep or a drop that came after it began.
	return snapshot(ctx, db, claims, func([]Admission) error { return nil })
}

// snapshot calls a claim expired only when a second snapshot shows the same expiry.
func snapshot(ctx context.Context, db *sqlite.DB, claims []*Claim, fn func([]Admission) error) error {
	admissions := make([]Admission, len(claims))
	var seen []staleSnapshot
	for {
		err := db.Read(ctx, func(tx *sqlite.Tx) (err error) {
			for i, c := range claims {
				admissions[i], err = c.Admit(tx)
				if err != nil {
					return err
				}
			}
			return fn(admissions)
		})
		stale, ok := errors.AsType[staleSnapshot](err)
		switch {
		case !ok:
			return err
		case slices.Contains(seen, stale):
			return stale.claim.expire()
		}
		seen = append(seen, stale)
	}
}
