package generation

import (
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/sqlite"
	"github.com/claimcache/claimcache/internal/wall"
)

// supersededAfter is how long a superseded head goes without claims before it is retired.
const supersededAfter = 24 * time.Hour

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
	if err := claim.Sweep(tx, now); err != nil {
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
// Dropping a full table would hold the write lock for too long.
func Drain(tx *sqlite.Tx) (found bool, err error) {
	var set tableSet
	if found, err := tx.Get(&set, `SELECT id FROM table_sets WHERE `+garbage+` ORDER BY id`); !found {
		return false, err
	}
	// Indexes go first: freeing their pages is far quicker than deleting row by row.
	var index string
	found, err = tx.Get(&index, `SELECT format('"%w"', name) FROM sqlite_schema WHERE type = 'index' AND tbl_name = ?`, set.table())
	if err != nil {
		return false, err
	}
	if found {
		_, err := tx.Exec(`DROP INDEX ` + index)
		return true, err
	}
	n, err := tx.Exec(`DELETE FROM holders WHERE table_set = ?1 AND (tbl, key, holder) IN
		(SELECT tbl, key, holder FROM holders WHERE table_set = ?1 LIMIT ?2)`, set, stepRows)
	if n > 0 || err != nil {
		return true, err
	}
	ids, err := set.step(tx, 0)
	if err != nil {
		return false, err
	}
	if len(ids) > 0 {
		_, err := tx.Exec(`DELETE FROM `+set.table()+` WHERE id <= ?`, ids[len(ids)-1])
		return true, err
	}
	if _, err := tx.Exec(`DROP TABLE ` + set.table()); err != nil {
		return false, err
	}
	_, err = tx.Exec(`DELETE FROM table_sets WHERE id = ?`, set)
	return true, err
}
