package trailbase

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

const (
	// subscribeTimeout bounds how long a listing waits for the subscription ahead of it.
	subscribeTimeout = 5 * time.Second
	// After maxFailures subscriptions in a row that end early, it is cheaper to poll.
	maxFailures = 3
)

var errSilent = errors.New("the server did not answer the subscription within " + subscribeTimeout.String() + "; polling until it does")

// A follower keeps a subscription open across pulls, or else knows that they must poll.
// Its methods are for one goroutine.
type follower struct {
	*api
	life   context.Context
	buffer *buffer

	current *subscription // nil if there is none
	live    bool          // current is known to be open
	missed  bool          // a subscription has opened or ended since the last listing began

	failures  int
	endedAt   wall.Time
	polling   error // why, or nil
	announced bool  // the log says that it polls
}

// A subscription is one request for events.
type subscription struct {
	began         time.Time
	cancel        context.CancelFunc
	opened, ended chan struct{}
	err           error // once it has ended
}

// subscribe returns once every later change will reach the buffer, or f is polling.
// While it polls, it tries again after each pause without waiting for the outcome.
func (f *follower) subscribe(ctx context.Context) error {
	for ctx.Err() == nil {
		if f.current == nil {
			if f.polling != nil && f.endedAt.Within(f.records.Every, f.now()) {
				return nil
			}
			f.start()
		}
		s := f.current
		if !f.live && f.polling == nil {
			select {
			case <-s.opened:
			case <-s.ended:
			case <-wall.Until(f.env.Clock, s.began.Add(subscribeTimeout)):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		switch {
		case closed(s.ended):
			if err := f.finish(); err != nil {
				return err
			}
		case closed(s.opened):
			f.missed = f.missed || !f.live
			f.live, f.polling = true, nil
			return nil
		case f.polling == nil:
			f.polling = errSilent
			return errSilent // so that the status says why
		default:
			return nil
		}
	}
	return ctx.Err()
}

func (f *follower) start() {
	ctx, cancel := context.WithCancel(f.life)
	s := &subscription{began: f.now(), cancel: cancel, opened: make(chan struct{}), ended: make(chan struct{})}
	f.current = s
	go func() {
		defer close(s.ended)
		s.err = f.listen(ctx, s)
	}()
}

// listen reads one subscription to its end. It sets no filter, because the server would not
// announce a record that leaves one.
func (f *follower) listen(ctx context.Context, s *subscription) error {
	stream, err := f.caller().Subscribe(ctx, f.endpoint.JoinPath("subscribe/*"))
	if err != nil {
		return err
	}
	defer stream.Close()
	close(s.opened)
	return readEvents(stream, f.records.Key, func(r record) {
		f.isTable.Store(true)
		f.buffer.add(r, f.now())
	})
}

// finish acts on the end of the current subscription. It returns an error for the engine to retry.
func (f *follower) finish() error {
	s, now := f.current, f.now()
	f.close()
	opened := closed(s.opened)
	f.missed, f.endedAt = f.missed || opened, wall.At(now)
	f.failures++
	if opened && now.Sub(s.began) >= f.records.Every {
		f.failures = 0
	}
	if errors.Is(s.err, errLoss) {
		f.buffer.doubt(now)
	}
	switch {
	case f.polling != nil, f.failures >= maxFailures, errors.Is(s.err, source.ErrPermanent):
		f.polling = s.err
	case !opened:
		return s.err
	default:
		f.env.Logger.Info("subscribing and listing again", "cause", s.err)
	}
	return nil
}

// offline notes that the server cannot be read either, so subscribing deserves a new chance.
func (f *follower) offline() { f.failures, f.polling = 0, nil }

// announce logs a change between polling and following.
func (f *follower) announce() {
	switch polls := f.polling != nil; {
	case polls && !f.announced:
		f.env.Logger.Warn("cannot subscribe; polling instead", "every", f.records.Every, "error", f.polling)
	case !polls && f.announced:
		f.env.Logger.Info("subscribed; no longer polling")
	}
	f.announced = f.polling != nil
}

// wait returns when there may be something to do, and at the latest at due.
func (f *follower) wait(ctx context.Context, due time.Time) {
	var opened, ended <-chan struct{}
	switch s := f.current; {
	case s == nil:
		due = earliest(due, f.endedAt.Add(f.records.Every))
	case f.live:
		ended = s.ended
	default:
		opened, ended = s.opened, s.ended
	}
	select {
	case <-opened:
	case <-ended:
	case <-f.buffer.woken:
	case <-wall.Until(f.env.Clock, due):
	case <-ctx.Done():
	}
}

func (f *follower) close() {
	if f.current != nil {
		f.current.cancel()
		<-f.current.ended
		f.current, f.live = nil, false
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
