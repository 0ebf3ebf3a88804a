package feed

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 30 * time.Second

	// A source that answers this many waiting pulls at once, with nothing, is not waiting.
	maxIdleSteps = 20
	idleStep     = 100 * time.Millisecond

	maxReasonBytes = 2 << 10
)

var errDistrusted = fmt.Errorf("the generation is distrusted: %w", source.ErrIncompatible)

// A backoff doubles its pause with each failure. The zero value has no pause.
type backoff struct {
	failures     int
	since, until time.Time
}

func (b backoff) failed(now time.Time) backoff {
	ceiling := min(minBackoff<<min(b.failures, 16), maxBackoff)
	return backoff{b.failures + 1, now, now.Add(ceiling/2 + rand.N(ceiling/2))}
}

// due ends the pause early if the clock has stepped back.
func (b backoff) due(now time.Time) time.Time {
	if now.Before(b.since) {
		return time.Time{}
	}
	return b.until
}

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

func permanent(err error) bool {
	_, tooLarge := errors.AsType[*limit.Error](err)
	return tooLarge || errors.Is(err, source.ErrPermanent) || errors.Is(err, source.ErrIncompatible) ||
		errors.Is(err, source.ErrInvalidRow) || errors.Is(err, source.ErrDuplicateKey)
}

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
	l.backoff, l.caughtUp, l.startOver = backoff{}, true, false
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
		l.backoff = backoff{since: now, until: now.Add(time.Second)}
	}
	if s.w.whole {
		l.Env.Logger.Info("replaced every row", "rows", s.w.changed)
	}
	recovered := l.Progress.Failure.Swap(nil) != nil
	if recovered {
		l.Env.Logger.Info("the source is back")
	}
	if !l.Info.Refetch {
		l.pulled = true
		recovered = !l.Progress.Synced.Swap(true) || recovered
	}
	if recovered {
		l.Progress.Changed()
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
		return s.w.term.Write(ctx, generation.Writer.Distrust)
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
	if answer, ok := errors.AsType[*source.HTTPError](err); ok && answer.RetryAfter > 0 {
		l.notBefore = backoff{since: now, until: now.Add(answer.RetryAfter)}
	}
	load, inLoad := errors.AsType[loadError](err)
	if inLoad {
		err = load.error
	}
	if permanent(err) {
		err = source.Permanent(err)
	}
	general := l.pulls && (!inLoad || !blamesSubset(err))
	l.Env.Logger.Warn("the source failed", "error", err, "permanent", permanent(err))
	l.record(ctx, s, err, general, now)
	if general && permanent(err) {
		return resignation{err}
	}
	return nil
}

func (l *lane) record(ctx context.Context, s *step, err error, general bool, now time.Time) {
	failure := &Failure{Err: err, Since: now}
	if s.subset != nil {
		l.loadBackoff[s.subset.ID] = l.loadBackoff[s.subset.ID].failed(now)
		l.Progress.LoadFailure.Store(failure)
	}
	if general {
		l.backoff = l.backoff.failed(now)
		if before := l.Progress.Failure.Load(); before != nil {
			failure = &Failure{Err: err, Since: before.Since}
		}
		l.Progress.Failure.Store(failure)
		defer l.Progress.Changed()
	}
	unrecorded := s.w.term.Write(ctx, func(g generation.Writer) error {
		if s.subset != nil {
			if err := demand.Fail(g, *s.subset, Reason(err)); err != nil || !general {
				return err
			}
		}
		return g.Fail(Reason(err), permanent(err))
	})
	if unrecorded != nil && !errors.Is(unrecorded, generation.ErrFenced) {
		// The file still shows the load as untried, which would start it again at once.
		l.notBefore = backoff{since: now, until: later(l.notBefore.due(now), now.Add(minBackoff))}
	}
}

// Reason returns the text of err as it is stored for peers.
func Reason(err error) string {
	text := err.Error()
	if text == "" {
		return "the source failed"
	}
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "")
}
