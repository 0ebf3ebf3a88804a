package feed

import (
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/match"
)

// demandAwaited counts an accepted mutation as a demand for each invalidated subset that
// holds one of its rows, with its effect or without. With no stream to bring those rows,
// confirming it before such a subset is loaded would take the write out of sight.
func (at *look) demandAwaited(view generation.View) error {
	type version struct {
		table string
		row   *match.Row
	}
	var versions []version
	err := at.outbox.EachAccepted(func(table, key string) error {
		for _, v := range []generation.View{view, view.Confirmed()} {
			value, err := v.Get(table, key)
			if err != nil {
				return err
			}
			if value != nil {
				versions = append(versions, version{table, &match.Row{Key: key, Value: value}})
			}
		}
		return nil
	})
	for i, s := range at.subsets {
		// One that fails by its own fault must not hold up the outbox for ever.
		hopeless := s.Failed == s.Asked && s.Failure != at.Failure
		if s.Settled && s.Wanted() && !hopeless && slices.ContainsFunc(versions, func(v version) bool { return s.Holds(v.table, v.row) }) {
			at.usage[i].Demands++
		}
	}
	return err
}
