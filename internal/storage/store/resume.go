package store

import (
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// Resume reads where a generation stands. Without rows it runs no row query.
func Resume(a admit.Admission, withRows bool) (resume.Snapshot, error) {
	state, err := ReadState(a)
	if err != nil {
		return resume.Snapshot{}, err
	}
	tokens, err := ReadTokens(a)
	if err != nil {
		return resume.Snapshot{}, err
	}
	s := resume.Snapshot{
		PhysicalID: a.PhysicalID(), Version: state.Version, Evidence: state.Evidence,
		Token: tokens.Token, Metadata: tokens.Metadata, ConfirmedAt: state.ConfirmedAt.Time, Resync: state.Resync != 0,
	}
	if withRows {
		s.Rows, err = readRows(a)
	}
	return s, err
}

func readRows(a admit.Admission) ([]source.Row, error) {
	view, err := ReadView(a)
	if err != nil {
		return nil, err
	}
	rows := []source.Row{}
	err = view.Rows.Each(func(s Stored) error {
		s.Value = rowjson.Restore(s.Value)
		rows = append(rows, s.Row)
		return nil
	})
	return rows, err
}
