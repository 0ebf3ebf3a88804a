package run

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
)

// News wakes one goroutine when a run's status or its outbox may have changed. It has no queue:
// whatever happens between two waits ends the second one at once.
type News struct {
	run    *Run
	reader *Reader
}

// News starts to listen. The caller looks first, then waits, and closes it at the end.
func (r *Run) News() News {
	rd := r.newReader()
	rd.await(need{r, anyNews})
	rd.register()
	return News{r, rd}
}

// Wait returns at the next news, or at until if that is not zero. It fails once ctx or the run
// has ended.
func (n News) Wait(ctx context.Context, until time.Time) error {
	var due <-chan time.Time
	if !until.IsZero() {
		due = wall.Until(n.run.clock, until)
	}
	select {
	case <-n.reader.wake:
	case <-due:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return n.run.Err()
}

// Close stops listening.
func (n News) Close() { n.reader.Close() }
