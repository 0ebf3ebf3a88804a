package store

import (
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/tableset"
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

func (w Writer) setOf(area Area) tableset.ID {
	return [...]tableset.ID{Visible: w.Rows.set.ID, Staging: w.staging, Spill: w.spill}[area]
}

// In returns the rows of an area. If it is hidden and has a tail, they can be found only by key,
// and only by a writer that knows its directory.
func (w Writer) In(area Area) (rows Rows, err error) {
	rows = Rows{a: w.Rows.a, set: w.Rows.beside(w.setOf(area))}
	switch {
	case rows.set.ID == 0:
		return Rows{}, generation.ErrFenced
	case area == Visible:
		return rows, nil
	case w.directories[area].isFor(w, area):
		rows.set.Directory = w.directories[area].keys
	}
	rows.set.Tail, err = rows.set.ReadTail()
	return rows, err
}

// KeysOutside calls fn with the number, table and key of each visible row whose key a hidden area
// lacks. Given Visible, it calls fn for every row.
func (w Writer) KeysOutside(area Area, fn tableset.KeyFunc) error {
	rows, err := w.In(area)
	switch {
	case err != nil:
		return err
	case area == Visible:
		return rows.Keys(fn)
	}
	return w.Rows.set.KeysOutside(rows.set, fn)
}

// BeginReset starts empty staging under a new term, which it returns. ticket is the
// last one asked before the source began to send what will be staged.
func (w Writer) BeginReset(ticket int64) (term int64, err error) {
	set, err := tableset.Create(w.Rows.a)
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
	set, err := tableset.Create(w.Rows.a)
	if err != nil {
		return err
	}
	_, err = w.Rows.a.Exec(`UPDATE positions SET spill = ? WHERE physical_id = ?`, set, w.Rows.a.PhysicalID())
	return err
}

// Copy copies one step of visible rows to the spill: those above the number after that
// keep accepts. It returns the number to go on from, or 0 at the end.
func (w Writer) Copy(after int64, keep func(number int64) bool) (next int64, err error) {
	page, err := w.Rows.Page(after)
	if err != nil || len(page) == 0 {
		return 0, err
	}
	spill, err := w.edit(Spill, len(page))
	if err != nil {
		return 0, err
	}
	_, err = inStep(page, leastRows, func(rows []Stored) error {
		for _, row := range rows {
			next = row.Number
			if !keep(row.Number) {
				continue
			}
			if _, err := spill.Apply(change.PutOf(row.Row)); err != nil {
				return err
			}
		}
		return spill.Flush()
	})
	return next, err
}

// edit returns an editor for about so many changes to a hidden area.
func (w Writer) edit(area Area, changes int) (*tableset.Editor, error) {
	rows, err := w.In(area)
	if err != nil {
		return nil, err
	}
	editor := rows.set.Edit()
	return editor, editor.Expect(changes)
}

// Stage writes as many changes to a hidden area as make a short step. It returns the rest, and
// how many made a difference. A checkpoint, if not nil, is the token from which staging can go
// on. It is stored only with the last of the changes.
func (w Writer) Stage(area Area, changes []*change.Checked, unique bool, checkpoint []byte) (rest []*change.Checked, changed int, err error) {
	to, err := w.edit(area, len(changes))
	if err != nil {
		return nil, 0, err
	}
	to.Unique = unique
	done := 0
	for step := newBudget(); done < len(changes) && !step.spent(); done++ {
		differs, err := to.Apply(*changes[done])
		if err == nil && (done+1)%leastRows == 0 { // so that the time of writing counts
			err = to.Flush()
		}
		if err != nil {
			return nil, 0, err
		}
		if differs {
			changed++
		}
		step.spend(changes[done].Size())
	}
	if err := to.Flush(); err != nil {
		return nil, 0, err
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

// Swap makes an area with no tail visible, with u and new evidence. The old rows become garbage.
func (w Writer) Swap(area Area, evidence generation.Evidence, u Update) error {
	rows, err := w.In(area)
	if err != nil {
		return err
	}
	if rows.set.Tail != 0 {
		return ErrTail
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
		rows.set.ID, evidence, w.Rows.a.PhysicalID())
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
