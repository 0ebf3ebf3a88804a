package store

import (
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
)

// An Area is a table set that the leader writes to.
type Area uint8

const (
	// Visible is the table set that readers see.
	Visible Area = iota
	// Staging holds a first load or a reset. It starts empty, and can outlive its leader.
	Staging
	// Spill holds a commit that is too large for memory. It starts as a copy of the
	// visible rows, so that committing it is as quick as any swap.
	Spill
)

// In returns the rows of an area.
func (w Writer) In(area Area) (Rows, error) {
	set := [...]tableSet{Visible: w.Rows.set, Staging: w.staging, Spill: w.spill}[area]
	if set == 0 {
		return Rows{}, generation.ErrFenced
	}
	return Rows{a: w.Rows.a, set: set, indexes: w.Rows.indexes}, nil
}

// KeysOutside calls fn with the ID, table and key of each visible row whose key a hidden area
// lacks. Given Visible, it calls fn for every row.
func (w Writer) KeysOutside(area Area, fn func(id int64, table, key string) error) error {
	rows, err := w.In(area)
	switch {
	case err != nil:
		return err
	case area == Visible:
		return rows.Keys(fn)
	}
	visible, err := w.In(Visible)
	if err != nil {
		return err
	}
	return visible.keys(` WHERE NOT EXISTS (SELECT 1 FROM `+rows.Table()+` AS h WHERE h.tbl = r.tbl AND h.key = r.key)`, fn)
}

// BeginReset starts empty staging under a new term, which it returns. ticket is the
// last one asked before the source began to send what will be staged.
func (w Writer) BeginReset(ticket int64) (term int64, err error) {
	set, err := createSet(w.Rows.a, w.Rows.indexes)
	if err != nil {
		return 0, err
	}
	_, err = w.Rows.a.Get(&term, `UPDATE positions SET term = term + 1, staging = ?, staging_ticket = ?, staged = 0,
		checkpoint = NULL, spill = 0, signal = signal + 1 WHERE physical_id = ? RETURNING term`,
		set, ticket, w.Rows.a.PhysicalID())
	return term, err
}

// BeginSpill starts an empty spill, to be filled by [Writer.Copy].
func (w Writer) BeginSpill() error {
	set, err := createSet(w.Rows.a, w.Rows.indexes)
	if err != nil {
		return err
	}
	_, err = w.Rows.a.Exec(`UPDATE positions SET spill = ? WHERE physical_id = ?`, set, w.Rows.a.PhysicalID())
	return err
}

// Copy copies one step of visible rows to the spill: those above the ID after that
// keep accepts. It returns the ID to go on from, or 0 at the end.
func (w Writer) Copy(after int64, keep func(id int64) bool) (next int64, err error) {
	spill, err := w.In(Spill)
	if err != nil {
		return 0, err
	}
	ids, err := w.Rows.set.step(w.Rows.a, after)
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	step := newBudget()
	for chunk := range slices.Chunk(ids, leastRows) {
		next = chunk[len(chunk)-1]
		if err := w.copyTo(spill, slices.DeleteFunc(chunk, func(id int64) bool { return !keep(id) })); err != nil {
			return 0, err
		}
		if step.late() {
			break
		}
	}
	return next, nil
}

func (w Writer) copyTo(spill Rows, ids []int64) error {
	list, err := jsonText(ids)
	if err != nil {
		return err
	}
	const kept = ` WHERE r.id IN (SELECT value FROM json_each(?1))`
	from := ` FROM ` + w.Rows.set.table() + ` AS r`
	_, err = w.Rows.a.Exec(`INSERT INTO `+spill.Table()+` (tbl, key, value, meta) SELECT tbl, key, value, meta`+from+kept, list)
	if err != nil {
		return err
	}
	_, err = w.Rows.a.Exec(`INSERT INTO holders SELECT ?2, tbl, key, holder`+from+
		` CROSS JOIN holders USING (tbl, key)`+kept+` AND table_set = ?3`, list, spill.set, w.Rows.set)
	return err
}

// Stage writes as many changes to a hidden area as make a short step. It returns the rest, and
// how many made a difference. A checkpoint, if not nil, is the token from which staging can go
// on. It is stored only with the last of the changes.
func (w Writer) Stage(area Area, changes []*change.Checked, unique bool, checkpoint []byte) (rest []*change.Checked, changed int, err error) {
	rows, err := w.In(area)
	if err != nil {
		return nil, 0, err
	}
	to, err := rows.applier(unique)
	if err != nil {
		return nil, 0, err
	}
	done := 0
	for step := newBudget(); done < len(changes) && !step.spent(); done++ {
		differs, err := to.one(*changes[done])
		if err != nil {
			return nil, 0, err
		}
		if differs {
			changed++
		}
		step.spend(changes[done].Size())
	}
	if rest = changes[done:]; len(rest) > 0 {
		checkpoint = nil
	}
	if area == Staging {
		_, err = w.Rows.a.Exec(`UPDATE positions SET staged = staged + ?, checkpoint = coalesce(?, checkpoint), signal = signal + 1
			WHERE physical_id = ?`, done, checkpoint, w.Rows.a.PhysicalID())
	}
	return rest, changed, err
}

// Swap makes an area visible, with u and new evidence. The old rows become garbage.
func (w Writer) Swap(area Area, evidence generation.Evidence, u Update) error {
	rows, err := w.In(area)
	if err != nil {
		return err
	}
	if w.watcher != nil {
		w.watcher.Swapping()
	}
	forget := ``
	if area == Staging {
		if err := w.forgetTransactions(); err != nil {
			return err
		}
		forget = `, token = NULL, metadata = NULL, horizon = NULL, resync = iif(resync > staging_ticket, resync, 0), ` + noStaging
	}
	_, err = w.Rows.a.Exec(`UPDATE positions SET table_set = ?, evidence = ?, spill = 0`+forget+` WHERE physical_id = ?`,
		rows.set, evidence, w.Rows.a.PhysicalID())
	if err != nil {
		return err
	}
	if err := w.logChange(w.Version+1, area == Staging, nil); err != nil {
		return err
	}
	return w.advance(w.Version+1, u)
}

const noStaging = `staging = 0, staged = 0, checkpoint = NULL`

// Abandon turns a hidden area into garbage.
func (w Writer) Abandon(area Area) error {
	forget := `spill = 0`
	if area == Staging {
		forget = noStaging
	}
	_, err := w.Rows.a.Exec(`UPDATE positions SET signal = signal + 1, `+forget+` WHERE physical_id = ?`, w.Rows.a.PhysicalID())
	return err
}
