package outbox

import (
	"math"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// show gives a generation that is new to the outbox the mutations that were made before it.
func (b Box) show(physicalID string) error {
	v, err := b.viewer(physicalID)
	if err != nil || v.Pending {
		return err
	}
	if behind, err := b.hasAfter(v.Seen); !behind {
		return err
	}
	if err := v.copyEffects(); err != nil {
		return err
	}
	const shown = `SELECT id FROM mutations INDEXED BY mutations_live WHERE outbox = ?2 AND ` + live
	if err := v.markStale(shown, b.ID); err != nil {
		return err
	}
	var attempted int64
	if _, err := b.tx.Get(&attempted, `SELECT coalesce(max(id), 0) FROM mutations WHERE outbox = ? AND `+live+` AND attempted`, b.ID); err != nil {
		return err
	}
	if err := v.Attempt(attempted); err != nil {
		return err
	}
	return v.showEach(v.eachWithEffects)
}

// copyEffects gives the viewer a set of effects, and deletes those of generations that are gone.
func (v viewer) copyEffects() error {
	b := v.box
	from, err := b.completeSet(v.PhysicalID)
	if err != nil || from == v.Number {
		return err
	}
	if _, err := b.tx.Exec(`DELETE FROM effects WHERE outbox = ? AND generation = ?`, b.ID, v.Number); err != nil {
		return err
	}
	_, err = b.tx.Exec(`INSERT INTO effects (mutation, outbox, generation, tbl, key, op, fields, value, base)
		SELECT mutation, outbox, ?, tbl, key, op, fields, value, base FROM effects WHERE outbox = ? AND generation = ? ORDER BY rowid`, v.Number, b.ID, from)
	if err != nil {
		return err
	}
	_, err = b.tx.Exec(`DELETE FROM effects WHERE outbox = ?
		AND generation NOT IN (SELECT number FROM generations WHERE collection = ? AND scope = ? AND server = ?)`, b.ID, b.Collection, b.Scope, b.Server)
	return err
}

// refresh has every generation note whether it still shows a mutation, and wakes its runs.
func (b Box) refresh() error { return b.eachViewer(func(v viewer) error { return v.showRows(nil) }) }

// showLast lays the effects of the newest mutation over what the generation shows.
func (v viewer) showLast(effects []change.Checked) error {
	overlay, err := v.Overlay()
	for _, e := range effects {
		if err == nil {
			err = overlay.Add(e)
		}
	}
	if err != nil {
		return err
	}
	return overlay.Commit(true)
}

// showRows works out again how the generation shows some rows. It wakes its runs even if there are none.
func (v viewer) showRows(rows []Row) error {
	return v.showEach(func(_ *store.Overlay, show func(table, key string) error) error {
		for _, r := range rows {
			if err := show(r.Table, r.Key); err != nil {
				return err
			}
		}
		return nil
	})
}

// showEach is [viewer.showRows] for the rows that each names, which need not fit in memory.
func (v viewer) showEach(each func(_ *store.Overlay, show func(table, key string) error) error) error {
	overlay, err := v.Overlay()
	if err != nil {
		return err
	}
	err = each(overlay, func(table, key string) error {
		effects, err := v.chain(Row{table, key}, v.Seen, math.MaxInt64).effects()
		if err != nil {
			return err
		}
		return overlay.Set(table, key, effects)
	})
	if err != nil {
		return err
	}
	pending, err := v.box.hasAfter(v.Seen)
	if err != nil {
		return err
	}
	return overlay.Commit(pending)
}

func (b Box) hasAfter(id int64) (bool, error) {
	return b.tx.Scan(nil, `SELECT 1 FROM mutations INDEXED BY mutations_live WHERE outbox = ? AND `+live+` AND id > ? LIMIT 1`, b.ID, id)
}

func (v viewer) eachWithEffects(_ *store.Overlay, fn func(table, key string) error) error {
	const rows = `SELECT DISTINCT tbl, key FROM effects WHERE outbox = ? AND generation = ?`
	return v.box.tx.Each(rows, []any{v.box.ID, v.Number}, func(result sqlite.Row) error {
		var r Row
		if err := result.Scan(&r.Table, &r.Key); err != nil {
			return err
		}
		return fn(r.Table, r.Key)
	})
}
