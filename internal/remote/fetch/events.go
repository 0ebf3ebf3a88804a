package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

const eventStream = "text/event-stream"

// ErrEnded says that a server has closed its event stream.
var ErrEnded = errors.New("the server ended the event stream")

// An Event is one message of a server-sent event stream.
type Event = sse.Event

// Subscribe opens a stream of server-sent events, which the caller closes. An answer of
// another type is a permanent failure.
func (c *Client) Subscribe(ctx context.Context, u *url.URL) (io.ReadCloser, error) {
	return c.subscribe(ctx, u, nil)
}

func (c *Client) subscribe(ctx context.Context, u *url.URL, header http.Header) (io.ReadCloser, error) {
	resp, err := c.Call(ctx, Request{URL: u, Header: header, Accept: eventStream})
	if err != nil {
		return nil, err
	}
	if kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); kind != eventStream {
		_ = resp.Body.Close()
		return nil, source.Permanent(fmt.Errorf("%s answered with %q, which is not an event stream", c.quote(u), kind))
	}
	return resp.Body, nil
}

// ReadEvents calls each with a stream's events, and returns why it stopped: [ErrEnded],
// [bufio.ErrTooLong] for an event over maxBytes, or the error of r or of each.
func ReadEvents(r io.Reader, maxBytes int, each func(Event) error) error {
	for event, err := range sse.Read(r, &sse.ReadConfig{MaxEventSize: maxBytes}) {
		if err == nil {
			err = each(event)
		}
		if err != nil {
			return err
		}
	}
	return ErrEnded
}

// A Subscription says what a [Listener] follows. Its functions run one at a time on the
// listener's goroutine, and must end soon after their context does.
type Subscription struct {
	URL *url.URL
	// Header, if set, returns more headers for each attempt.
	Header func() http.Header
	// Read takes each stream that opens, and returns why it has stopped reading.
	Read func(ctx context.Context, stream io.Reader) error
	// Ended, if set, is called after each attempt, whether or not its stream opened.
	Ended func(ctx context.Context)
	// Refused is the shortest pause after a permanent failure, as of a server with no stream.
	Refused time.Duration
}

// A Listener keeps an event stream open, and opens it again with backoff whenever it ends.
// Its methods are for one goroutine.
type Listener struct {
	start   func()
	cancel  context.CancelFunc
	running sync.WaitGroup
	hurry   chan struct{} // holds at most one
}

// Listen returns a listener that does nothing before [Listener.Start]. It stops when ctx
// ends or it is closed.
func (c *Client) Listen(ctx context.Context, s Subscription) *Listener {
	ctx, cancel := context.WithCancel(ctx)
	l := &Listener{cancel: cancel, hurry: make(chan struct{}, 1)}
	l.start = sync.OnceFunc(func() { l.running.Go(func() { l.run(ctx, c, s) }) })
	return l
}

// Start begins to listen, unless that has begun.
func (l *Listener) Start() { l.start() }

// Hurry ends the pause between two attempts, if there is one.
func (l *Listener) Hurry() {
	select {
	case l.hurry <- struct{}{}:
	default:
	}
}

// Close ends the stream and waits for the listener's goroutine.
func (l *Listener) Close() {
	l.cancel()
	l.running.Wait()
}

func (l *Listener) run(ctx context.Context, c *Client, s Subscription) {
	// The engine's shortest pause is skipped, because each end of a stream also costs a pull.
	fresh := retry.Backoff{}.Failed(time.Time{})
	backoff := fresh
	for {
		began := wall.Now(c.env.Clock)
		err := s.attempt(ctx, c)
		if ctx.Err() != nil {
			return
		}
		now := wall.Now(c.env.Clock)
		if now.Sub(began) >= retry.Longest { // the stream worked for a good while
			backoff = fresh
		}
		backoff = backoff.Failed(now).AtLeast(now, retry.After(err))
		if errors.Is(err, source.ErrPermanent) {
			backoff = backoff.AtLeast(now, s.Refused)
		}
		select {
		case <-l.hurry: // it was meant for an earlier pause
		default:
		}

		// The timer comes first, so that a mock clock may be advanced once the end has shown.
		again := wall.Until(c.env.Clock, backoff.Due(now))
		if s.Ended != nil {
			s.Ended(ctx)
		}
		c.env.Logger.Debug("no event stream; polling meanwhile", "error", c.Redact(err), "retry", backoff.Due(now).Sub(now))
		select {
		case <-again:
		case <-l.hurry:
		case <-ctx.Done():
			return
		}
	}
}

func (s Subscription) attempt(ctx context.Context, c *Client) error {
	var header http.Header
	if s.Header != nil {
		header = s.Header()
	}
	stream, err := c.subscribe(ctx, s.URL, header)
	if err != nil {
		return err
	}
	defer stream.Close()
	return s.Read(ctx, stream)
}
