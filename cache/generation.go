package cache

import (
	"time"

	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/source"
)

// A Generation is one physical copy of a collection.
type Generation struct {
	// The first five fields are its fingerprint, which says what is being copied.
	Collection    string      `json:"collection"`
	Scope         string      `json:"scope"`
	Identity      string      `json:"identity"`
	Mode          source.Mode `json:"mode"`
	SchemaVersion int         `json:"schema_version"`
	// Number rises with each generation in the file. PhysicalID is never used again.
	Number     int64  `json:"number"`
	PhysicalID string `json:"physical_id"`
}

func generationOf(g generation.Generation) Generation {
	return Generation{g.Collection, g.Scope, g.Identity, g.Mode, g.SchemaVersion, g.Number, g.PhysicalID}
}

// A Role is a generation's standing in its collection.
type Role string

const (
	// Head is the generation that new claims get.
	Head Role = "head"
	// Retired is a former head.
	Retired Role = "retired"
	// Private is a generation that never was the head.
	Private Role = "private"
)

// Evidence is what is known of a generation's key set.
type Evidence string

const (
	// Unknown may lack rows. A client with its own loop begins with [Term.Reset].
	Unknown Evidence = "unknown"
	// Complete has every row, so the changes after its token bring it up to date.
	Complete Evidence = "complete"
	// Incompatible can no longer be trusted. [Claim.Rotate] leaves it.
	Incompatible Evidence = "incompatible"
)

// A Snapshot is a generation as one transaction saw it.
type Snapshot struct {
	PhysicalID string
	Version    int64
	Evidence   Evidence
	// Token and Metadata are those of the last [Commit] that set them.
	Token, Metadata []byte
	ConfirmedAt     time.Time    // zero if nothing has been committed
	Rows            []source.Row // by table and key; nil except from [Claim.ResumeWithRows]
}

// A Notice says that a generation has reached a version.
type Notice struct {
	PhysicalID string
	Version    int64
	// Reset says that every row was replaced.
	Reset bool
	// Keys lists the changed rows by table. It is nil if any row may have changed:
	// after a reset or a very large commit, and for a reader that has fallen behind
	// the change log.
	Keys map[string][]string
}
