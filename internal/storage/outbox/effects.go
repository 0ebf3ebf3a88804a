package outbox

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Row names a row that has, or had, effects.
type Row struct {
	Table string `db:"tbl" json:"table,omitempty"`
	Key   string `db:"key" json:"key"`
}

// A viewer is a generation that shows an outbox. Its number names its set of effects.
type viewer struct {
	store.Viewer
	box Box
}

func (b Box) viewer(physicalID string) (viewer, error) {
	v, err := store.ViewerOf(b.tx, physicalID)
	return viewer{v, b}, err
}

func (b Box) viewers() (all []viewer, err error) {
	found, err := store.Viewers(b.tx, b.Collection, b.Scope, b.Server)
	for _, v := range found {
		all = append(all, viewer{v, b})
	}
	return all, err
}

func (b Box) eachViewer(fn func(viewer) error) error {
	all, err := b.viewers()
	for _, v := range all {
		if err == nil {
			err = fn(v)
		}
	}
	return err
}

// completeSet returns a set that has the effects of every live mutation: that of a viewer other
// than the one named or, if all are gone, the last that was written to.
func (b Box) completeSet(except string) (set int64, err error) {
	all, err := b.viewers()
	if err != nil {
		return 0, err
	}
	for _, v := range slices.Backward(all) {
		if v.PhysicalID != except {
			return v.Number, nil
		}
	}
	return b.newestSet()
}

func (b Box) newestSet() (set int64, err error) {
	_, err = b.tx.Get(&set, `SELECT generation FROM mutations INDEXED BY mutations_live CROSS JOIN effects ON mutation = id
		WHERE mutations.outbox = ? AND `+live+` ORDER BY id DESC LIMIT 1`, b.ID)
	return set, err
}

func (v viewer) addEffects(id int64, effects []change.Checked) error {
	for _, e := range effects {
		_, err := v.box.tx.Exec(`INSERT INTO effects (mutation, outbox, generation, tbl, key, op, fields, value) VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
			id, v.box.ID, v.Number, e.Table, e.Key, e.Op, fieldsOf(e), []byte(e.Value))
		if err != nil {
			return err
		}
	}
	return nil
}

// effects returns a mutation's effects in one set, in the order in which they were made.
func (b Box) effects(set, id int64) ([]change.Checked, error) {
	var stored []Edit
	err := b.tx.Select(&stored, `SELECT tbl, key, op, value FROM effects WHERE mutation = ? AND +generation = ? ORDER BY rowid`, id, set)
	effects := make([]change.Checked, len(stored))
	for i, e := range stored {
		effects[i] = e.effect()
	}
	return effects, err
}

// noteTouched stores the rows that some mutations write in a set of effects, which is about to lose
// them. One that has no effects there keeps the list that it has. It counts the mutations.
func (b Box) noteTouched(set int64, where string, args ...any) (int64, error) {
	return b.tx.Exec(`UPDATE mutations SET touched = coalesce((SELECT json_group_array(json_object('table', tbl, 'key', effects.key) ORDER BY effects.rowid)
		FROM effects WHERE mutation = id AND +generation = ? HAVING count(*) > 0), touched) WHERE outbox = ? AND `+where, append([]any{set, b.ID}, args...)...)
}

// Touched returns the rows that each of some mutations writes, or wrote before it was rolled back.
func (b Box) Touched(mutations []Mutation) (map[int64][]Row, error) {
	set, err := b.completeSet("")
	if err != nil {
		return nil, err
	}
	touched := map[int64][]Row{}
	for _, m := range mutations {
		var rows []Row
		rolledBack := m.State == Refused || m.State == Doubtful
		if rolledBack && m.Touched != nil && json.Unmarshal(m.Touched, &rows) != nil {
			return nil, fmt.Errorf("%w: mutation %d has a malformed list of rows", sqlite.ErrDamaged, m.ID)
		}
		touched[m.ID] = rows
	}
	return touched, b.tx.Each(`SELECT mutation, tbl, key FROM effects WHERE outbox = ? AND generation = ? ORDER BY rowid`, []any{b.ID, set},
		func(result sqlite.Row) error {
			var id int64
			var r Row
			err := result.Scan(&id, &r.Table, &r.Key)
			touched[id] = append(touched[id], r)
			return err
		})
}

// EachAccepted calls fn for each row that an accepted mutation has an effect on.
func (b Box) EachAccepted(fn func(table, key string) error) error {
	var rows []Row
	err := b.tx.Select(&rows, `SELECT DISTINCT tbl, key FROM effects
		WHERE mutation IN (SELECT id FROM mutations WHERE outbox = ? AND state IN ('accepted', 'seen'))`, b.ID)
	for _, r := range rows {
		if err == nil {
			err = fn(r.Table, r.Key)
		}
	}
	return err
}

// removeEffects deletes the effects and the reads of the mutations that a condition selects, which
// have no live mutation between them. Every generation then shows the rows without them.
func (b Box) removeEffects(where string, args ...any) error {
	selected, args := `(SELECT id FROM mutations WHERE outbox = ? AND `+where+`)`, append([]any{b.ID}, args...)
	var last int64
	if _, err := b.tx.Scan([]any{&last}, `SELECT coalesce(max(id), 0) FROM `+selected, args...); err != nil {
		return err
	}
	err := b.eachViewer(func(v viewer) error {
		var rows []Row
		inSet, args := `mutation IN `+selected+` AND +generation = ? AND +mutation > ?`, append(slices.Clip(args), v.Number, v.Seen)
		if err := b.tx.Select(&rows, `SELECT DISTINCT tbl, key FROM effects WHERE `+inSet, args...); err != nil {
			return err
		}
		return v.rewrite(rows, last, func() error {
			_, err := b.tx.Exec(`DELETE FROM effects WHERE `+inSet, args...)
			return err
		})
	})
	for _, table := range []string{"effects", "reads", "stale"} {
		if err == nil {
			_, err = b.tx.Exec(`DELETE FROM `+table+` WHERE mutation IN `+selected, args...)
		}
	}
	return err
}

// rewrite has edit change the effects on some rows, of mutations up to last. It then shows those
// rows anew, and marks the later mutations that have read them as stale.
func (v viewer) rewrite(rows []Row, last int64, edit func() error) error {
	if len(rows) == 0 {
		return edit()
	}
	before := make([][]byte, len(rows))
	for i, r := range rows {
		var err error
		before[i], err = v.valueAfter(r, last)
		if err != nil {
			return err
		}
	}
	if err := edit(); err != nil {
		return err
	}
	readers := v.readers()
	for i, r := range rows {
		after, err := v.valueAfter(r, last)
		if err == nil {
			err = readers.touch(r, last, before[i], after)
		}
		if err != nil {
			return err
		}
	}
	if err := v.Disturb(); err != nil {
		return err
	}
	return v.showRows(rows)
}

// valueAfter returns a row as the mutations up to an ID leave it.
func (v viewer) valueAfter(r Row, id int64) ([]byte, error) {
	confirmed, err := v.Confirmed(r.Table, r.Key)
	if err != nil {
		return nil, err
	}
	effects, err := v.chain(r, v.Seen, id+1).effects()
	return change.Over(confirmed, effects...), err
}
