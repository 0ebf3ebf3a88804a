// Package generation has the values and rules of a generation: one physical copy of a collection.
//
// Each [Fingerprint] has one head, which is the generation that new claims get. The law is
// HeadAuthority: only a live claim on the head may replace the head. A process that has slept
// through its claim's expiry may be far behind the others, so what it starts is private, and
// disturbs nobody. [Rotation.Role] and [Recovery.Role] decide this inside the engine's
// transactions.
//
// Nothing here needs SQLite, so the code that fetches a [Commit] can be tested without a file.
package generation

import (
	"errors"

	"github.com/claimcache/claimcache/source"
)

// A Fingerprint says what is being copied. Each has its own head.
type Fingerprint struct {
	Collection    string
	Scope         string
	Identity      string
	Mode          source.Mode
	SchemaVersion int
}

// A Generation is one physical copy of a collection.
type Generation struct {
	// The first five fields are its [Fingerprint].
	Collection    string      `json:"collection"`
	Scope         string      `json:"scope"`
	Identity      string      `json:"identity"`
	Mode          source.Mode `json:"mode"`
	SchemaVersion int         `json:"schema_version"`
	// Number rises with each generation in the file. PhysicalID is never used again.
	Number     int64  `json:"number"`
	PhysicalID string `json:"physical_id"`
}

// Fingerprint returns what the generation is a copy of.
func (g Generation) Fingerprint() Fingerprint {
	return Fingerprint{g.Collection, g.Scope, g.Identity, g.Mode, g.SchemaVersion}
}

// Evidence is what is known of a generation's key set.
type Evidence string

const (
	// Unknown may lack rows. A client that copies the whole set begins with a reset.
	Unknown Evidence = "unknown"
	// Complete has every row, so the changes after its token bring it up to date.
	Complete Evidence = "complete"
	// Incompatible can no longer be trusted. A rotation leaves it.
	Incompatible Evidence = "incompatible"
)

// A Commit is changes with the point that they bring the copy to.
type Commit struct {
	Changes []source.Change
	// Token is where to resume, and Metadata the client's own note on the collection.
	// Nil keeps what is stored, except in a reset.
	Token, Metadata []byte
}

var (
	// ErrFenced refuses a write whose term is over.
	ErrFenced = errors.New("the term is over, because another run leads or a reset has begun; drop this work and lead again")
	// ErrFollower says that another run is the leader.
	ErrFollower = errors.New("another run leads this generation; follow its notices, and try to lead again later")
	// ErrNotLoaded refuses a commit to a generation that has had no reset. Its changes would lie
	// over rows that were never loaded, and nothing would ever make the copy complete.
	ErrNotLoaded = errors.New("nothing has been loaded into this generation; the first load must be a reset, so call Term.Reset and commit that")
	// ErrRevoked ends the runs on a collection that was dropped or a scope that was purged.
	ErrRevoked = errors.New("the collection was dropped or its scope purged; start a new run to copy it again")
)
