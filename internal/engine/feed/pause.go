package feed

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A pauseTimer counts down a wait that the server has asked for. It runs on whatever the wall
// clock does, so that a clock which steps back does not make the wait longer.
type pauseTimer struct {
	until time.Time // the end of that wait, as the file has it
	over  <-chan time.Time
}

// sitOut returns when the stored pause is over, or the file has changed.
func (w *worker) sitOut(ctx context.Context, at look, changed <-chan struct{}) error {
	if !w.pause.until.Equal(at.NotBefore.Time) {
		w.pause = pauseTimer{at.NotBefore.Time, wall.Until(w.config.Env.Clock, at.NotBefore.Time)}
	}
	select {
	case <-w.pause.over:
		return w.movePause(ctx, at, time.Time{})
	case <-changed:
	case <-w.config.Jumped:
	case <-ctx.Done():
	}
	return nil
}

func (w *worker) movePause(ctx context.Context, at look, to time.Time) error {
	from := at.NotBefore.Time
	err := w.binding.Term(at.State).Write(ctx, func(g store.Writer) error { return g.MovePause(from, to) })
	switch {
	case to.IsZero():
		w.pause = pauseTimer{}
	case err == nil && w.pause.until.Equal(from):
		w.pause.until = to
	}
	return err
}
