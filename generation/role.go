package generation

import "github.com/claimcache/claimcache/source"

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

// A Rotation is a claim's move to a new, empty generation.
type Rotation struct {
	From string // the physical ID of the generation that the claim is on
	Live bool   // the claim has not expired
	Head string // the physical ID of the head, or "" if there is none
}

// Role returns the role of the new generation. If that is [Head], the old head is retired.
func (r Rotation) Role() Role {
	if r.Head == "" || r.Live && r.From == r.Head {
		return Head
	}
	return Private
}

// A Recovery is a run's taking a new claim in place of one that has expired.
type Recovery struct {
	Mode     source.Mode
	WarmPeer bool // another run has a live claim on the head
}

// Role returns [Head] if the run claims the head as it is, and [Private] if it starts a generation
// of its own. An on-demand run does that beside a warm peer, so that it can load its subsets
// again without touching what the peer reads. It goes back to the head afterwards.
func (r Recovery) Role() Role {
	if r.Mode == source.OnDemand && r.WarmPeer {
		return Private
	}
	return Head
}
