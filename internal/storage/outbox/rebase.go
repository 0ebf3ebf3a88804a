package outbox

import (
	"encoding/json"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
)

// rebaseStep is how many IDs one step of a rebase covers.
const rebaseStep = 256

// A Replay is a mutation that a generation shows, with its effects.
type Replay struct {
	Mutation
	Effects []change.Checked
	Failure error // of its mutator's last run
}

// Runnable says which mutators a run has.
type Runnable struct {
	Names         []string
	SchemaVersion int
}

// Upsets counts the reasons that a generation has had to rebase, and reports whether a rebase
// is due. While the count stands, so do its confirmed rows and the mutations that it shows.
func (b Box) Upsets(physicalID string) (upsets int64, due bool, err error) {
	v, err := b.viewer(physicalID)
	return v.Rebase, v.Rebase > v.Rebased, err
}

// NextToReplay returns the first mutation after an ID that a generation shows, whose effects
// depend on other rows and whose mutator can run. It returns 0 if there is none.
func (b Box) NextToReplay(physicalID string, can Runnable, after int64) (id int64, err error) {
	names, err := json.Marshal(can.Names)
	if err != nil {
		return 0, err
	}
	_, err = b.tx.Scan([]any{&id}, `SELECT coalesce(min((SELECT m.id FROM mutations AS m INDEXED BY mutations_reading
		WHERE outbox = ? AND reads AND `+live+` AND schema_version = ? AND name = known.value
		AND m.id > max(?, (SELECT seen FROM positions WHERE physical_id = ?)) ORDER BY m.id LIMIT 1)), 0) FROM json_each(?) AS known`,
		b.ID, can.SchemaVersion, after, physicalID, string(names))
	return id, err
}

// Replays returns the live mutations from an ID on, as many as one step handles.
func (b Box) Replays(first int64) (step []Replay, err error) {
	const among = ` FROM mutations NOT INDEXED WHERE id BETWEEN ? AND ? AND outbox = ? AND ` + live + ` ORDER BY id`
	var sizes []struct{ ID, Bytes int64 }
	err = b.tx.Select(&sizes, `SELECT id, octet_length(args) +
		(SELECT coalesce(sum(256 + coalesce(octet_length(value), 0)), 0) FROM effects WHERE mutation = id) AS bytes`+among, first, first+rebaseStep-1, b.ID)
	if err != nil {
		return nil, err
	}
	last, bytes := first, int64(0)
	for _, s := range sizes {
		if bytes += s.Bytes; bytes <= batchBytes {
			last = s.ID
		}
	}
	err = b.tx.Select(&step, `SELECT *`+among, first, last, b.ID)
	for i := range step {
		if err == nil {
			step[i].Effects, err = b.effects(step[i].ID)
		}
	}
	return step, err
}

// Earlier is the effects of the mutations that a generation shows ahead of one.
type Earlier struct {
	box           Box
	after, before int64
}

// Under returns what lies under a mutation in a generation, and reports whether that has had
// no upsets but so many.
func Under(a admit.Admission, id, upsets int64) (e Earlier, stands bool, err error) {
	e = Earlier{box: Box{tx: a}, before: id}
	stands, err = a.Scan([]any{&e.box.ID, &e.after}, `SELECT outbox, seen FROM mutations, positions WHERE id = ? AND physical_id = ? AND rebase = ?`,
		id, a.PhysicalID(), upsets)
	return e, stands, err
}

// Effects returns effects that leave a row as all the earlier ones do.
func (e Earlier) Effects(table, key string) ([]change.Checked, error) {
	return chain{e.box, row{table, key}, e.after, e.before}.effects()
}

// Keys returns the rows of a table that have earlier effects of a mutation at or past from, and
// the mutation that those end before.
func (e Earlier) Keys(table string, from int64) (keys []string, next int64, err error) {
	if from < e.before {
		err = e.box.tx.Select(&keys, `SELECT DISTINCT key FROM effects WHERE mutation > ? AND mutation < ? AND +outbox = ? AND tbl = ?`,
			max(e.after, from-1), e.before, e.box.ID, table)
	}
	return keys, e.before, err
}

// Replace stores the new effects of mutations that have run again. It returns those that
// were still in need of them.
func (b Box) Replace(changed []Replay) (replaced []Replay, err error) {
	var rows []row
	for _, m := range changed {
		counts, err := b.tx.Scan(nil, `SELECT 1 FROM mutations WHERE id = ? AND `+live+` AND reads AND NOT void`, m.ID)
		if err != nil {
			return nil, err
		}
		if !counts {
			continue
		}
		old, err := b.removeEffects(`id = ?`, m.ID)
		if err != nil {
			return nil, err
		}
		added, err := b.addEffects(m.ID, m.Effects)
		if err != nil {
			return nil, err
		}
		rows, replaced = append(append(rows, old...), added...), append(replaced, m)
	}
	if len(replaced) == 0 {
		return nil, nil
	}
	return replaced, b.show(rows)
}

// Rebased records that a generation's mutators have all run again since so many upsets.
func (b Box) Rebased(physicalID string, upsets int64) error {
	v, err := b.viewer(physicalID)
	if err != nil {
		return err
	}
	return v.CatchUp(upsets)
}

// Unsettle has the mutators run again in every generation.
func (b Box) Unsettle() error {
	viewers, err := b.viewers()
	for _, v := range viewers {
		if err == nil {
			err = v.See(v.Seen)
		}
	}
	return err
}
