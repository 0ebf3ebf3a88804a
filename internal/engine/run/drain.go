package run

import (
	"context"
	"errors"
	"math"

	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
)

// WaitAllConfirmed returns once each mutation made so far is confirmed or rolled back. They
// are confirmed in order, so it waits only for the newest that is not rolled back.
func (r *Run) WaitAllConfirmed(ctx context.Context) error {
	for limit := int64(math.MaxInt64); ; {
		var id int64
		err := r.until(ctx, r.unconfirmed, func(b *session.Binding) (bool, error) {
			return true, b.ReadOutbox(ctx, func(_ claim.Admission, box outbox.Box) (err error) {
				id, err = box.LastLive(limit)
				return err
			})
		})
		if err != nil || id == 0 {
			return err
		}
		err = r.WaitConfirmed(ctx, id)
		if _, refused := errors.AsType[*RefusedError](err); !refused && !errors.Is(err, outbox.ErrNoMutation) {
			return err
		}
		limit = id - 1
	}
}
