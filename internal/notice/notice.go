// Package notice tells runs that a generation has changed.
//
// The truth is the change log in the file. A [Bell] only hints that it is worth
// reading, and a [Router] decides which of the notices read there take effect.
package notice

import "sync"

// A Kind says how a generation changed.
type Kind string

const (
	// Commit changed some rows.
	Commit Kind = "commit"
	// Reset replaced them all.
	Reset Kind = "reset"
)

// A Notice says that a generation has reached a version.
type Notice struct {
	PhysicalID string
	Version    int64
	Kind       Kind
	// Keys lists the changed rows by table. It is nil if any row may have changed:
	// after a reset or a very large commit, and for a reader that has fallen behind
	// the change log.
	Keys map[string][]string
}

// A Router applies the notices of the generation that a run is bound to. The zero
// value is bound to none.
type Router struct {
	apply      sync.Mutex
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
