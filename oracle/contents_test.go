package oracle

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/resume"
)

// Drivers turn the models' plain values into calls, and what comes back into plain values.

// A row is what every history stores: a key, and a stamp that tells which write it came from.
type row struct {
	Key   string `json:"key"`
	Stamp string `json:"stamp"`
}

func (r row) json() string { return string(must(json.Marshal(r))) }

func puts(rows stamps) (changes []cache.Change) {
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		changes = append(changes, cache.Change{Key: key, Value: []byte(row{key, rows[key]}.json())})
	}
	return changes
}

// load makes c the whole contents of the claim's generation, and returns the term after it.
func (r *rig) load(under *cache.Claim, c contents) *cache.Term {
	reset := must(must(under.Lead(r.ctx)).Reset(r.ctx))
	do(reset.Commit(r.ctx, cache.Commit{Changes: puts(c.Rows), Token: []byte(c.Token), Metadata: []byte(c.Metadata)}))
	return must(under.Lead(r.ctx))
}

func contentsOf(s resume.Snapshot) contents {
	c := contents{Token: string(s.Token), Metadata: string(s.Metadata), Version: int(s.Version), Evidence: string(s.Evidence)}
	if s.Rows != nil {
		c.Rows = stamps{}
	}
	for _, stored := range s.Rows {
		var r row
		do(json.Unmarshal(stored.Value, &r))
		c.Rows[stored.Key] = r.Stamp
	}
	return c
}

func intervalOf(i claim.Interval) interval {
	return interval{int(i.Acquired.UnixMilli()), int(i.Expiry.UnixMilli())}
}
