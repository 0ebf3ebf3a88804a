// Package run is the managed run. It keeps a claim alive, leads or follows, recovers
// from expiry, and makes reads wait until they can be answered.
//
// A run has a coordinator, which does all its housekeeping writes, and an observer,
// which only reads, so a busy write lock never delays a notice. A leader also has a feeder.
package run

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

var errClosed = fmt.Errorf("the run is %w", sqlite.ErrClosed)

// Config is a run's settings.
type Config struct {
	// Feed has no Source in a run that only reads.
	Feed    feed.Config
	Partial bool
	Write   write.Config
	// Related finds the run that a join or an include reads another collection from.
	Related func(collection string) (*Run, error)
}

// A Run is one use of a collection.
type Run struct {
	config   Config
	session  *session.Session
	clock    wall.Clock
	opened   time.Time
	progress *feed.Progress
	demands  demands
	readers  readers
	writer   *write.Writer

	behind   atomic.Bool // see catchUp
	leading  atomic.Bool
	retry    atomic.Bool // the app wants a run that has resigned to lead again
	observed atomic.Pointer[observation]
	trouble  atomic.Pointer[feed.Failure] // why the coordinator cannot use the file
	counted  atomic.Pointer[count]

	recoveries atomic.Int64

	kicks   chan struct{}
	life    context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup
	closing sync.Once
}

// Start claims the head and, if no other run leads it, takes the lead. ctx bounds only
// that: the run goes on until it is closed.
func Start(ctx context.Context, s *session.Session, config Config) (*Run, error) {
	r := &Run{config: config, session: s, clock: s.Store.Clock, kicks: make(chan struct{}, 1)}
	r.opened = wall.Now(r.clock)
	r.progress = feed.NewProgress(r.readers.wakeWaiting)
	r.config.Feed.Progress = r.progress
	r.writer = write.New(s, config.Write, r)
	r.config.Feed.Match = r.writer.Match

	open := s.Open
	if !r.hasSource() {
		open = s.Follow
	}
	if err := open(ctx); err != nil && !errors.Is(err, session.ErrNoHead) {
		return nil, err
	}
	r.life, r.end = context.WithCancelCause(context.WithoutCancel(ctx))
	c := newCoordinator(r)
	if r.hasSource() {
		_ = c.elect(ctx, s.Binding()) // the coordinator tries again, and reports it
	}
	r.working.Go(c.run)
	r.working.Go(r.observe)
	r.writer.Start(r.life, &r.working)
	return r, nil
}

func (r *Run) hasSource() bool { return r.config.Feed.Source != nil }

// Session returns what the run reads under.
func (r *Run) Session() *session.Session { return r.session }

// Writer returns the run's way up.
func (r *Run) Writer() *write.Writer { return r.writer }

// Err returns why the run has ended, or nil.
func (r *Run) Err() error { return context.Cause(r.life) }

// kick makes the coordinator take a turn.
func (r *Run) kick() {
	select {
	case r.kicks <- struct{}{}:
	default:
	}
}

func (r *Run) stop(cause error) {
	r.end(cause)
	r.readers.wakeAll()
}

// noticed acts on an error that any of the run's goroutines has met.
func (r *Run) noticed(err error) {
	if errors.Is(err, generation.ErrRevoked) {
		r.stop(err)
	} else {
		r.kick()
	}
}

// Close ends the source's work and releases the claim.
func (r *Run) Close() error {
	err := errClosed
	r.closing.Do(func() {
		r.stop(errClosed)
		r.working.Wait()
		err = r.session.Release(context.WithoutCancel(r.life))
	})
	return err
}
