package outbox

import (
	"bytes"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/source"
)

// An Edit is an effect with the row that it was made on, for a source that sends rows.
type Edit struct {
	Table      string `db:"tbl"`
	Key        string
	Op         source.Op
	Value      []byte
	Mutation   int64
	Generation int64
	Base       []byte // nil if there was no row
}

const editColumns = `SELECT mutation, generation, tbl, key, op, value, base FROM effects `

// After returns the row as the edit leaves it, or nil.
func (e Edit) After() []byte { return change.Over(e.Base, e.effect()) }

func (e Edit) effect() change.Checked {
	return change.Checked{Change: source.Change{Op: e.Op, Table: e.Table, Key: e.Key, Value: e.Value}}
}

// Edits returns a mutation's edits, in the order in which they were made.
func (b Box) Edits(id int64) (edits []Edit, err error) {
	set, err := b.completeSet("") // edits are the same in every set
	if err == nil {
		err = b.tx.Select(&edits, editColumns+`WHERE mutation = ? AND +generation = ? ORDER BY rowid`, id, set)
	}
	return edits, err
}

// Base stores with each of a mutation's effects the row that a generation shows under it.
// Its mutator never runs again, so what is sent does not depend on when it is sent.
func (b Box) Base(physicalID string, id int64) error {
	v, err := b.viewer(physicalID)
	if err != nil {
		return err
	}
	edits, err := b.Edits(id)
	for _, e := range edits {
		if err == nil {
			e.Base, err = v.valueAfter(Row{e.Table, e.Key}, id-1)
		}
		if err == nil {
			err = b.setBase(e)
		}
		if err == nil { // a resent mutation may have others behind it already
			err = b.replaceBase(e, e.Base, e.After())
		}
	}
	if err == nil {
		_, err = b.tx.Exec(`UPDATE mutations SET reads = 0 WHERE id = ? AND reads`, id)
	}
	if err == nil {
		_, err = b.tx.Exec(`DELETE FROM stale WHERE mutation = ?`, id)
	}
	return err
}

func (b Box) setBase(e Edit) error {
	_, err := b.tx.Exec(`UPDATE effects SET base = ? WHERE +tbl = ? AND key = ? AND mutation = ?`, e.Base, e.Table, e.Key, e.Mutation)
	return err
}

// unchain takes a mutation that is about to be rolled back out from under the edits that
// were made on top of it. They would otherwise assume rows that the server never had.
func (b Box) unchain(id int64) error {
	edits, err := b.Edits(id)
	for _, e := range edits {
		if err == nil {
			err = b.replaceBase(e, e.After(), e.Base)
		}
	}
	return err
}

// replaceBase moves the chain of edits that follows e from one row to another.
func (b Box) replaceBase(e Edit, from, to []byte) error {
	for !bytes.Equal(from, to) {
		var next Edit
		found, err := b.tx.Get(&next, editColumns+`WHERE outbox = ? AND generation = ? AND tbl = ? AND key = ? AND mutation > ? ORDER BY mutation LIMIT 1`,
			b.ID, e.Generation, e.Table, e.Key, e.Mutation)
		if err != nil || !found || !bytes.Equal(next.Base, from) {
			return err
		}
		e, from = next, next.After()
		e.Base = to
		if err := b.setBase(e); err != nil {
			return err
		}
		to = e.After()
	}
	return nil
}
