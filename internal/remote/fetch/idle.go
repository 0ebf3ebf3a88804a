package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/source"
)

// IdleTimeout is how long a server may stay silent. It is over twice Electric's
// long poll.
const IdleTimeout = 45 * time.Second

// ErrIdle says that a server was silent for [IdleTimeout].
var ErrIdle = errors.New("the server sent nothing for " + IdleTimeout.String())

// A watchdog cancels a request that has waited too long for its server. Time that
// the caller spends between reads does not count.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	clock  source.Clock
	since  atomic.Pointer[time.Time] // nil while nobody waits
	done   chan struct{}
}

// watch returns a watchdog that is waiting. Its timer exists before the request
// does, so a mock clock may be advanced as soon as the server has seen that.
func watch(ctx context.Context, clock source.Clock) *watchdog {
	d := &watchdog{clock: clock, done: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	d.wait()
	go d.run(clock.After(IdleTimeout))
	return d
}

func (d *watchdog) wait() { d.since.Store(new(d.clock.Now())) }
func (d *watchdog) rest() { d.since.Store(nil) }

func (d *watchdog) stop() {
	d.cancel(nil)
	<-d.done
}

func (d *watchdog) run(timer <-chan time.Time) {
	defer close(d.done)
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-timer:
		}
		left := d.left()
		if left > 0 {
			timer = d.clock.After(left)
			left = d.left() // the clock may have jumped before the timer existed
		}
		if left <= 0 {
			d.cancel(ErrIdle)
			return
		}
	}
}

func (d *watchdog) left() time.Duration {
	since := d.since.Load()
	if since == nil {
		return IdleTimeout
	}
	return IdleTimeout - d.clock.Now().Sub(*since)
}

// explain tells the watchdog's cancellation from the caller's, for which net/http gives the
// context's cause in place of its error.
func (d *watchdog) explain(err error) error {
	switch cause := context.Cause(d.ctx); {
	case errors.Is(cause, ErrIdle):
		return ErrIdle
	case cause != nil && errors.Is(err, cause):
		return d.ctx.Err()
	}
	return err
}

// A body is a response's body under a watchdog.
type body struct {
	io.ReadCloser
	dog    *watchdog
	client *Client
}

func (b *body) Read(p []byte) (int, error) {
	b.dog.wait()
	n, err := b.ReadCloser.Read(p)
	b.dog.rest()
	if err == nil || err == io.EOF { //nolint:errorlint // a reader must return the bare EOF
		return n, err
	}
	if err = b.dog.explain(err); errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: the response was cut off: %w", source.ErrMalformed, err)
	}
	return n, b.client.Redact(err)
}

func (b *body) Close() error {
	defer b.dog.stop()
	return b.ReadCloser.Close()
}
