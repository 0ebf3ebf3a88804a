package store

import (
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// Convert moves the rows of a file of format 1, where each table set had a table of its own, and
// indexes them by today's rules. It is the part of that migration which SQL cannot do.
func Convert(tx *sqlite.Tx, now time.Time) error {
	var generations []struct {
		PhysicalID string    `db:"physical_id"`
		Indexes    indexList `db:"indexes"`
	}
	if err := tx.Select(&generations, `SELECT physical_id, indexes FROM positions ORDER BY table_set`); err != nil {
		return err
	}
	var garbage []tableset.ID
	if err := tx.Select(&garbage, `DELETE FROM table_sets WHERE garbage RETURNING id`); err != nil {
		return err
	}
	for _, id := range garbage {
		if err := tableset.DropFormat1(tx, id); err != nil {
			return err
		}
	}
	for _, g := range generations {
		if err := convert(viewing{cancellable{tx}, g.PhysicalID}, indexList{}.with(g.Indexes, 0, false, now)); err != nil {
			return err
		}
	}
	return nil
}

func convert(a access, indexes indexList) error {
	sets, err := setsOf(a)
	if err != nil {
		return err
	}
	for _, id := range sets {
		if err := (tableset.Set{Tx: a, ID: id, Indexes: indexes}).Convert(); err != nil {
			return err
		}
	}
	if err := recheckSubsets(a); err != nil {
		return err
	}
	return setIndexes(a, indexes)
}

// cancellable ends a migration at the next write after its context has. An ordinary transaction
// that has begun to write goes on to its end.
type cancellable struct{ *sqlite.Tx }

func (c cancellable) Exec(query string, args ...any) (int64, error) {
	if err := c.Err(); err != nil {
		return 0, err
	}
	return c.Tx.Exec(query, args...)
}
