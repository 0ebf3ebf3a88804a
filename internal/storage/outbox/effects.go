package outbox

import (
	"slices"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/source"
)

// A row names a row that has, or had, effects.
type row struct {
	Table string `db:"tbl"`
	Key   string `db:"key"`
}

type effect struct {
	row
	Op    source.Op
	Value []byte
}

func (b Box) addEffects(id int64, effects []change.Checked) (rows []row, err error) {
	for _, e := range effects {
		_, err := b.tx.Exec(`INSERT INTO effects (mutation, outbox, tbl, key, op, fields, value) VALUES (?, ?, ?, ?, ?, ?, ?)`,
			id, b.ID, e.Table, e.Key, e.Op, fieldsOf(e), []byte(e.Value))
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

// effects returns a mutation's effects, in the order in which they were made.
func (b Box) effects(id int64) ([]change.Checked, error) {
	var stored []effect
	err := b.tx.Select(&stored, `SELECT tbl, key, op, value FROM effects WHERE mutation = ? ORDER BY rowid`, id)
	effects := make([]change.Checked, len(stored))
	for i, e := range stored {
		effects[i].Change = source.Change{Op: e.Op, Table: e.Table, Key: e.Key, Value: e.Value}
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

func (b Box) viewers() ([]store.Viewer, error) {
	return store.Viewers(b.tx, b.Collection, b.Scope, b.Identity)
}

func (b Box) viewer(physicalID string) (store.Viewer, error) { return store.ViewerOf(b.tx, physicalID) }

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

// showLast lays the effects of the newest mutation over what every generation shows.
func (b Box) showLast(effects []change.Checked) error {
	viewers, err := b.viewers()
	if err != nil {
		return err
	}
	for _, v := range viewers {
		overlay, err := v.Overlay()
		for _, e := range effects {
			if err == nil {
				err = overlay.Add(e)
			}
		}
		if err == nil {
			err = overlay.Commit(true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b Box) showIn(v store.Viewer, rows []row) error {
	return b.showEach(v, func(_ *store.Overlay, show func(table, key string) error) error {
		done := make(map[row]bool, len(rows))
		for _, r := range rows {
			if done[r] {
				continue
			}
			done[r] = true
			if err := show(r.Table, r.Key); err != nil {
				return err
			}
		}
		return nil
	})
}

// showEach is [Box.showIn] for the rows that each names, which need not fit in memory.
func (b Box) showEach(v store.Viewer, each func(_ *store.Overlay, show func(table, key string) error) error) error {
	overlay, err := v.Overlay()
	if err != nil {
		return err
	}
	err = each(overlay, func(table, key string) error {
		effects, err := b.chain(row{table, key}, v.Seen).effects()
		if err != nil {
			return err
		}
		return overlay.Set(table, key, effects)
	})
	if err != nil {
		return err
	}
	pending, err := b.hasAfter(v.Seen)
	if err != nil {
		return err
	}
	return overlay.Commit(pending)
}

func (b Box) hasAfter(id int64) (bool, error) {
	return b.tx.Scan(nil, `SELECT 1 FROM mutations INDEXED BY mutations_by_state WHERE outbox = ? AND `+live+` AND id > ? LIMIT 1`, b.ID, id)
}

// eachTouched calls fn for each row that has effects.
func (b Box) eachTouched(_ *store.Overlay, fn func(table, key string) error) error {
	return b.tx.Each(`SELECT DISTINCT tbl, key FROM effects WHERE outbox = ?`, []any{b.ID}, func(result sqlite.Row) error {
		var r row
		if err := result.Scan(&r.Table, &r.Key); err != nil {
			return err
		}
		return fn(r.Table, r.Key)
	})
}

// Show gives a new generation the mutations that were made before it.
func Show(tx sqlite.Querier, g generation.Generation, now time.Time) error {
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
	return b.showEach(v, b.eachTouched)
}

// Overlay lays the pending effects over what the transaction has committed to a
// generation since a version.
func Overlay(a admit.Admission, since int64) error {
	view, err := store.ReadView(a)
	if err != nil || view.Version == since {
		return err
	}
	b, found, err := Of(a, a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	notices, err := view.Notices(since)
	if err != nil {
		return err
	}
	v, err := b.viewer(a.PhysicalID())
	if err != nil {
		return err
	}
	if err := v.Disturb(); err != nil {
		return err
	}
	if slices.ContainsFunc(notices, func(n notice.Notice) bool { return n.Keys == nil }) {
		return b.showEach(v, (*store.Overlay).EachOutdated)
	}
	rows, err := b.touchedAmong(notices)
	if err != nil {
		return err
	}
	return b.showIn(v, rows)
}

// touchedAmong returns the rows with effects that notices name.
func (b Box) touchedAmong(notices []notice.Notice) (rows []row, err error) {
	for _, n := range notices {
		for table, keys := range n.Keys {
			for _, key := range keys {
				touched, err := b.tx.Scan(nil, `SELECT 1 FROM effects WHERE outbox = ? AND tbl = ? AND key = ?`, b.ID, table, key)
				if err != nil {
					return nil, err
				}
				if touched {
					rows = append(rows, row{table, key})
				}
			}
		}
	}
	return rows, nil
}
