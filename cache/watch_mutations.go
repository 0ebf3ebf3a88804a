package cache

import (
	"context"
	"iter"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// WatchMutations yields the outbox of the run's collection and scope, as [DB.Mutations] lists it, and
// then each different list, whichever process has changed it. It lists the outbox only when the loop
// asks for its next item and the outbox has changed, so a slow loop gets the newest list. Do not write to
// a mutation's Args or Rows.
//
// An error is the last item, as is the end of ctx or of the run.
func (r *Run) WatchMutations(ctx context.Context) iter.Seq2[[]Mutation, error] {
	return func(yield func([]Mutation, error) bool) {
		w := outboxWatch{session: r.run.Session()}
		watchRun(ctx, r, yield, func() (found look[[]Mutation], err error) {
			err = r.db.store.DB.Read(ctx, func(tx *sqlite.Tx) error {
				found, err = w.look(tx)
				return err
			})
			return found, err
		})
	}
}

type outboxWatch struct {
	session *session.Session
	stamps  []outbox.Stamp // of the outboxes, when they were last listed
	shown   []Mutation     // nil before the first list
}

func (w *outboxWatch) look(tx *sqlite.Tx) (same look[[]Mutation], err error) {
	boxes, err := outbox.OfCollection(tx, w.session.Fingerprint.Collection, w.session.Fingerprint.Scope, wall.Now(w.session.Store.Clock))
	if err != nil {
		return same, err
	}
	var stamps []outbox.Stamp
	for _, box := range boxes {
		stamp, err := box.Stamp()
		if err != nil {
			return same, err
		}
		stamps = append(stamps, stamp)
	}
	if w.shown != nil && slices.Equal(stamps, w.stamps) {
		return same, nil
	}
	all := []Mutation{}
	for _, box := range boxes {
		if all, err = appendMutations(all, box); err != nil {
			return same, err
		}
	}
	differs := !reflect.DeepEqual(all, w.shown)
	w.stamps, w.shown = stamps, slices.Clone(all) // the loop may sort its own list
	return look[[]Mutation]{value: all, differs: differs}, nil
}
