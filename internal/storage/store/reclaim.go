package store

import (
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// supersededAfter is how long a superseded head goes without claims before it is retired.
const supersededAfter = 24 * time.Hour

// stepSets is how many empty table sets one step drops.
const stepSets = 16

// Conditions on a row of generations, and of table_sets. ?1 is the time before which
// a superseded head was last claimed.
const (
	unclaimed  = `physical_id NOT IN (SELECT physical_id FROM claims)`
	superseded = `role = 'head' AND claimed_at <= ?1 AND ` + unclaimed + ` AND EXISTS (
		SELECT 1 FROM generations AS newer JOIN positions USING (physical_id)
		WHERE newer.role = 'head' AND newer.collection = generations.collection AND newer.scope = generations.scope
		AND (newer.schema_version, newer.opened) > (generations.schema_version, generations.opened) AND ` + readable + `)`
	reclaimable = `role != 'head' AND ` + unclaimed
	garbage     = `id NOT IN (SELECT table_set FROM positions UNION ALL SELECT staging FROM positions
		UNION ALL SELECT spill FROM positions UNION ALL SELECT overlay FROM positions)`
)

// Reclaimable reports whether [Reclaim] would do anything. It needs no write lock.
func Reclaimable(tx *sqlite.Tx, now time.Time) (bool, error) {
	return tx.Get(new(int), `SELECT 1 WHERE EXISTS (SELECT 1 FROM claims WHERE expiry <= ?2)
		OR EXISTS (SELECT 1 FROM generations WHERE (`+reclaimable+`) OR (`+superseded+`))`,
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
	return tx.Get(new(int), `SELECT 1 FROM table_sets WHERE `+garbage)
}

// Drain takes one short step in deleting garbage, and reports whether it found any.
//
// After a commit that changes the schema, every other connection parses all of it again. So
// empty table sets, of which each first load leaves one, go whole and several at a time.
func Drain(tx *sqlite.Tx) (found bool, err error) {
	var sets []tableSet
	if err := tx.Select(&sets, `SELECT id FROM table_sets WHERE `+garbage+` ORDER BY id LIMIT ?`, stepSets); err != nil {
		return false, err
	}
	for _, set := range sets {
		if empty, err := set.drain(tx); !empty || err != nil {
			return true, err
		}
		if _, err := tx.Exec(`DROP TABLE ` + set.table()); err != nil {
			return true, err
		}
		if _, err := tx.Exec(`DELETE FROM table_sets WHERE id = ?`, set); err != nil {
			return true, err
		}
	}
	return len(sets) > 0, nil
}

// drain deletes a part of s, unless it is empty. Dropping a full table would hold the write
// lock for too long.
func (s tableSet) drain(tx *sqlite.Tx) (empty bool, err error) {
	n, err := tx.Exec(`DELETE FROM holders WHERE table_set = ?1 AND (tbl, key, holder) IN
		(SELECT tbl, key, holder FROM holders WHERE table_set = ?1 LIMIT ?2)`, s, stepRows)
	if n > 0 || err != nil {
		return false, err
	}
	ids, err := s.step(tx, 0)
	if len(ids) == 0 || err != nil {
		return err == nil, err
	}
	// Indexes go before rows: freeing their pages is far quicker than deleting row by row.
	var index string
	found, err := tx.Get(&index, `SELECT format('"%w"', name) FROM sqlite_schema WHERE type = 'index' AND tbl_name = ?`, s.table())
	switch {
	case found:
		_, err = tx.Exec(`DROP INDEX ` + index)
	case err == nil:
		_, err = tx.Exec(`DELETE FROM `+s.table()+` WHERE id <= ?`, ids[len(ids)-1])
	}
	return false, err
}
