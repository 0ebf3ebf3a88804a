package generation

import (
	"bytes"
	"math"
	"slices"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/internal/match"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/query"
)

// The overlay is a table set with the same indexes as the visible rows. It has each row
// that pending mutations touch, as they leave it. A read asks both and merges the
// answers, so it costs two seeks however many mutations are pending.

// tombstone is the overlay's value for a row that a pending mutation has deleted.
const tombstone = "null"

const notDeleted = `value != '` + tombstone + `'`

// notOverlaid is the condition on a visible row that the overlay does not replace it.
func (r Rows) notOverlaid() string {
	return `NOT EXISTS (SELECT 1 FROM main.` + r.overlay.table() + ` AS o WHERE o.tbl = ` + r.set.table() + `.tbl AND o.key = ` + r.set.table() + `.key)`
}

// Confirmed returns the view without the effects of pending mutations.
func (v View) Confirmed() View {
	v.overlay = 0
	return v
}

// SourceNotices is [View.Notices] without those that only pending mutations have caused.
func (v View) SourceNotices(after int64) ([]notice.Notice, error) {
	var local []int64
	err := v.a.Select(&local, `SELECT version FROM changes WHERE physical_id = ? AND local = version AND version > ?`, v.a.PhysicalID(), after)
	if err != nil {
		return nil, err
	}
	notices, err := v.Notices(after)
	return slices.DeleteFunc(notices, func(n notice.Notice) bool { return n.Kind == notice.Commit && slices.Contains(local, n.Version) }), err
}

// Overlaid reports whether reads show pending mutations.
func (r Rows) Overlaid() bool { return r.overlay != 0 }

// Source returns the rows as a term of a FROM clause, and the tables that it reads.
func (r Rows) Source() (from string, tables []string) {
	if r.overlay == 0 {
		return `main.` + r.set.table(), []string{r.set.table()}
	}
	const columns = `SELECT tbl, key, value FROM main.`
	return `(` + columns + r.set.table() + ` WHERE ` + r.notOverlaid() + ` UNION ALL ` + columns + r.overlay.table() + ` WHERE ` + notDeleted + `)`,
		[]string{r.set.table(), r.overlay.table()}
}

// fromStart returns q with no offset, and a limit that still reaches its last row.
func fromStart(q query.Query) query.Query {
	if q.Take != nil {
		q = q.Limit(min(*q.Take, math.MaxInt-q.Skip) + q.Skip)
	}
	return q.Offset(0)
}

func (r Rows) selectOverlaid(q query.Query, fn func(key string, value []byte) error) error {
	type pendingRow struct {
		position query.Position
		value    []byte
	}
	var pending []pendingRow
	err := r.selectFrom(r.overlay, fromStart(q), func(key string, value []byte) error {
		row := match.Row{Key: key, Value: value}
		pending = append(pending, pendingRow{row.Position(q.Order), bytes.Clone(value)})
		return nil
	}, notDeleted)
	if err != nil {
		return err
	}

	passed := 0
	emit := func(key string, value []byte) error {
		switch passed++; {
		case passed <= q.Skip:
			return nil
		case q.Take != nil && passed-q.Skip > *q.Take:
			return errEnough
		}
		return fn(key, value)
	}
	// emitBefore emits the pending rows that sort ahead of row, or all if it is nil.
	emitBefore := func(row *match.Row) (err error) {
		for ; err == nil && len(pending) > 0; pending = pending[1:] {
			if row != nil && match.Compare(q.Order, pending[0].position, row.Position(q.Order)) > 0 {
				break
			}
			err = emit(pending[0].position.Key, pending[0].value)
		}
		return err
	}
	err = r.selectFrom(r.set, fromStart(q), func(key string, value []byte) error {
		if err := emitBefore(&match.Row{Key: key, Value: value}); err != nil {
			return err
		}
		return emit(key, value)
	}, r.notOverlaid())
	if err == nil {
		err = emitBefore(nil)
	}
	return unlessEnough(err)
}

func (r Rows) countOverlaid(q query.Query) (int, error) {
	pending, err := r.countFrom(r.overlay, fromStart(q), notDeleted)
	if err != nil {
		return 0, err
	}
	confirmed, err := r.countFrom(r.set, fromStart(q), r.notOverlaid())
	n := max(0, pending+confirmed-q.Skip)
	if q.Take != nil {
		n = min(n, *q.Take)
	}
	return n, err
}

// An Overlay rewrites the rows that a generation shows for pending mutations.
type Overlay struct {
	View // of confirmed rows
	rows Rows
	b    Batch
}

// OpenOverlay returns the generation's overlay, which it makes if there is none yet.
func OpenOverlay(a claim.Admission) (*Overlay, error) {
	view, err := ReadView(a)
	if err != nil {
		return nil, err
	}
	var set tableSet
	if err := getPosition(a, &set, `SELECT overlay FROM positions WHERE physical_id = ?`); err != nil {
		return nil, err
	}
	if set == 0 {
		if set, err = createSet(a.Tx(), view.indexes); err != nil {
			return nil, err
		}
		if _, err := a.Exec(`UPDATE positions SET overlay = ? WHERE physical_id = ?`, set, a.PhysicalID()); err != nil {
			return nil, err
		}
	}
	return &Overlay{View: view.Confirmed(), rows: Rows{a: a, set: set}}, nil
}

// Set makes the overlay show a row as effects leave it, or as confirmed if there are none.
func (o *Overlay) Set(table, key string, effects []Checked) error {
	shown := Checked{Change{Op: Delete, Table: table, Key: key}}
	if len(effects) == 0 {
		return o.b.Add(shown)
	}
	row := shown
	confirmed, err := o.Get(table, key)
	if err != nil {
		return err
	}
	if confirmed != nil {
		row = Row{Table: table, Key: key, Value: confirmed}.Put()
	}
	for _, effect := range effects {
		// A patch to a row that is gone, or that would grow past the limit, shows nothing.
		if after, err := row.Then(effect); err == nil {
			row = after
		}
	}
	if row.Op == Delete {
		row = Row{Table: table, Key: key, Value: []byte(tombstone)}.Put()
	}
	return o.b.Add(row)
}

// Commit writes what has been set, and tells readers. pending says whether the generation
// has any mutation left to see.
func (o *Overlay) Commit(pending bool) error {
	changed, err := o.rows.apply(&o.b)
	if err != nil {
		return err
	}
	version := o.Version
	if len(changed) > 0 && version > 0 { // nobody can read version 0
		version++
		if err := (Writer{View: o.View}).log(version, notice.Commit, listKeys(changed)); err != nil {
			return err
		}
		_, err := o.a.Exec(`UPDATE changes SET local = version WHERE physical_id = ? AND slot = ?`, o.a.PhysicalID(), version%logVersions)
		if err != nil {
			return err
		}
	}
	_, err = o.a.Exec(`UPDATE positions SET version = ?, pending = ?, signal = signal + 1 WHERE physical_id = ?`,
		version, pending, o.a.PhysicalID())
	return err
}
