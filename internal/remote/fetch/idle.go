package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/claimcache/claimcache/source"
)

// IdleTimeout is how long a server may stay silent. It is over twice Electric's
// long poll.
const IdleTimeout = 45 * time.Second

// The system takes the bytes of an upload long before the server does, and does not say when
// they arrive. So the wait grows by the time that a slow link needs to empty the buffers at
// both ends, which on Linux hold up to 10 MiB.
const (
	bufferedBytes = 10 << 20
	slowLink      = 16 << 10 // bytes a second
)

// ErrIdle says that a server was silent for [IdleTimeout]. It wraps [os.ErrDeadlineExceeded].
var ErrIdle = fmt.Errorf("the server sent nothing for %v: %w", IdleTimeout, os.ErrDeadlineExceeded)

// A watchdog cancels a request that has waited too long for its server. Time that
// the caller spends between reads does not count.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	clock  source.Clock
	done   chan struct{}

	mu       sync.Mutex
	deadline time.Time // zero while nobody waits
	replied  bool      // the response's headers have come, so the upload no longer counts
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

func (d *watchdog) wait() { d.set(d.clock.Now().Add(IdleTimeout)) }
func (d *watchdog) rest() { d.set(time.Time{}) }

func (d *watchdog) set(deadline time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deadline = deadline
}

// uploaded notes progress: the system has taken total bytes of the request's body.
func (d *watchdog) uploaded(total int64) {
	draining := time.Duration(min(total, bufferedBytes)/slowLink) * time.Second
	deadline := d.clock.Now().Add(IdleTimeout + draining)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.replied {
		d.deadline = deadline
	}
}

func (d *watchdog) answered() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deadline, d.replied = time.Time{}, true
}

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
			timer = d.clock.After(min(left, IdleTimeout)) // an answer brings the deadline closer
			left = d.left()                               // the clock may have jumped before the timer existed
		}
		if left <= 0 {
			d.cancel(ErrIdle)
			return
		}
	}
}

func (d *watchdog) left() time.Duration {
	d.mu.Lock()
	deadline := d.deadline
	d.mu.Unlock()
	if deadline.IsZero() {
		return IdleTimeout
	}
	return deadline.Sub(d.clock.Now())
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

// watchUpload makes each read of req's body count as progress.
func (d *watchdog) watchUpload(req *http.Request) {
	if req.Body == nil || req.Body == http.NoBody {
		return
	}
	req.Body = &upload{ReadCloser: req.Body, dog: d}
	if again := req.GetBody; again != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			content, err := again()
			return &upload{ReadCloser: content, dog: d}, err
		}
	}
}

// An upload is a request's body under a watchdog.
type upload struct {
	io.ReadCloser
	dog   *watchdog
	total int64
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if n > 0 {
		u.total += int64(n)
		u.dog.uploaded(u.total)
	}
	return n, err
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
