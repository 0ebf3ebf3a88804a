package feed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

const (
	// A source that answers this many waiting pulls at once, with nothing, is not waiting.
	maxIdleSteps = 20
	idleStep     = 100 * time.Millisecond
)

var errDistrusted = fmt.Errorf("the generation is distrusted: %w", source.ErrIncompatible)

// ends reports whether err leaves the feeder nothing to do.
func ends(err error) bool {
	for _, end := range []error{errDeposed, errDistrusted, claim.ErrExpired, generation.ErrRevoked, sqlite.ErrClosed} {
		if errors.Is(err, end) {
			return true
		}
	}
	_, resigned := errors.AsType[resignation](err)
	return resigned
}

// A resignation is a failure after which a peer may do better.
type resignation struct{ error }

func (r resignation) Unwrap() error { return r.error }

func (l *lane) succeeded(s *step) {
	now := wall.Now(l.Env.Clock)
	if l.bytes >= 0 {
		l.bytes += s.w.bytes
	}
	if s.subset != nil {
		delete(l.loadBackoff, s.subset.ID)
	}
	if !l.pulls {
		return
	}
	l.backoff, l.caughtUp, l.startOver = retry.Backoff{}, true, false
	if l.behind = s.early; s.early {
		return
	}
	if l.fetched = max(l.fetched, s.proof.Fetched); l.releasing {
		l.releasing, l.bytes = false, -1
	}
	if l.idleSteps++; !s.wait || s.w.busy.Load() && !s.w.whole || now.Sub(s.look.now) >= idleStep {
		l.idleSteps = 0
	}
	if l.idleSteps > maxIdleSteps {
		l.backoff = retry.Backoff{}.AtLeast(now, time.Second)
	}
	if s.w.whole {
		l.Env.Logger.Info("replaced every row", "rows", s.w.changed)
	}
	l.pulled = l.pulled || !l.Info.Refetch
	if l.Progress.sourceWorked(!l.Info.Refetch) {
		l.Env.Logger.Info("the source is back")
	}
}

// failed records a step's failure. It returns an error if the feeder cannot go on.
func (l *lane) failed(ctx context.Context, s *step, err error) error {
	l.caughtUp = false
	switch {
	case ctx.Err() != nil, errors.Is(err, generation.ErrFenced):
		return err
	case errors.Is(err, source.ErrIncompatible) && (s.look.Token != nil || s.look.Checkpoint != nil):
		l.Env.Logger.Warn("the stored copy is incompatible; rotating", "error", err)
		return s.w.term.Write(ctx, store.Writer.Distrust)
	case errors.Is(err, source.ErrAbsentRow):
		l.Env.Logger.Warn("a patch met no row; starting over", "error", err)
		if l.startOver = true; !s.w.whole {
			return nil
		}
	case errors.Is(err, source.ErrForgotten) && l.Info.PushBatch > 0:
		if err := forget(ctx, l.binding, s.look.outbox.Client, err); err != nil {
			return err
		}
		// The new ticket would cut the backoff short, and a server may forget every client.
		l.notBefore = l.backoff
		l.startOver = true
	case ends(err) && l.binding.Claim.Err() != nil:
		return err
	}

	now := wall.Now(l.Env.Clock)
	if pause := retry.After(err); pause > 0 {
		l.notBefore = retry.Backoff{}.AtLeast(now, pause)
	}
	load, inLoad := errors.AsType[loadError](err)
	if inLoad {
		err = load.error
	}
	if retry.Permanent(err) {
		err = source.Permanent(err)
	}
	general := l.pulls && (!inLoad || !retry.BlamesRequest(err))
	l.Env.Logger.Warn("the source failed", "error", err, "permanent", retry.Permanent(err))
	l.record(ctx, s, err, general, now)
	if general && retry.Permanent(err) {
		return resignation{err}
	}
	return nil
}

func (l *lane) record(ctx context.Context, s *step, err error, general bool, now time.Time) {
	if s.subset != nil {
		l.loadBackoff[s.subset.ID] = l.loadBackoff[s.subset.ID].Failed(now)
		l.Progress.loadFailed(err, now)
	}
	if general {
		l.backoff = l.backoff.Failed(now)
		l.Progress.sourceFailed(err, now)
		defer l.Progress.changed()
	}
	unrecorded := s.w.term.Write(ctx, func(g store.Writer) error {
		if s.subset != nil {
			if err := demand.Fail(g, *s.subset, retry.Reason(err)); err != nil || !general {
				return err
			}
		}
		return g.Fail(retry.Reason(err), retry.Permanent(err))
	})
	if unrecorded != nil && !errors.Is(unrecorded, generation.ErrFenced) {
		// The file still shows the load as untried, which would start it again at once.
		l.notBefore = l.notBefore.AtLeast(now, retry.Shortest)
	}
}
