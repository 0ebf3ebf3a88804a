package generation

import (
	"errors"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/notice"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// The overlay is a table set with the same indexes as the visible rows. It has each row
// that pending mutations touch, as they leave it. A read asks both and merges the
// answers, so it costs two seeks however many mutations are pending.
//
// It also has a copy of each visible row that it covers, in a table whose name begins with
// covered. A count subtracts those, which is far quicker than skipping them one by one.

// covered begins no table's own name, since it is not UTF-8.
const covered = "\xff"

const notCovered = `tbl < CAST(x'ff' AS TEXT)`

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
	return `(` + columns + r.set.table() + ` WHERE ` + r.notOverlaid() + ` UNION ALL ` + columns + r.overlay.table() + ` WHERE +` + notCovered + ` AND ` + notDeleted + `)`,
		[]string{r.set.table(), r.overlay.table()}
}

// fromStart returns q with no offset, and a limit that still reaches its last row.
func fromStart(q query.Query) query.Query {
	if q.Take != nil {
		q = q.Limit(min(*q.Take, math.MaxInt-q.Skip) + q.Skip)
	}
	return q.Offset(0)
}

type pendingRow struct {
	position query.Position
	value    []byte // valid until the next
}

// pendingRows reads the overlay no further than a merge asks, which is seldom far.
func (r Rows) pendingRows(q query.Query, failure *error) (next func() (pendingRow, bool), stop func()) {
	return iter.Pull(func(yield func(pendingRow) bool) {
		*failure = unlessEnough(r.selectFrom(r.overlay, q, func(key string, value []byte) error {
			row := match.Row{Key: key, Value: value}
			if !yield(pendingRow{row.Position(q.Order), value}) {
				return errEnough
			}
			return nil
		}, notDeleted))
	})
}

func (r Rows) selectOverlaid(q query.Query, fn func(key string, value []byte) error) error {
	var failure error
	next, stop := r.pendingRows(fromStart(q), &failure)
	defer stop()
	pending, more := next()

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
	// emitBefore emits the pending rows that sort ahead of a position, or all if it is nil.
	emitBefore := func(p *query.Position) error {
		for ; more && (p == nil || match.Compare(q.Order, pending.position, *p) < 0); pending, more = next() {
			if err := emit(pending.position.Key, pending.value); err != nil {
				return err
			}
		}
		return failure
	}
	err := r.selectFrom(r.set, fromStart(q), func(key string, value []byte) error {
		var p query.Position
		if more {
			row := match.Row{Key: key, Value: value}
			p = row.Position(q.Order)
		}
		if err := emitBefore(&p); err != nil {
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
	all := fromStart(q)
	pending, err := r.countFrom(r.overlay, all, notDeleted)
	if err != nil {
		return 0, err
	}
	if q.Take != nil {
		confirmed, err := r.countFrom(r.set, all, r.notOverlaid())
		return min(max(0, pending+confirmed-q.Skip), *q.Take), err
	}
	confirmed, err := r.countFrom(r.set, all)
	if err != nil {
		return 0, err
	}
	hidden, err := r.countFrom(r.overlay, all.From(covered+q.Table))
	return max(0, pending+confirmed-hidden-q.Skip), err
}

// An Overlay rewrites the rows that a generation shows for pending mutations.
type Overlay struct {
	View // of confirmed rows
	rows Rows
	b    Batch
	// changed names the rows that show otherwise, until they are too many for a notice.
	changed []*Checked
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
	if len(effects) == 0 {
		return errors.Join(o.store(table, key, nil), o.store(covered+table, key, nil))
	}
	confirmed, err := o.Get(table, key)
	if err != nil {
		return err
	}
	return errors.Join(o.store(table, key, applied(confirmed, effects...)), o.store(covered+table, key, confirmed))
}

// Add lays one more effect over a row that has not been set or added to since [OpenOverlay].
func (o *Overlay) Add(effect Checked) error {
	var shown []byte
	found, err := o.a.Scan([]any{&shown}, `SELECT value FROM `+o.rows.set.table()+` WHERE tbl = ? AND key = ?`, effect.Table, effect.Key)
	switch {
	case err != nil:
		return err
	case !found:
		return o.Set(effect.Table, effect.Key, []Checked{effect})
	}
	return o.store(effect.Table, effect.Key, applied(shown, effect))
}

// applied returns the overlay's value for a row, or nil, that has had some effects.
func applied(value []byte, effects ...Checked) []byte {
	row := PutOf(source.Row{Value: value})
	if value == nil || string(value) == tombstone {
		row.Op = source.Delete
	}
	for _, effect := range effects {
		// A patch to a row that is gone, or that would grow past the limit, shows nothing.
		if after, err := row.Then(effect); err == nil {
			row = after
		}
	}
	if row.Op == source.Delete {
		return []byte(tombstone)
	}
	return row.Value
}

// store deletes the row if value is nil.
func (o *Overlay) store(table, key string, value []byte) error {
	c := PutOf(source.Row{Table: table, Key: key, Value: value})
	if value == nil {
		c.Op = source.Delete
	}
	if err := o.b.Add(c); err != nil || !o.b.FillsStep() {
		return err
	}
	return o.flush()
}

func (o *Overlay) flush() error {
	changed, err := o.rows.apply(&o.b)
	for _, c := range changed {
		if !strings.HasPrefix(c.Table, covered) && len(o.changed) <= logKeyBytes/len(`"",`) {
			o.changed = append(o.changed, &Checked{source.Change{Table: c.Table, Key: c.Key}})
		}
	}
	o.b.Clear()
	return err
}

// EachOutdated calls fn, which may set it, for each row whose confirmed value has changed
// since it was last set.
func (o *Overlay) EachOutdated(fn func(table, key string) error) error {
	overlay := o.rows.set.table()
	text := `SELECT id, tbl, key FROM ` + overlay + ` AS o NOT INDEXED WHERE id > ? AND ` + notCovered + `
		AND (SELECT value FROM ` + overlay + ` WHERE tbl = ? || o.tbl AND key = o.key)
		IS NOT (SELECT value FROM ` + o.set.table() + ` WHERE tbl = o.tbl AND key = o.key) ORDER BY id LIMIT CAST(? AS INTEGER)`
	for after := int64(0); ; {
		var page []struct {
			ID       int64
			Tbl, Key string
		}
		if err := o.a.Select(&page, text, after, covered, stepRows); err != nil {
			return err
		}
		for _, row := range page {
			if err := fn(row.Tbl, row.Key); err != nil {
				return err
			}
			after = row.ID
		}
		if len(page) < stepRows {
			return nil
		}
	}
}

// Commit writes what has been set, and tells readers. pending says whether the generation
// has any mutation left to see.
func (o *Overlay) Commit(pending bool) error {
	err := o.flush()
	if err != nil {
		return err
	}
	version := o.Version
	if len(o.changed) > 0 && version > 0 { // nobody can read version 0
		version++
		if err := (Writer{View: o.View}).log(version, notice.Commit, listKeys(o.changed)); err != nil {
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
