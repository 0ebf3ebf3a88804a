package outbox

import (
	"maps"
	"math"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A Commit follows one transaction of a generation's leader while mutations are pending there.
// It implements [store.Watcher]. Its steps are, in order:
//
//  1. [Begin] rolls back the mutations that the source has refused, on the old rows. It has
//     those sent again that the server may have lost.
//  2. The leader writes its rows, and the commit notes their old values.
//  3. [Commit.End] confirms what the new rows reflect, marks the mutations that they have touched
//     as stale, and lays the remaining effects over them.
type Commit struct {
	findings Findings
	viewer   viewer // as it was before the rows changed
	readers  *readers
	old      map[Row][]byte // of the changed rows that a mutation has read or written
	news     bool           // the source has brought something
	swapped  bool
}

// Begin starts to follow a transaction on a generation. It reports whether it may have changed
// that itself.
func Begin(a admit.Admission, f Findings) (c *Commit, changed bool, err error) {
	b, _, err := Of(a, a.PhysicalID(), a.Now())
	if err != nil {
		return nil, false, err
	}
	if f.Restarted {
		if err := b.voidReceipts(); err != nil {
			return nil, false, err
		}
	}
	answered := f.Name == b.Name && (len(f.Applied)+len(f.Refused)+len(f.Unexplained) > 0 || f.Fetched > 0)
	if answered {
		if err := b.refusals(f); err != nil {
			return nil, false, err
		}
	}
	changed = answered || f.Restarted
	if changed {
		if b, _, err = Of(a, a.PhysicalID(), a.Now()); err != nil {
			return nil, false, err
		}
	}
	c, err = b.begin(a.PhysicalID(), f)
	return c, changed, err
}

func (b Box) begin(physicalID string, f Findings) (*Commit, error) {
	if f.Name != b.Name {
		f.Applied = nil
	}
	v, err := b.viewer(physicalID)
	return &Commit{findings: f, viewer: v, readers: v.readers(), old: map[Row][]byte{}}, err
}

// Changing implements [store.Watcher].
func (c *Commit) Changing(changes []change.Checked, u store.Update) error {
	c.news = c.news || !u.Evicts && (len(changes) > 0 || u.Settled || u.Confirmed)
	keys := map[string][]string{}
	for _, changed := range changes {
		keys[changed.Table] = append(keys[changed.Table], changed.Key)
	}
	for table := range keys {
		if err := c.noteOld(table, keys[table]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Commit) noteOld(table string, keys []string) error {
	v := c.viewer
	return v.box.tx.Each(`SELECT k.value, `+v.ConfirmedSQL(table, `k.value`)+` FROM json_each(?4) AS k
		WHERE EXISTS (SELECT 1 FROM effects WHERE outbox = ?1 AND generation = ?2 AND tbl = ?3 AND effects.key = k.value)
		OR EXISTS (SELECT 1 FROM reads WHERE generation = ?2 AND tbl = ?3 AND field = '' AND reads.key = k.value)
		OR EXISTS (SELECT 1 FROM reads WHERE generation = ?2 AND tbl = ?3 AND field > '')`,
		[]any{v.box.ID, v.Number, table, text(keys)}, func(result sqlite.Row) error {
			r := Row{Table: table}
			var value []byte
			err := result.Scan(&r.Key, &value)
			c.old[r] = value
			return err
		})
}

// Swapping implements [store.Watcher].
func (c *Commit) Swapping() { c.swapped, c.news = true, true }

// End brings the outbox in line with the rows that the transaction has written, and with what the
// source has said of them.
func (c *Commit) End() (err error) {
	now, f := c.viewer, c.findings
	if c.swapped {
		if now, err = now.box.viewer(now.PhysicalID); err != nil {
			return err
		}
	}
	through, err := now.proven(f)
	if err != nil {
		return err
	}
	confirmed, err := now.writtenUpTo(through)
	if err != nil {
		return err
	}
	if err := c.markStale(now, confirmed, through); err != nil {
		return err
	}
	advanced := through > now.Seen
	if advanced {
		if err := now.see(through); err != nil {
			return err
		}
		now.Seen = through
	}
	if err := c.show(now, confirmed, advanced); err != nil {
		return err
	}
	if err := now.overtaken(f); err != nil || !advanced {
		return err
	}
	return now.box.Retire()
}

// writtenUpTo returns the rows on which the generation shows effects of the mutations up to an ID.
func (v viewer) writtenUpTo(id int64) (rows []Row, err error) {
	if id > v.Seen {
		err = v.box.tx.Select(&rows, `SELECT DISTINCT tbl, key FROM effects WHERE mutation > ? AND mutation <= ? AND +generation = ? AND +outbox = ?`,
			v.Seen, id, v.Number, v.box.ID)
	}
	return rows, err
}

// markStale compares what lay under the first mutation that stays with what lies there now. A
// confirmation whose rows are as its effects foretold therefore touches nothing.
func (c *Commit) markStale(now viewer, confirmed []Row, through int64) (err error) {
	before, compared := c.viewer, map[Row][]byte{}
	if c.news { // an eviction says nothing about the server's rows
		maps.Copy(compared, c.old)
		_, err = now.box.tx.Exec(`UPDATE stale SET parked = 0 WHERE generation = ? AND parked = 1`, now.Number)
	}
	for _, r := range confirmed {
		old, changed := c.old[r]
		if !changed && err == nil {
			old, err = before.Confirmed(r.Table, r.Key)
		}
		var effects []change.Checked
		if err == nil {
			effects, err = before.chain(r, before.Seen, through+1).effects()
		}
		compared[r] = change.Over(old, effects...)
	}
	if err != nil {
		return err
	}
	for r, old := range compared {
		value, err := now.Confirmed(r.Table, r.Key)
		if err == nil {
			err = c.readers.touch(r, through, old, value)
		}
		if err != nil {
			return err
		}
	}
	if !c.swapped {
		return nil
	}
	return now.markStaleAfterSwap(before, through)
}

// markStaleAfterSwap takes every query for touched, since a swap does not say which rows differ. On
// demand so is every row that was read, since its subset may not have been loaded again.
func (v viewer) markStaleAfterSwap(before viewer, through int64) error {
	var tables []string
	err := v.box.tx.Select(&tables, `SELECT DISTINCT tbl FROM reads WHERE generation = ?`, v.Number)
	for i := 0; i < len(tables) && err == nil; i++ {
		old, value := before.ConfirmedSQL(tables[i], `r.key`), v.ConfirmedSQL(tables[i], `r.key`)
		err = v.markStale(`SELECT mutation FROM reads AS r WHERE generation = ?1 AND tbl = ?5 AND mutation > ?2 AND CASE WHEN field != '' THEN true
			WHEN what = ?3 THEN (`+old+` ISNULL) != (`+value+` ISNULL)
			ELSE (SELECT mode FROM generations WHERE number = ?1) = ?4 OR `+old+` IS NOT `+value+` END`, through, readExists, string(source.OnDemand), tables[i])
	}
	return err
}

// show lays the effects that stay over the rows that have changed.
func (c *Commit) show(now viewer, confirmed []Row, advanced bool) error {
	var rows []Row
	for r := range c.old {
		effects, err := now.chain(r, now.Seen, math.MaxInt64).first(1)
		if err != nil {
			return err
		}
		if len(effects) > 0 {
			rows = append(rows, r)
		}
	}
	if advanced || len(rows) > 0 {
		if err := now.showRows(append(rows, confirmed...)); err != nil {
			return err
		}
	}
	if !c.swapped {
		return nil
	}
	return now.showEach((*store.Overlay).EachOutdated)
}
