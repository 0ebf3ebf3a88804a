package outbox

import (
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/sqlite"
)

// A row names a row that has, or had, effects.
type row struct {
	Table string `db:"tbl"`
	Key   string `db:"key"`
}

type effect struct {
	row
	Op    generation.Op
	Value []byte
}

func (b Box) addEffects(id int64, effects []generation.Checked) (rows []row, err error) {
	for _, e := range effects {
		_, err := b.tx.Exec(`INSERT INTO effects (mutation, outbox, tbl, key, op, value) VALUES (?, ?, ?, ?, ?, ?)`, id, b.ID, e.Table, e.Key, e.Op, []byte(e.Value))
		if err != nil {
			return nil, err
		}
		rows = append(rows, row{e.Table, e.Key})
	}
	return rows, nil
}

// removeEffects deletes the effects of the mutations that a condition selects.
func (b Box) removeEffects(where string, args ...any) (rows []row, err error) {
	err = b.tx.Select(&rows, `DELETE FROM effects WHERE mutation IN (SELECT id FROM mutations WHERE outbox = ? AND `+where+`)
		RETURNING tbl, key`, append([]any{b.ID}, args...)...)
	return rows, err
}

func (b Box) effects(where string, args ...any) ([]generation.Checked, error) {
	var stored []effect
	err := b.tx.Select(&stored, `SELECT tbl, key, op, value FROM effects WHERE `+where, args...)
	effects := make([]generation.Checked, len(stored))
	for i, e := range stored {
		effects[i].Change = generation.Change{Op: e.Op, Table: e.Table, Key: e.Key, Value: e.Value}
	}
	return effects, err
}

// HasEffects reports whether a mutation shows anything.
func (b Box) HasEffects(id int64) (bool, error) {
	return b.tx.Get(new(int), `SELECT 1 FROM effects WHERE mutation = ?`, id)
}

// EachAccepted calls fn for each row that an accepted mutation has an effect on.
func (b Box) EachAccepted(fn func(table, key string) error) error {
	var rows []row
	err := b.tx.Select(&rows, `SELECT DISTINCT tbl, key FROM effects
		WHERE mutation IN (SELECT id FROM mutations WHERE outbox = ? AND state IN ('accepted', 'seen'))`, b.ID)
	for _, r := range rows {
		if err == nil {
			err = fn(r.Table, r.Key)
		}
	}
	return err
}

// A viewer is a generation that shows the outbox's mutations.
type viewer struct {
	PhysicalID string `db:"physical_id"`
	Seen       int64  `db:"seen"`
	Claimed    bool   `db:"claimed"`
	Pending    bool   `db:"pending"`
	Rebase     int64  `db:"rebase"`
}

const viewerColumns = `physical_id, seen, pending, rebase, physical_id IN (SELECT physical_id FROM claims) AS claimed`

func (b Box) viewers() (all []viewer, err error) {
	err = b.tx.Select(&all, `SELECT `+viewerColumns+` FROM positions JOIN generations USING (physical_id)
		WHERE collection = ? AND scope = ? AND identity = ?`, b.Collection, b.Scope, b.Identity)
	return all, err
}

func (b Box) viewer(physicalID string) (v viewer, err error) {
	_, err = b.tx.Get(&v, `SELECT `+viewerColumns+` FROM positions WHERE physical_id = ?`, physicalID)
	return v, err
}

func (b Box) admit(v viewer) claim.Admission { return claim.Overlay(b.tx, v.PhysicalID, b.now) }

// show works out again how every generation shows some rows. It wakes their runs even if
// there are none.
func (b Box) show(rows []row) error {
	viewers, err := b.viewers()
	for _, v := range viewers {
		if err == nil {
			err = b.showIn(v, rows)
		}
	}
	return err
}

func (b Box) showIn(v viewer, rows []row) error {
	overlay, err := generation.OpenOverlay(b.admit(v))
	if err != nil {
		return err
	}
	done := make(map[row]bool, len(rows))
	for _, r := range rows {
		if done[r] {
			continue
		}
		done[r] = true
		effects, err := b.effects(`outbox = ? AND tbl = ? AND key = ? AND mutation > ? ORDER BY mutation`, b.ID, r.Table, r.Key, v.Seen)
		if err == nil {
			err = overlay.Set(r.Table, r.Key, effects)
		}
		if err != nil {
			return err
		}
	}
	pending, err := b.hasAfter(v.Seen)
	if err != nil {
		return err
	}
	return overlay.Commit(pending)
}

func (b Box) hasAfter(id int64) (bool, error) {
	return b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE outbox = ? AND `+live+` AND id > ?`, b.ID, id)
}

func (b Box) touched() (rows []row, err error) {
	err = b.tx.Select(&rows, `SELECT DISTINCT tbl, key FROM effects WHERE outbox = ?`, b.ID)
	return rows, err
}

// Show gives a new generation the mutations that were made before it.
func Show(tx *sqlite.Tx, g generation.Generation, now time.Time) error {
	b, found, err := Of(tx, g.PhysicalID, now)
	if !found {
		return err
	}
	v, err := b.viewer(g.PhysicalID)
	if err != nil || v.Pending {
		return err
	}
	if behind, err := b.hasAfter(v.Seen); !behind {
		return err
	}
	rows, err := b.touched()
	if err != nil {
		return err
	}
	return b.showIn(v, rows)
}

// Overlay lays the pending effects over what the transaction has committed to a
// generation since a version.
func Overlay(a claim.Admission, since int64) error {
	view, err := generation.ReadView(a)
	if err != nil || view.Version == since {
		return err
	}
	b, found, err := Of(a.Tx(), a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	rows, err := b.changed(view, since)
	if err != nil {
		return err
	}
	v, err := b.viewer(a.PhysicalID())
	if err != nil {
		return err
	}
	if _, err := a.Exec(`UPDATE positions SET rebase = iif(pending, rebase + 1, 0) WHERE physical_id = ?`, a.PhysicalID()); err != nil {
		return err
	}
	return b.showIn(v, rows)
}

// changed returns the rows with effects that may have changed since a version.
func (b Box) changed(view generation.View, since int64) ([]row, error) {
	notices, err := view.Notices(since)
	if err != nil {
		return nil, err
	}
	rows := map[row]bool{}
	for _, n := range notices {
		if n.Keys == nil {
			return b.touched()
		}
		for table, keys := range n.Keys {
			for _, key := range keys {
				touched, err := b.tx.Get(new(int), `SELECT 1 FROM effects WHERE outbox = ? AND tbl = ? AND key = ?`, b.ID, table, key)
				if err != nil {
					return nil, err
				}
				if touched {
					rows[row{table, key}] = true
				}
			}
		}
	}
	return slices.Collect(maps.Keys(rows)), nil
}
