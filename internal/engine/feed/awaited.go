package feed

import (
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// findAwaited counts an accepted mutation as a demand for each invalidated subset that
// holds one of its rows, with its effect or without. With no stream to bring those rows,
// confirming it before such a subset is loaded would take the write out of sight.
func (at *look) findAwaited(view store.View) error {
	at.awaited = map[demand.Key]bool{}
	return at.outbox.EachAccepted(func(table, key string) error {
		for _, v := range []store.View{view, view.Confirmed()} {
			value, err := v.Get(table, key)
			if err != nil {
				return err
			}
			if value != nil {
				at.awaitHolders(table, &match.Row{Key: key, Value: value})
			}
		}
		return nil
	})
}

func (at *look) awaitHolders(table string, row *match.Row) {
	for s := range at.catalog.Holding(table, row) {
		// One that fails by its own fault must not hold up the outbox for ever.
		if hopeless := s.Failed == s.Asked && s.Failure != at.Failure; s.Wanted() && !hopeless {
			at.awaited[s.Key] = true
		}
	}
}
