// Package feed takes rows down: it is what a leader does. It asks a source for one step after
// another, and commits each.
//
// One row goes from the source's response to its commit through three files:
//
//  1. worker.go has the loop. It reads the file, asks the planner what to do, and starts a step.
//  2. step.go calls the source's Pull, and hands it a writer.
//  3. writer.go checks the row and keeps it in a batch, or out of sight in the file if the step is
//     large. When Pull has returned, one transaction makes the rows and the new token visible.
//
// The decisions do no I/O and read no clock. They are methods of the planner: plan.go says what
// to do next, outcome.go what to make of a step's end, queue.go when each subset is due, evict.go
// which subsets to give up, and round.go when a source with no stream has got fresh.
//
// Two things can stand between the source and the batch. If the source lists its whole data set,
// listing.go lets through only what differs. If it serves subsets, load.go calls its Load, and
// filter.go lets through only the rows that a subset holds.
//
// A worker's goroutine owns its planner, and a step's goroutine owns the step and its writer.
// They share one flag, which says that the source has begun to write. All that the package knows
// of mutations is in outbox.go.
package feed

import (
	"context"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/source"
)

// Config is a source with the settings of its run.
type Config struct {
	Source      source.Source
	Info        source.Info
	Env         source.Env
	MaxAge      time.Duration
	SubsetBytes int64
	CommitBytes int // 0 for the default
	// Match returns a function that gives the last mutation which a change is the proof of, or 0.
	// It returns nil if no mutation awaits its change.
	Match    func() func(source.Change) int64
	Progress *Progress
	// Jumped is sent to when the wall clock has jumped, as after a sleep.
	Jumped <-chan struct{}
}

// Run feeds the generation that b leads. It returns when ctx ends, the lead or the
// claim is lost, or the source fails in a way that retrying cannot mend.
func Run(ctx context.Context, b *session.Binding, config Config) error {
	began := wall.Now(config.Env.Clock)
	config.Env.Copy = b.Copy()
	w := newWorker(b, config, mainWorker, began)
	w.side = &sideLoads{life: ctx, newWorker: func() *worker { return newWorker(b, config, sideWorker, began) }}
	err := w.run(ctx)
	w.side.stop()
	if w.conn != nil {
		if err := w.conn.Close(); err != nil {
			config.Env.Logger.Warn("cannot close the source", "error", err)
		}
	}
	return err
}

// sideLoads runs the side worker, which serves subsets while a progressive source's first whole
// set is being staged. It outlives a step that fails. The main worker lends it to each step.
type sideLoads struct {
	life      context.Context
	newWorker func() *worker

	cancel  context.CancelFunc // nil unless the side worker is running
	running sync.WaitGroup
}

func (s *sideLoads) start(conn source.Conn) {
	if s.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(s.life)
	s.cancel = cancel
	w := s.newWorker()
	w.conn = conn
	s.running.Go(func() { _ = w.run(ctx) }) // whatever ends it ends the main worker too
}

func (s *sideLoads) stop() {
	if s.cancel != nil {
		s.cancel()
		s.running.Wait()
		s.cancel = nil
	}
}
