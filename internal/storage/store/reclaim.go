package store

import (
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// supersededAfter is how long a superseded head goes without claims before it is retired.
const supersededAfter = 24 * time.Hour

// Conditions on a row of generations. ?1 is the time before which a superseded head was last claimed.
// Its first term spares a file with many scopes the other tests for nearly all of them.
const (
	unclaimed  = `physical_id NOT IN (SELECT physical_id FROM claims)`
	superseded = `(collection, scope) IN (SELECT collection, scope FROM generations GROUP BY collection, scope HAVING count(*) > 1)
		AND role = 'head' AND claimed_at <= ?1 AND ` + unclaimed + ` AND EXISTS (
		SELECT 1 FROM generations AS newer JOIN positions USING (physical_id)
		WHERE newer.role = 'head' AND newer.collection = generations.collection AND newer.scope = generations.scope
		AND (newer.schema_version, newer.opened) > (generations.schema_version, generations.opened) AND ` + readable + `)`
	reclaimable = `role != 'head' AND ` + unclaimed
)

// Reclaimable reports whether [Reclaim] would do anything. It needs no write lock.
func Reclaimable(tx *sqlite.Tx, now time.Time) (bool, error) {
	return tx.Get(new(int), `SELECT 1 WHERE EXISTS (SELECT 1 FROM claims WHERE expiry <= ?2)
		OR EXISTS (SELECT 1 FROM generations WHERE `+reclaimable+`) OR EXISTS (SELECT 1 FROM generations WHERE `+superseded+`)`,
		wall.At(now.Add(-supersededAfter)), wall.At(now))
}

// Reclaim deletes expired claims, and then each generation that is not a head and has
// no claim. It returns how many of those. Their table sets become garbage for [Drain].
func Reclaim(tx *sqlite.Tx, now time.Time) (int, error) {
	if err := admit.Sweep(tx, now); err != nil {
		return 0, err
	}
	_, err := tx.Exec(`UPDATE generations SET role = 'retired' WHERE `+superseded, wall.At(now.Add(-supersededAfter)))
	if err != nil {
		return 0, err
	}
	n, err := tx.Exec(`DELETE FROM generations WHERE ` + reclaimable)
	return int(n), err
}

// HasGarbage reports whether [Drain] would do anything. It needs no write lock.
func HasGarbage(tx *sqlite.Tx) (bool, error) {
	return tx.Get(new(int), `SELECT 1 FROM table_sets WHERE garbage UNION ALL SELECT 1 FROM dropped_indexes`)
}

// Drain takes one short step in deleting garbage, and reports whether it found any.
func Drain(tx *sqlite.Tx) (found bool, err error) {
	for step := newBudget(); !step.late(); found = true {
		set := tableset.Set{Tx: tx}
		some, err := tx.Get(&set.ID, `SELECT id FROM table_sets WHERE garbage`)
		if err != nil {
			return false, err
		}
		if !some {
			some, err = drainIndex(tx)
			return found || some, err
		}
		if gone, err := set.Drain(); !gone || err != nil {
			return true, err
		}
	}
	return true, nil
}

func drainIndex(tx *sqlite.Tx) (found bool, err error) {
	var set, number int64
	found, err = tx.Scan([]any{&set, &number}, `SELECT table_set, number FROM dropped_indexes`)
	if !found {
		return false, err
	}
	gone, err := tableset.Set{Tx: tx, ID: tableset.ID(set)}.DrainIndex(number)
	if gone && err == nil {
		_, err = tx.Exec(`DELETE FROM dropped_indexes WHERE table_set = ? AND number = ?`, set, number)
	}
	return true, err
}
