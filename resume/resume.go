// Package resume says where a sync client stands, and what it does next.
//
// The law is HonestEvidence: only a whole replacement makes a copy complete. A token alone proves
// nothing, since the changes after it would never bring a row that is missing. So a client reads
// a [Snapshot] before each fetch, and switches on [Snapshot.Decide]. The managed run does the same.
package resume

import (
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/source"
)

// A Snapshot is a generation as one transaction saw it.
type Snapshot struct {
	PhysicalID string
	Version    int64
	Evidence   generation.Evidence
	// Token and Metadata are those of the last commit that set them.
	Token, Metadata []byte
	ConfirmedAt     time.Time    // zero if nothing has been committed
	Resync          bool         // a peer has asked for everything to be fetched again
	Rows            []source.Row // by table and key; nil unless they were asked for
}

// A Decision is how a run goes on from a snapshot.
type Decision string

const (
	// Resume fetches the changes after the stored token.
	Resume Decision = "resume"
	// Reload fetches everything again, as a reset of this generation.
	Reload Decision = "reload"
	// Rotate leaves this generation: release the claim and take another. The first new claim rotates
	// the head, and the others join it, so clients that all decide this end up on one generation.
	Rotate Decision = "rotate"
)

// Decide says how a client in this mode goes on. One that loads on demand needs no whole set.
func (s Snapshot) Decide(mode source.Mode) Decision {
	switch {
	case s.Evidence == generation.Incompatible:
		return Rotate
	case s.Resync:
		return Reload
	case s.Evidence == generation.Complete, mode == source.OnDemand:
		return Resume
	default:
		return Reload
	}
}
