package outbox

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A mutator that reads may run again until the confirmed rows may hold its own change with
// nothing to say so. That is from an attempt to send it, unless a number or a transaction will.
const mayRunAgain = `reads AND NOT void AND (NOT attempted OR proof IN ('number', 'transaction'))`

// MayRunAgain is the same condition.
func (m Mutation) MayRunAgain() bool {
	return m.Reads && !m.Void && (!m.Attempted || m.Proof == ByNumber || m.Proof == ByTransaction)
}

// Runnable says which mutators a run has.
type Runnable struct {
	Names         []string
	SchemaVersion int
}

// NextStale returns the first mutation that a generation shows with effects made on other rows,
// and whose mutator can run. It returns 0 if there is none.
func NextStale(tx sqlite.Querier, generation int64, can func() Runnable) (id int64, err error) {
	if found, err := tx.Scan(nil, `SELECT 1 FROM stale WHERE generation = ? AND parked = 0 LIMIT 1`, generation); !found {
		return 0, err
	}
	runnable := can()
	_, err = tx.Scan([]any{&id}, `SELECT coalesce(min((SELECT mutation FROM stale AS s INDEXED BY stale_by_name CROSS JOIN mutations AS m ON m.id = mutation
		WHERE generation = ? AND parked = 0 AND s.schema_version = ? AND s.name = known.value AND `+mayRunAgain+` ORDER BY mutation LIMIT 1)), 0)
		FROM json_each(?) AS known`, generation, runnable.SchemaVersion, text(runnable.Names))
	return id, err
}

// A Replay is a mutation that a generation shows, with its effects there.
type Replay struct {
	Mutation
	Effects []change.Checked
	Stale   bool
	Parked  bool
	read    []storedRead
}

// HasRead reports whether the mutator read a row, or ran a query on its table, when it last ran.
func (r Replay) HasRead(rows map[string]map[string]bool) bool {
	return slices.ContainsFunc(r.read, func(s storedRead) bool { return rows[s.table][s.key] || s.field != byKey && len(rows[s.table]) > 0 })
}

// A Step is mutations that follow one another in a generation.
type Step struct {
	Basis   int64 // the generation's, when they were read
	Replays []Replay
}

// Step returns the live mutations from an ID on: at most n, and no more bytes than one step handles.
func (b Box) Step(physicalID string, first int64, n int) (step Step, err error) {
	v, err := b.viewer(physicalID)
	if err != nil {
		return step, err
	}
	var sizes []struct{ ID, Bytes int64 }
	err = b.tx.Select(&sizes, `SELECT id, octet_length(args) +
		(SELECT coalesce(sum(256 + coalesce(octet_length(value), 0)), 0) FROM effects WHERE mutation = id AND +generation = ?) AS bytes
		FROM mutations INDEXED BY mutations_live WHERE outbox = ? AND `+live+` AND id >= ? ORDER BY id LIMIT CAST(? AS INTEGER)`, v.Number, b.ID, first, n)
	if err != nil {
		return step, err
	}
	last, total := first, int64(0)
	for _, s := range sizes {
		total += s.Bytes
		if total <= batchBytes {
			last = s.ID
		}
	}
	step.Basis = v.Basis
	err = b.tx.Select(&step.Replays, `SELECT m.*, parked NOTNULL AS stale, parked IS 1 AS parked
		FROM mutations AS m INDEXED BY mutations_live LEFT JOIN stale ON mutation = id AND generation = ?
		WHERE outbox = ? AND `+live+` AND id BETWEEN ? AND ? ORDER BY id`, v.Number, b.ID, first, last)
	for i := range step.Replays {
		if err == nil {
			err = v.fill(&step.Replays[i])
		}
	}
	return step, err
}

func (v viewer) fill(r *Replay) (err error) {
	r.Effects, err = v.box.effects(v.Number, r.ID)
	if err != nil {
		return err
	}
	return v.box.tx.Each(`SELECT tbl, field, key FROM reads WHERE mutation = ? AND +generation = ?`, []any{r.ID, v.Number}, func(row sqlite.Row) error {
		var s storedRead
		err := row.Scan(&s.table, &s.field, &s.key)
		r.read = append(r.read, s)
		return err
	})
}

// Earlier is the effects of the mutations that a generation shows ahead of one.
type Earlier struct {
	Basis int64
	chain chain
}

// Under returns what lies under a mutation in a generation.
func Under(a admit.Admission, id int64) (e Earlier, found bool, err error) {
	c := chain{tx: a, before: id}
	found, err = a.Scan([]any{&c.outbox, &c.set, &c.after, &e.Basis}, `SELECT outbox, g.number, seen, rebase
		FROM mutations, positions JOIN generations AS g USING (physical_id) WHERE id = ? AND physical_id = ?`, id, a.PhysicalID())
	e.chain = c
	return e, found, err
}

// Effects returns effects that leave a row as all the earlier ones do.
func (e Earlier) Effects(table, key string) ([]change.Checked, error) {
	e.chain.row = Row{table, key}
	return e.chain.effects()
}

// Keys returns the rows of a table that have earlier effects of a mutation at or past from, and
// the mutation that those end before.
func (e Earlier) Keys(table string, from int64) (keys []string, next int64, err error) {
	c := e.chain
	if from < c.before {
		err = c.tx.Select(&keys, `SELECT DISTINCT key FROM effects WHERE mutation > ? AND mutation < ? AND +outbox = ? AND +generation = ? AND tbl = ?`,
			max(c.after, from-1), c.before, c.outbox, c.set, table)
	}
	return keys, c.before, err
}

// A Fate is what a step of a rebase has made of a mutation.
type Fate int

// The fates.
const (
	Rerun   Fate = iota // its mutator has run again
	Skipped             // it has become stale, and its mutator cannot run here
	Parked              // the rows that its mutator reads could not be loaded
)

