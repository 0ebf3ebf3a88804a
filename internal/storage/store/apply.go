package store

import (
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/source"
)

// apply writes a batch to the table set, and returns the changes that made a difference.
func (r Rows) apply(b *change.Batch) (changed []*change.Checked, err error) {
	if len(b.Changes()) == 0 {
		return nil, nil
	}
	w, err := r.applier(false)
	if err != nil {
		return nil, err
	}
	sorted := b.Sorted()
	changed = sorted[:0]
	for _, c := range sorted {
		differs, err := w.one(*c)
		if err != nil {
			return nil, err
		}
		if differs {
			changed = append(changed, c)
		}
	}
	return changed, nil
}

type applier struct {
	Rows
	put        string
	unique     bool
	hasHolders bool // if not, there are none to delete

	args [4]any // of the last put; a slice for each would cost an allocation a row
}

func (r Rows) applier(unique bool) (w *applier, err error) {
	conflict := `DO UPDATE SET value = excluded.value, meta = excluded.meta WHERE value != excluded.value OR meta IS NOT excluded.meta`
	if unique {
		conflict = `DO NOTHING`
	}
	w = &applier{Rows: r, unique: unique}
	w.put = `INSERT INTO ` + r.set.table() + ` (tbl, key, value, meta) VALUES (?, ?, CAST(? AS TEXT), ?) ON CONFLICT (tbl, key) ` + conflict
	w.hasHolders, err = r.a.Scan(nil, `SELECT 1 FROM holders WHERE table_set = ? LIMIT 1`, int64(r.set))
	return w, err
}

func (w *applier) one(c change.Checked) (differs bool, err error) {
	if c.Op == source.Patch {
		if c, err = w.resolve(c); err != nil {
			return false, err
		}
	}
	var n int64
	if c.Op == source.Delete {
		n, err = w.a.Exec(`DELETE FROM `+w.set.table()+` WHERE tbl = ? AND key = ?`, c.Table, c.Key)
	} else {
		w.args = [...]any{c.Table, c.Key, []byte(c.Value), c.Meta}
		n, err = w.a.Exec(w.put, w.args[:]...)
	}
	switch {
	case err != nil:
		return false, err
	case w.unique && n == 0 && c.Op == source.Put:
		return false, change.Fault(c.Change, source.ErrDuplicateKey)
	}
	return n > 0, w.hold(c)
}

// resolve turns a patch into the put of its result.
func (w *applier) resolve(patch change.Checked) (change.Checked, error) {
	row, found, err := w.Lookup(patch.Table, patch.Key)
	switch {
	case err != nil:
		return change.Checked{}, err
	case !found:
		return change.Checked{}, change.Fault(patch.Change, source.ErrAbsentRow)
	}
	return change.PutOf(row.Row).Then(patch)
}

func (w *applier) hold(c change.Checked) error {
	if w.hasHolders {
		_, err := w.a.Exec(`DELETE FROM holders WHERE table_set = ? AND tbl = ? AND key = ?`, w.set, c.Table, c.Key)
		if err != nil {
			return err
		}
	}
	for _, holder := range c.Holders {
		if _, err := w.a.Exec(`INSERT INTO holders VALUES (?, ?, ?, ?)`, w.set, c.Table, c.Key, holder); err != nil {
			return err
		}
	}
	return nil
}
