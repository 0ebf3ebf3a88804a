package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/mutate"
)

// A RefusedError says that a mutation has been rolled back.
type RefusedError struct {
	ID       int64
	Reason   string
	Code     mutate.Code
	Doubtful bool
}

func (e *RefusedError) Error() string {
	if e.Doubtful {
		return fmt.Sprintf("mutation %d may or may not have been applied; discard it or send it again: %s", e.ID, e.Reason)
	}
	return fmt.Sprintf("mutation %d was refused: %s", e.ID, e.Reason)
}

// Unwrap returns the error that the refusal's code stands for, or nil.
func (e *RefusedError) Unwrap() error { return e.Code.Err() }

// ErrStranded says that mutations wait for a server that the run does not talk to.
var ErrStranded = errors.New("mutations that were made for another server, or under other credentials, are waiting; move or discard them")

// WaitConfirmed returns once the rows that the run reads reflect a mutation.
func (w *Writer) WaitConfirmed(ctx context.Context, id int64) error {
	var sendErr error
	explain := func(cause, ended error) error {
		switch {
		case ended != nil && sendErr != nil:
			cause = fmt.Errorf("%w (%w)", sendErr, ended)
		case ended != nil:
			cause = fmt.Errorf("%w (%w)", cause, ended)
		}
		return fmt.Errorf("mutation %d is not confirmed: %w", id, cause)
	}
	fresh := w.host.Barrier(ctx)
	return w.host.Until(ctx, explain, func(b *session.Binding) (bool, error) {
		var f fate
		err := b.Read(ctx, func(a admit.Admission) error {
			box, _, err := outbox.Of(a, b.Generation.PhysicalID, a.Now())
			if err == nil {
				sendErr = w.SendFailure(box)
				f, err = fateOf(a, b, box, id)
			}
			return err
		})
		switch {
		case err != nil || f.failure != nil:
			return false, cmp.Or(err, f.failure)
		case f.gone && !f.seen: // it was confirmed in a generation that the run has since left
			return fresh(b)
		}
		return f.seen, nil
	})
}

// A fate is how a mutation stands in one generation.
type fate struct {
	seen    bool  // the generation's rows reflect it
	gone    bool  // it has left the outbox
	failure error // why it will not be confirmed here
}

func fateOf(a admit.Admission, b *session.Binding, box outbox.Box, id int64) (f fate, err error) {
	m, its, err := outbox.Get(a, id, a.Now())
	f.gone = errors.Is(err, outbox.ErrNoMutation)
	if err != nil && !f.gone {
		return f, err
	}
	through, err := box.Seen(b.Generation.PhysicalID)
	if err != nil {
		return f, err
	}
	issued, err := box.Issued(id)
	f.seen = id <= through
	switch {
	case f.gone && issued && box.ID != 0:
	case f.gone, m.Void, m.State == outbox.Discarded, its.Collection != b.Generation.Collection, its.Scope != b.Generation.Scope:
		f.failure = outbox.ErrNoMutation
	case m.State == outbox.Refused, m.State == outbox.Doubtful:
		f.failure = &RefusedError{ID: id, Reason: m.Reason, Code: m.Code, Doubtful: m.State == outbox.Doubtful}
	case its.ID != box.ID:
		f.failure = fmt.Errorf("%w (mutation %d is one)", ErrStranded, id)
	}
	return f, err
}

// WaitAllConfirmed returns once each mutation made so far is confirmed or rolled back. They
// are confirmed in order, so it waits only for the newest that is not rolled back.
func (w *Writer) WaitAllConfirmed(ctx context.Context) error {
	for limit := int64(math.MaxInt64); ; {
		id, stranded, err := w.newest(ctx, limit)
		switch {
		case err != nil:
			return err
		case id == 0 && stranded > 0:
			return fmt.Errorf("%w (%d of them)", ErrStranded, stranded)
		case id == 0:
			return nil
		}
		err = w.WaitConfirmed(ctx, id)
		_, refused := errors.AsType[*RefusedError](err)
		switch {
		case err == nil:
			limit = 0
		case refused, errors.Is(err, outbox.ErrNoMutation):
			limit = id - 1
		default:
			return err
		}
	}
}

// newest returns the run's newest live mutation up to limit, and counts those of other servers.
// It needs no claim, so an empty outbox is seen to be so at once.
func (w *Writer) newest(ctx context.Context, limit int64) (id int64, stranded int, err error) {
	if err := w.host.Err(); err != nil {
		return 0, 0, err
	}
	s := w.session
	err = s.Store.DB.Read(ctx, func(tx *sqlite.Tx) (err error) {
		server := s.Server.Name
		if b := s.Binding(); b != nil && server == "" {
			server, err = store.ServerOf(tx, b.Generation)
		}
		if err != nil {
			return err
		}
		boxes, err := outbox.OfCollection(tx, s.Fingerprint.Collection, s.Fingerprint.Scope, wall.Now(s.Store.Clock))
		for _, box := range boxes {
			if err == nil && box.Server == server {
				id, err = box.LastLive(limit)
			}
		}
		if err == nil {
			stranded, err = outbox.Stranded(tx, s.Fingerprint.Collection, s.Fingerprint.Scope, server)
		}
		return err
	})
	return id, stranded, err
}

// SendFailure returns why an outbox is not being sent, or nil. The error of this run's own sender
// comes whole, and that of another as its text.
func (w *Writer) SendFailure(box outbox.Box) error {
	switch own := w.failure.Load(); {
	case box.Failure == "":
		return w.awaitsNewerSender(box)
	case own != nil && retry.Reason(*own) == box.Failure:
		return *own
	}
	return errors.New(box.Failure)
}

// awaitsNewerSender returns an error if the next mutation is too new for this run, and no other is sending.
func (w *Writer) awaitsNewerSender(box outbox.Box) error {
	version, err := box.NextVersion()
	if err != nil || version <= w.session.Fingerprint.SchemaVersion {
		return err
	}
	if rival, err := box.Rival(""); err != nil || rival.PhysicalID != "" {
		return err
	}
	return fmt.Errorf("the next mutation was made under schema version %d; run that version of the app, or discard it", version)
}
