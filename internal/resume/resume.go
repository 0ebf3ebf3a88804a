// Package resume is where a run picks up: what a generation has stored, and what
// to do about it.
package resume

import (
	"time"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/source"
)

// A Snapshot is a generation as one transaction saw it.
type Snapshot struct {
	PhysicalID  string
	Version     int64
	Evidence    generation.Evidence
	Token       []byte
	Metadata    []byte
	ConfirmedAt time.Time    // zero if the source has never confirmed it
	Rows        []source.Row // by table and key; nil unless they were asked for
}

// Read takes the snapshot. Without rows it runs no row query.
func Read(a claim.Admission, withRows bool) (Snapshot, error) {
	state, err := generation.ReadState(a)
	if err != nil {
		return Snapshot{}, err
	}
	tokens, err := generation.ReadTokens(a)
	if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{
		PhysicalID: a.PhysicalID(), Version: state.Version, Evidence: state.Evidence,
		Token: tokens.Token, Metadata: tokens.Metadata, ConfirmedAt: state.ConfirmedAt.Time,
	}
	if withRows {
		s.Rows, err = readRows(a)
	}
	return s, err
}

func readRows(a claim.Admission) ([]source.Row, error) {
	view, err := generation.ReadView(a)
	if err != nil {
		return nil, err
	}
	rows := []source.Row{}
	err = view.Each(func(s generation.Stored) error {
		s.Value = rowjson.Restore(s.Value)
		rows = append(rows, s.Row)
		return nil
	})
	return rows, err
}

// A Decision is how a run goes on from a snapshot.
type Decision string

const (
	// Resume fetches the changes after the stored token.
	Resume Decision = "resume"
	// Reload fetches everything again, as a reset of this generation.
	Reload Decision = "reload"
	// Rotate leaves this generation for a new one.
	Rotate Decision = "rotate"
)

// Decide says how a source in this mode goes on. A token alone is not enough for one
// that copies the whole set: the changes after it would never bring a missing row.
func (s Snapshot) Decide(mode source.Mode) Decision {
	switch {
	case s.Evidence == generation.Incompatible:
		return Rotate
	case s.Evidence == generation.Complete, mode == source.OnDemand:
		return Resume
	default:
		return Reload
	}
}
