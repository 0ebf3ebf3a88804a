package oracle

// How drivers turn the models' plain values into calls, and the file back into plain values.

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A row is what every history stores: a key, and a stamp that tells which write it came from.
type row struct {
	Key   string `json:"key"`
	Stamp string `json:"stamp"`
}

func puts(rows stamps) (changes []source.Change) {
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		changes = append(changes, source.Change{Key: key, Value: must(json.Marshal(row{key, rows[key]}))})
	}
	return changes
}

func stampsOf(rows []row) stamps {
	s := stamps{}
	for _, r := range rows {
		s[r.Key] = r.Stamp
	}
	return s
}

func decode(value []byte) (r row) {
	do(json.Unmarshal(value, &r))
	return r
}

func contentsOf(s cache.Snapshot) contents {
	c := contents{Rows: stamps{}, Token: string(s.Token), Metadata: string(s.Metadata), Version: int(s.Version), Evidence: string(s.Evidence)}
	for _, r := range s.Rows {
		c.Rows[r.Key] = decode(r.Value).Stamp
	}
	return c
}

func intervalOf(i cache.Interval) interval {
	return interval{int(i.Acquired.UnixMilli()), int(i.Expiry.UnixMilli())}
}

// load makes c the whole contents of the claim's generation.
func (r *rig) load(under *cache.Claim, c contents) {
	reset := must(must(under.Lead(r.ctx)).Reset(r.ctx))
	do(reset.Commit(r.ctx, cache.Commit{Changes: puts(c.Rows), Token: []byte(c.Token), Metadata: []byte(c.Metadata)}))
}

// A file is one snapshot of the whole file, taken with no claim on a connection of its own.
type file struct {
	generations []stored // oldest first
	physicalIDs []string // of each of generations
	tables      int      // of rows, in use or not
}

func (r *rig) file() (f file) {
	if r.witness == nil {
		r.witness = must(sqlite.Open(r.ctx, r.path, sqlite.Config{ReadOnly: true}))
		r.closers = append(r.closers, func() { do(r.witness.Close()) })
	}
	do(r.witness.Read(r.ctx, func(tx *sqlite.Tx) error {
		for _, g := range must(store.List(tx)) {
			f.generations = append(f.generations, storedOf(g, admit.Peek(tx, g.PhysicalID, r.clock.Now())))
			f.physicalIDs = append(f.physicalIDs, g.PhysicalID)
		}
		_, err := tx.Get(&f.tables, `SELECT count(*) FROM table_sets`)
		return err
	}))
	return f
}

func storedOf(g generation.Generation, a admit.Admission) stored {
	state, at := must(store.ReadState(a)), must(store.Resume(a, true))
	s := stored{
		Number: int(g.Number), Role: string(state.Role), Contents: contentsOf(at),
		Indexed: must(store.ReadView(a)).Rows.Indexed("", query.Path{"stamp"}), Staging: state.Staging, Term: int(state.Term),
	}
	for _, c := range must(admit.List(a, g.PhysicalID)) {
		i := intervalOf(cache.Interval{Acquired: c.Acquired.Time, Expiry: c.Expiry.Time})
		if s.Claims = append(s.Claims, i); c.ID == state.Leader {
			s.Leader = i
		}
	}
	slices.SortFunc(s.Claims, interval.compare)
	return s
}
