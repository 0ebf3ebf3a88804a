package run

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
)

var errBehind = errors.New("the stored rows may be older than those that the run has shown, until the source answers")

// A catchUp is the wait of a run that has shown the rows of another generation, and has had to take
// the head without a [move]. The head may be older than those rows, so reads get none of it until it
// has got fresh. They wait for that, or fail if it is held up.
type catchUp struct {
	request request
	since   wall.Time
}

// recoverFrom replaces the dead claim b.
func (c *coordinator) recoverFrom(ctx context.Context, b *session.Binding) error {
	seen := c.run.board.read().seen
	offHead := b == c.private || seen.binding == b && seen.state.Role != generation.Head
	return c.leap(ctx, offHead, c.session.Recover)
}

// leap takes another claim at once, and begins a catch-up if the run may be ahead of that.
func (c *coordinator) leap(ctx context.Context, offHead bool, take func(context.Context) error) error {
	if offHead && c.run.shown.Load() == c.session.Binding() {
		c.ahead = true
	}
	c.beginCatchUp()
	if err := c.rebind(ctx, take); err != nil {
		return err
	}
	// The observer may not get to look before this claim expires too.
	b := c.session.Binding()
	state, err := b.State(ctx)
	if state.Role == generation.Private {
		c.private = b
		c.endCatchUp() // all its rows are yet to be fetched
	}
	return err
}

// toCatchUp returns what makes the head as new as any rows that the run has shown. Loads that were ahead of
// a lagging stream are matched only by loading everything anew: a stored row leaves only when the stream says so.
func (c *coordinator) toCatchUp() wish {
	if c.run.config.Feed.Info.Lags {
		return aResync
	}
	return aStep
}

func (c *coordinator) beginCatchUp() {
	if c.ahead {
		c.catchUp = &catchUp{request: request{wants: c.toCatchUp()}, since: wall.At(c.now())}
		c.run.board.post(func(f *facts) { f.catchingUp = true })
	}
}

func (c *coordinator) endCatchUp() {
	if c.catchUp != nil {
		c.catchUp = nil
		c.run.board.post(func(f *facts) { f.catchingUp, f.barred = false, nil })
		c.run.sleepers.wakeAll()
	}
}

func (c *coordinator) advanceCatchUp(ctx context.Context) error {
	if c.catchUp == nil {
		return nil
	}
	b := c.session.Binding()
	fresh, err := c.catchUp.request.answered(ctx, c.run, b)
	if err != nil {
		return err
	}
	state, err := b.State(ctx)
	if err != nil {
		return err
	}
	if fresh {
		if err := c.noteOverdue(ctx, b); err != nil {
			return err
		}
		c.ahead = state.Role != generation.Head
		c.endCatchUp()
		return nil
	}
	cause := heldUp(c.run.health().at(state), c.catchUp.since)
	if cause != nil {
		cause = fmt.Errorf("%w: %w", errBehind, cause)
	}
	c.bar(cause)
	return nil
}

// noteOverdue comes before the run reads a head that has just got fresh, if it may have been ahead of that head.
// A source with no stream gets fresh by invalidating every subset and loading those that are demanded. The
// rest may still be older than rows that the run has shown, so it must not fall back on them when their load fails.
func (c *coordinator) noteOverdue(ctx context.Context, head *session.Binding) error {
	if !c.run.config.Feed.Info.Refetch {
		return nil
	}
	there, err := readStanding(ctx, head)
	if err != nil {
		return err
	}
	overdue := c.run.board.read().overdue.With(there.catalog)
	c.run.board.post(func(f *facts) { f.overdue = overdue })
	return nil
}
