// Package notice tells a run that its generation has changed.
//
// The law is RouteByID: a notice takes effect only on the generation that the run is bound to.
// A notice can arrive late, after the run has rotated, and its version then says nothing, since
// every generation counts from 0. So a [Router] compares physical IDs, and does so under the
// mutex that rotation binds under, so that no rotation falls between the check and the effect.
//
// The engine routes its own notices. A client needs a Router only if it keeps rows in its own
// memory, and passes notices between goroutines.
package notice

import (
	"github.com/claimcache/claimcache/internal/base/lock"
)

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

// A Router applies the notices of the generation that a run is bound to. The zero
// value is bound to none.
type Router struct {
	apply      lock.Mutex
	physicalID string
	version    int64
}

// Bind moves the router to a generation that is known up to version. It runs bound
// under the apply mutex, so no notice takes effect in between.
func (r *Router) Bind(physicalID string, version int64, bound func()) {
	r.apply.Lock()
	defer r.apply.Unlock()
	r.physicalID, r.version = physicalID, version
	bound()
}

// Position returns the bound generation and the last version applied.
func (r *Router) Position() (physicalID string, version int64) {
	r.apply.Lock()
	defer r.apply.Unlock()
	return r.physicalID, r.version
}

// Route runs apply under the apply mutex, if n is news about the bound generation.
// If a notice before it was lost, apply gets it without its keys.
func (r *Router) Route(n Notice, apply func(Notice)) (applied bool) {
	r.apply.Lock()
	defer r.apply.Unlock()
	if n.PhysicalID != r.physicalID {
		return false
	}
	if n.Version <= r.version {
		return false
	}
	if n.Version > r.version+1 {
		n.Keys = nil
	}
	r.version = n.Version
	apply(n)
	return true
}