// A Redo is what a step has to store for one mutation.
type Redo struct {
	Replay  Replay
	Fate    Fate
	Trial   Trial
	Failure error // of its mutator
}

// Changed reports whether the mutation has other effects than it had.
func (r Redo) Changed() bool {
	return r.Fate == Rerun && !slices.EqualFunc(r.Replay.Effects, r.Trial.Effects, func(a, b change.Checked) bool {
		return a.Op == b.Op && a.Table == b.Table && a.Key == b.Key && bytes.Equal(a.Value, b.Value)
	})
}

// ErrOutdated says that the rows under a mutator have changed since it read them.
var ErrOutdated = errors.New("the rows have changed since the mutator read them")

// Rebase stores a step that was made on a basis and ends at the mutation last. It returns the
// basis now, or [ErrOutdated] if the step came too late.
func (b Box) Rebase(physicalID string, basis, last int64, redos []Redo) (int64, error) {
	v, err := b.viewer(physicalID)
	if err == nil && v.Basis != basis {
		err = ErrOutdated
	}
	if err == nil {
		redos, err = b.stillLive(redos)
	}
	if err == nil {
		err = v.redo(last, redos)
	}
	if err == nil {
		v, err = b.viewer(physicalID)
	}
	return v.Basis, err
}

// stillLive leaves out the mutations that have gone since the step began. One that had no effects
// left the basis as it was, so if it has some now, those behind it have read what never was.
func (b Box) stillLive(redos []Redo) (left []Redo, err error) {
	for _, r := range redos {
		counts, err := b.tx.Scan(nil, `SELECT 1 FROM mutations WHERE id = ? AND `+live+` AND reads AND NOT void`, r.Replay.ID)
		switch {
		case err != nil:
			return nil, err
		case counts:
			left = append(left, r)
		case r.Changed():
			return nil, ErrOutdated
		}
	}
	return left, nil
}

func (v viewer) redo(last int64, redos []Redo) error {
	written := map[Row]bool{}
	for _, r := range redos {
		if r.Changed() {
			for _, e := range slices.Concat(r.Replay.Effects, r.Trial.Effects) {
				written[Row{e.Table, e.Key}] = true
			}
		}
	}
	err := v.rewrite(slices.Collect(maps.Keys(written)), last, func() (err error) {
		for _, r := range redos {
			if err == nil {
				err = v.store(r)
			}
		}
		return err
	})
	if err != nil || len(written) > 0 {
		return err
	}
	return v.showRows(nil) // for the reads that have been waiting
}

func (v viewer) store(r Redo) error {
	tx := v.box.tx
	if r.Fate != Rerun {
		if err := v.markStale(`?2`, r.Replay.ID); err != nil || r.Fate == Skipped {
			return err
		}
		_, err := tx.Exec(`UPDATE stale SET parked = 1 WHERE mutation = ? AND generation = ?`, r.Replay.ID, v.Number)
		return err
	}
	if r.Changed() && len(r.Trial.Effects) == 0 { // its mutator now fails, so a refusal is likely
		if _, err := v.box.noteTouched(v.Number, `id = ?`, r.Replay.ID); err != nil {
			return err
		}
	}
	outdated := []string{"stale", "reads"}
	if r.Changed() {
		outdated = append(outdated, "effects")
	}
	for _, table := range outdated {
		if _, err := tx.Exec(`DELETE FROM `+table+` WHERE mutation = ? AND +generation = ?`, r.Replay.ID, v.Number); err != nil {
			return err
		}
	}
	if err := v.addReads(r.Replay.ID, r.Trial.Reads); err != nil || !r.Changed() {
		return err
	}
	if err := v.box.reviseFor(r.Replay.Effects, r.Trial.Effects); err != nil {
		return err
	}
	return v.addEffects(r.Replay.ID, r.Trial.Effects)
}

// Fix makes the effects that a mutation has in one generation its edits, for a source that sends
// rows. The other generations get the same. It does nothing if the mutation is stale there.
func (b Box) Fix(physicalID string, id int64) (fixed bool, err error) {
	step, err := b.Step(physicalID, id, 1)
	if err != nil || len(step.Replays) == 0 || step.Replays[0].ID != id || step.Replays[0].Stale {
		return false, err
	}
	redo := Redo{Replay: step.Replays[0], Fate: Rerun, Trial: Trial{Effects: step.Replays[0].Effects}}
	err = b.eachViewer(func(v viewer) (err error) {
		redo.Replay.Effects, err = b.effects(v.Number, id)
		if err != nil {
			return err
		}
		return v.redo(id, []Redo{redo})
	})
	if err == nil {
		err = b.Base(physicalID, id)
	}
	return err == nil, err
}

// Unsettle has the mutators that have read rows run again, because some subsets are no longer
// followed. If theirs are among those, the rebaser loads them again and keeps them.
func Unsettle(a admit.Admission) error {
	b, found, err := Of(a, a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	v, err := b.viewer(a.PhysicalID())
	if err != nil {
		return err
	}
	const readers = `SELECT mutation FROM reads WHERE generation = ?1 AND what != ?2`
	if found, err := a.Scan(nil, readers+` LIMIT 1`, v.Number, readExists); !found {
		return err
	}
	if err := cmp.Or(v.markStale(readers, readExists), v.Disturb()); err != nil {
		return err
	}
	return v.showRows(nil)
}

// HoldPulls asks the leader of a generation to leave its rows alone, or lets it go on.
func (b Box) HoldPulls(physicalID string, held bool) error {
	v, err := b.viewer(physicalID)
	if err != nil {
		return err
	}
	if held {
		return v.HoldPulls(b.now)
	}
	return v.HoldPulls(time.Time{})
}
