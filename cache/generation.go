package cache

import (
	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/resume"
)

// These are the values of the packages claim, generation, notice and resume, which document them.
type (
	// An Interval is the time for which a claim holds.
	Interval = claim.Interval
	// A Generation is one physical copy of a collection.
	Generation = generation.Generation
	// A Role is a generation's standing in its collection.
	Role = generation.Role
	// Evidence is what is known of a generation's key set.
	Evidence = generation.Evidence
	// A Commit is changes with the point that they bring the copy to.
	Commit = generation.Commit
	// A Notice says that a generation has reached a version.
	Notice = notice.Notice
	// A Snapshot is where a generation stands.
	Snapshot = resume.Snapshot
)

// The values of a [Role].
const (
	Head    = generation.Head
	Retired = generation.Retired
	Private = generation.Private
)

// The values of [Evidence].
const (
	Unknown      = generation.Unknown
	Complete     = generation.Complete
	Incompatible = generation.Incompatible
)
