package write

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
)

// WaitAllConfirmed returns once each mutation made so far is confirmed or rolled back. They
// are confirmed in order, so it waits only for the newest that is not rolled back.
func (r *Writer) WaitAllConfirmed(ctx context.Context) error {
	for limit := int64(math.MaxInt64); ; {
		var id int64
		err := r.host.Until(ctx, r.unconfirmed, func(b *session.Binding) (bool, error) {
			return true, b.ReadOutbox(ctx, func(_ admit.Admission, box outbox.Box) (err error) {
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

// A RefusedError says that a mutation has been rolled back.
type RefusedError struct {
	ID       int64
	Reason   string
	Doubtful bool
}

func (e *RefusedError) Error() string {
	if e.Doubtful {
		return fmt.Sprintf("mutation %d may or may not have been applied; discard it or send it again: %s", e.ID, e.Reason)
	}
	return fmt.Sprintf("mutation %d was refused: %s", e.ID, e.Reason)
}

// WaitConfirmed returns once the rows that the run reads reflect a mutation.
func (r *Writer) WaitConfirmed(ctx context.Context, id int64) error {
	var sendErr error
	explain := func(cause, ended error) error {
		if sendErr != nil && ended != nil {
			cause = sendErr
		}
		return unmet(fmt.Sprintf("mutation %d is not confirmed", id), cause, ended)
	}
	fresh := r.host.Barrier(ctx)
	return r.host.Until(ctx, explain, func(b *session.Binding) (bool, error) {
		var seen, gone bool
		fate := outbox.ErrNoMutation
		err := b.ReadOutbox(ctx, func(a admit.Admission, box outbox.Box) (err error) {
			sendErr = r.SendFailure(box)
			seen, gone, fate, err = fateOf(a, box, id)
			return err
		})
		switch {
		case err != nil:
			return false, err
		case fate != nil:
			return false, fate
		case gone && !seen: // it was confirmed in a generation that the run has since left
			return fresh(b)
		}
		return seen, nil
	})
}

func fateOf(a admit.Admission, box outbox.Box, id int64) (seen, gone bool, fate, err error) {
	m, _, err := outbox.Get(a, id, a.Now())
	if gone = errors.Is(err, outbox.ErrNoMutation); err != nil && !gone {
		return false, false, nil, err
	}
	through, err := box.Seen(a.PhysicalID())
	if err != nil {
		return false, false, nil, err
	}
	issued, err := box.Issued(id)
	switch {
	case gone && !issued, !gone && (m.Outbox != box.ID || m.Void || m.State == outbox.Discarded):
		fate = outbox.ErrNoMutation
	case m.State == outbox.Refused, m.State == outbox.Doubtful:
		fate = &RefusedError{ID: id, Reason: m.Reason, Doubtful: m.State == outbox.Doubtful}
	}
	return id <= through, gone, fate, err
}

func (r *Writer) SendFailure(box outbox.Box) error {
	switch own := r.failure.Load(); {
	case box.Failure == "":
		return nil
	case own != nil && retry.Reason(*own) == box.Failure:
		return *own
	}
	return errors.New(box.Failure)
}

func unmet(what string, cause, ended error) error {
	if ended != nil {
		cause = fmt.Errorf("%w (%w)", cause, ended)
	}
	return fmt.Errorf("%s: %w", what, cause)
}

func (r *Writer) unconfirmed(cause, ended error) error {
	return unmet(fmt.Sprintf("collection %q is not confirmed up to date", r.session.Collection), cause, ended)
}
