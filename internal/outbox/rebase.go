package outbox

import (
	"slices"

	"github.com/claimcache/claimcache/generation"
)

// A Replay is a mutation that a generation shows, with its effects.
type Replay struct {
	Mutation
	Effects []generation.Checked
	Failure error // of its mutator's last run
}

// Stale returns the mutations that a generation shows, in order, if their mutators should
// run again and can accepts one of them.
func (b Box) Stale(physicalID string, can func(name string, schemaVersion int) bool) (all []Replay, err error) {
	v, err := b.viewer(physicalID)
	if err != nil || v.Rebase == 0 {
		return nil, err
	}
	const shown = ` FROM mutations WHERE outbox = ? AND ` + live + ` AND id > ?`
	var kinds []Mutation
	if err := b.tx.Select(&kinds, `SELECT DISTINCT name, schema_version`+shown+` AND reads`, b.ID, v.Seen); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(kinds, func(m Mutation) bool { return can(m.Name, m.SchemaVersion) }) {
		return nil, nil
	}
	err = b.tx.Select(&all, `SELECT *`+shown+` ORDER BY id`, b.ID, v.Seen)
	for i := range all {
		if err == nil {
			all[i].Effects, err = b.effects(`mutation = ? ORDER BY rowid`, all[i].ID)
		}
	}
	return all, err
}

// Upsets counts the reasons that a generation has had to rebase since it last did. Not
// each of them changes its version.
func (b Box) Upsets(physicalID string) (int64, error) {
	v, err := b.viewer(physicalID)
	return v.Rebase, err
}

// Rebased stores the new effects of mutations that have run again on a generation.
func (b Box) Rebased(physicalID string, changed []Replay) error {
	var rows []row
	for _, m := range changed {
		counts, err := b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE id = ? AND `+live+` AND NOT void`, m.ID)
		if err != nil {
			return err
		}
		if !counts {
			continue
		}
		old, err := b.removeEffects(`id = ?`, m.ID)
		if err != nil {
			return err
		}
		added, err := b.addEffects(m.ID, m.Effects)
		if err != nil {
			return err
		}
		rows = append(append(rows, old...), added...)
	}
	if _, err := b.tx.Exec(`UPDATE positions SET rebase = 0 WHERE physical_id = ?`, physicalID); err != nil || len(changed) == 0 {
		return err
	}
	return b.show(rows)
}

// Unsettle has the mutators run again in every generation.
func (b Box) Unsettle() error {
	_, err := b.tx.Exec(`UPDATE positions SET rebase = rebase + 1 WHERE physical_id IN
		(SELECT physical_id FROM generations WHERE collection = ? AND scope = ? AND identity = ?)`, b.Collection, b.Scope, b.Identity)
	return err
}
