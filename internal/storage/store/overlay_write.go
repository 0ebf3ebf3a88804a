package store

import (
	"bytes"
	"errors"
	"strings"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/source"
)

// An Overlay rewrites the rows that a generation shows for pending mutations.
type Overlay struct {
	view View // of confirmed rows
	set  tableset.Set
	b    change.Batch
	// changed names the rows that show otherwise, until they are too many for a notice.
	changed []*change.Checked
}

// Overlay returns the generation's overlay, which it makes if there is none yet.
func (v Viewer) Overlay() (*Overlay, error) {
	a := v.confirmed.a
	view, err := readView(a, "")
	if err != nil {
		return nil, err
	}
	var set tableset.ID
	if err := getPosition(a, &set, `SELECT overlay FROM positions WHERE physical_id = ?`); err != nil {
		return nil, err
	}
	if set == 0 {
		if set, err = tableset.Create(a); err != nil {
			return nil, err
		}
		if _, err := a.Exec(`UPDATE positions SET overlay = ? WHERE physical_id = ?`, set, a.PhysicalID()); err != nil {
			return nil, err
		}
	}
	return &Overlay{view: view.Confirmed(), set: view.Rows.beside(set)}, nil
}

// Set makes the overlay show a row as effects leave it, or as confirmed if there are none.
func (o *Overlay) Set(table, key string, effects []change.Checked) error {
	if len(effects) == 0 {
		return errors.Join(o.store(table, key, nil), o.store(covered+table, key, nil))
	}
	confirmed, err := o.view.Rows.Get(table, key)
	if err != nil {
		return err
	}
	return errors.Join(o.store(table, key, applied(confirmed, effects...)), o.store(covered+table, key, confirmed))
}

// Add lays one more effect over a row that has not been set or added to since [Viewer.Overlay].
func (o *Overlay) Add(effect change.Checked) error {
	shown, err := o.set.Get(effect.Table, effect.Key)
	switch {
	case err != nil:
		return err
	case shown == nil:
		return o.Set(effect.Table, effect.Key, []change.Checked{effect})
	}
	return o.store(effect.Table, effect.Key, applied(shown, effect))
}

// applied returns the overlay's value for a row that has had some effects.
func applied(value []byte, effects ...change.Checked) []byte {
	if string(value) == tableset.Tombstone {
		value = nil
	}
	if value = change.Over(value, effects...); value == nil {
		return []byte(tableset.Tombstone)
	}
	return value
}

// store deletes the row if value is nil.
func (o *Overlay) store(table, key string, value []byte) error {
	c := change.PutOf(source.Row{Table: table, Key: key, Value: value})
	if value == nil {
		c.Op = source.Delete
	}
	if err := o.b.Add(c); err != nil || !o.b.FillsStep() {
		return err
	}
	return o.flush()
}

func (o *Overlay) flush() error {
	changed, err := apply(o.set, &o.b)
	for _, c := range changed {
		if !strings.HasPrefix(c.Table, covered) && len(o.changed) <= logKeyBytes/len(`"",`) {
			o.changed = append(o.changed, &change.Checked{Change: source.Change{Table: c.Table, Key: c.Key}})
		}
	}
	o.b.Clear()
	return err
}

// EachOutdated calls fn, which may set it, for each row whose confirmed value has changed
// since it was last set.
func (o *Overlay) EachOutdated(fn func(table, key string) error) error {
	for after := int64(0); ; {
		page, err := o.set.Page(after)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, row := range page {
			outdated, err := o.outdated(row.Table, row.Key)
			if outdated {
				err = fn(row.Table, row.Key)
			}
			if err != nil {
				return err
			}
			after = row.Number
		}
	}
}

func (o *Overlay) outdated(table, key string) (bool, error) {
	if strings.HasPrefix(table, covered) {
		return false, nil
	}
	was, err := o.set.Get(covered+table, key)
	if err != nil {
		return false, err
	}
	is, err := o.view.Rows.Get(table, key)
	return err == nil && !bytes.Equal(was, is), err
}

// Commit writes what has been set, and tells readers. pending says whether the generation
// has any mutation left to see.
func (o *Overlay) Commit(pending bool) error {
	err := o.flush()
	if err != nil {
		return err
	}
	version := o.view.Version
	if len(o.changed) > 0 && version > 0 { // nobody can read version 0
		version++
		if err := o.view.logChange(version, false, listKeys(o.changed)); err != nil {
			return err
		}
		_, err := o.view.Rows.a.Exec(`UPDATE changes SET local = version WHERE physical_id = ? AND slot = ?`, o.view.Rows.a.PhysicalID(), version%logVersions)
		if err != nil {
			return err
		}
	}
	_, err = o.view.Rows.a.Exec(`UPDATE positions SET version = ?, pending = ?, signal = signal + 1 WHERE physical_id = ?`,
		version, pending, o.view.Rows.a.PhysicalID())
	return err
}
