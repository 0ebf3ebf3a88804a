package claim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
)

// A Clock tells wall time. It has the methods of source.Clock.
type Clock interface {
	Now() time.Time
	After(d time.Duration) <-chan time.Time
}

// A Holder is a claim as [Keep] needs it. A *cache.Claim is one. Its methods must be safe for
// concurrent use.
type Holder interface {
	// Standing returns how the claim stands now.
	Standing() Standing
	// Renew extends the claim. It fails if the claim has ended.
	Renew(ctx context.Context) error
	// Heartbeat starts the lease again if the claim leads. Otherwise it does nothing.
	Heartbeat(ctx context.Context) error
}

// A Standing is what [Keep] decides by.
type Standing struct {
	Clock    Clock
	Schedule Schedule
	Interval Interval
	// Ended says that the claim has been found expired, released or revoked.
	Ended bool
}

// Keep runs work, and keeps a claim alive until that returns. Whenever the claim leads, it keeps
// the lead alive too, so work may spend any time in a fetch.
//
// A claim can still end, as when the machine sleeps past its expiry. Keep then cancels work's
// context, waits for work, and returns why, which matches [ErrExpired] in that case. If the claim has
// ended before the call, work does not run. Any other failure to write, such as a busy file, is
// tried again. Keep does not release the claim, and leaves no goroutine behind.
func Keep(ctx context.Context, h Holder, work func(context.Context) error) error {
	k := keeper{holder: h}
	next, err := k.tend(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var ended error
	var keeping sync.WaitGroup
	keeping.Go(func() {
		ended = k.loop(ctx, next)
		cancel(ended)
	})
	stop := func() {
		cancel(nil)
		keeping.Wait()
	}
	defer stop() // work may panic
	err = work(ctx)
	stop()
	switch {
	case err == nil, ended == nil, errors.Is(err, ended):
		return err
	case errors.Is(err, context.Canceled):
		return ended
	default:
		return errors.Join(ended, err)
	}
}

type keeper struct {
	holder    Holder
	heartbeat time.Time // the last that succeeded
}

// loop returns why the claim has ended, or nil once ctx has.
func (k *keeper) loop(ctx context.Context, next <-chan time.Time) (err error) {
	for err == nil {
		select {
		case <-next:
			next, err = k.tend(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// tend does what is due, and returns when to come back. It fails only if the claim has ended.
func (k *keeper) tend(ctx context.Context) (next <-chan time.Time, err error) {
	s := k.holder.Standing()
	now := wall.Now(s.Clock)
	// The renewal of a claim that has ended fails with the reason.
	if s.Ended || s.Schedule.RenewDue(s.Interval, now) {
		err = k.holder.Renew(ctx)
	}
	if err == nil && s.Schedule.HeartbeatDue(k.heartbeat, now) {
		if err = k.holder.Heartbeat(ctx); err == nil {
			k.heartbeat = now
		}
	}
	if err != nil && ctx.Err() == nil && k.holder.Standing().Ended {
		return nil, err
	}
	return wall.Until(s.Clock, now.Add(s.Schedule.Every())), nil
}
