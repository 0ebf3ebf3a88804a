// Package run is the managed run. It wires a session to the packages feed, write and live, keeps
// its claim and its lead alive, and makes calls wait until they can be answered.
//
// It has two goroutines of its own. The coordinator does all the housekeeping writes. The observer
// only reads, so a busy write lock never delays a notice. Each keeps its state to itself, and
// posts what others need on the run's board. What the coordinator does next is decided by the pure
// functions in decide.go, and what a wait makes of a failure by those in health.go.
package run

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/live"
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
	// These do not change after Start.
	config  Config
	session *session.Session
	clock   wall.Clock
	opened  time.Time
	writer  *write.Writer

	// Each of these guards its own state.
	progress *feed.Progress
	board    board
	demands  demands
	sleepers sleepers
	queries  live.Registry
	rows     rowCounter
	shown    atomic.Pointer[session.Binding] // the last under which a read has given rows to the app

	kicks   signal // makes the coordinator take a turn
	retries signal // tells it that the app wants a run that has resigned to lead again

	life    context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup
	closing lock.Once
}

// Start claims the head and, if no other run leads it, takes the lead. ctx bounds only
// that: the run goes on until it is closed.
func Start(ctx context.Context, s *session.Session, config Config) (*Run, error) {
	r := &Run{config: config, session: s, clock: s.Store.Clock, kicks: newSignal(), retries: newSignal()}
	r.opened = wall.Now(r.clock)
	r.progress = feed.NewProgress(r.sleepers.wakeWaiting)
	r.config.Feed.Progress = r.progress
	r.writer = write.New(s, config.Write, r)
	r.config.Feed.Match = r.writer.Match

	open := s.Open
	if !r.hasSource() {
		open = s.Follow
	}
	if err := open(ctx); err != nil && !errors.Is(err, session.ErrNoHead) && !session.IsUserError(err) {
		return nil, err
	}
	r.life, r.end = context.WithCancelCause(context.WithoutCancel(ctx))
	c := newCoordinator(r)
	if r.hasSource() {
		_ = c.elect(ctx, s.Binding()) // if this fails, the coordinator tries again and reports it
	}
	r.working.Go(c.loop)
	r.working.Go(observer{r}.loop)
	r.writer.Start(r.life, &r.working)
	return r, nil
}

func (r *Run) hasSource() bool { return r.config.Feed.Source != nil }

// withholds reports whether the app may have no rows under b, whatever is stored. With a cause its reads
// fail, and otherwise they wait.
func (r *Run) withholds(b *session.Binding) (withheld bool, cause error) {
	posted := r.board.read()
	return b == nil || posted.catchingUp || posted.barred != nil || !r.hasSource() && r.session.Outdated(b), posted.barred
}

// Session returns what the run reads under.
func (r *Run) Session() *session.Session { return r.session }

// Writer returns the run's way up.
func (r *Run) Writer() *write.Writer { return r.writer }

// Err returns why the run has ended, or nil.
func (r *Run) Err() error { return context.Cause(r.life) }

func (r *Run) stop(cause error) {
	r.session.Retire()
	r.end(cause)
	r.sleepers.wakeAll()
}

// noticed acts on an error that any of the run's goroutines has met. A revocation ends the run,
// and anything else is for the coordinator to mend.
func (r *Run) noticed(err error) {
	if errors.Is(err, generation.ErrRevoked) {
		r.stop(err)
	} else {
		r.kicks.raise()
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
