package poll_test

import (
	"context"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// A stepper lets a run make one pull at a time. The adapter has a clock of its own, which moves
// only when the test moves it.
type stepper struct {
	source.Source
	rig     *rig
	run     *cache.Run
	options []cache.Option
	clock   *clock.Mock
	// turns has a channel from each pull that waits to begin, which carries leave and then the outcome.
	turns   chan chan error
	waiting chan error
	token   []byte // that the latest pull returned
}

func (r *rig) stepper(src source.Source, options ...cache.Option) *stepper {
	s := &stepper{Source: src, rig: r, options: append(options, cache.Lifetime(300*24*time.Hour)), clock: clock.NewMock(), turns: make(chan chan error)}
	s.clock.Set(r.clock.Now())
	s.open()
	return s
}

func (s *stepper) open() {
	s.run = s.rig.start(s, s.options...)
	s.await()
}

// reopen is a restart of the program.
func (s *stepper) reopen() {
	s.rig.must(s.run.Close())
	s.open()
}

// await moves the engine's clock until the next pull is due, by when the one before has been committed.
func (s *stepper) await() {
	for {
		select {
		case s.waiting = <-s.turns:
			return
		default:
			s.rig.clock.Add(10 * time.Second)
		}
	}
}

func (s *stepper) pull() error {
	s.waiting <- nil
	err := <-s.waiting
	s.await()
	return err
}

// pass pulls until a pull succeeds, and returns how many failed.
func (s *stepper) pass() (failures int) {
	s.rig.Helper()
	for err := s.pull(); err != nil; err = s.pull() {
		if failures++; failures == 200 {
			s.rig.Fatalf("the pass does not end: %v", err)
		}
	}
	return failures
}

func (s *stepper) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	env.Clock = s.clock
	conn, err := s.Source.Open(ctx, env)
	return steppedConn{conn, s}, err
}

type steppedConn struct {
	source.Conn
	stepper *stepper
}

func (c steppedConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	turn := make(chan error)
	select {
	case c.stepper.turns <- turn:
	case <-ctx.Done():
		return source.Result{}, ctx.Err()
	}
	select {
	case <-turn:
	case <-ctx.Done():
		return source.Result{}, ctx.Err()
	}
	result, err := c.Conn.Pull(ctx, req, w)
	c.stepper.token = result.Token
	turn <- err
	return result, err
}
