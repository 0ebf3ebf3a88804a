package rxdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"strings"
	"sync"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

const (
	// The pause before listening again doubles from minPause to maxPause, unless the stream
	// lasted that long.
	minPause = 500 * time.Millisecond
	maxPause = 30 * time.Second

	// A full queue holds the server back. A longer event ends the stream, and a pull fetches it.
	queuedEvents = 8
	eventBytes   = 4 << 20

	eventStream = "text/event-stream"
)

// An event is one write on the server, or a sign that some may have been missed.
type event struct {
	documents []document
	end       checkpoint
	resync    bool
	opens     bool // it is a stream's first
}

// A stream listens to pullStream, from the first wait until it is closed. The server has no
// replay, so each opening and each end counts as a RESYNC. That also makes it poll a server
// whose stream does not work.
type stream struct {
	events chan event
	start  func()
	close  func()
}

func newStream(ctx context.Context, e endpoint) *stream {
	ctx, cancel := context.WithCancel(ctx)
	var listening sync.WaitGroup
	s := &stream{events: make(chan event, queuedEvents)}
	s.start = sync.OnceFunc(func() { listening.Go(func() { s.run(ctx, e) }) })
	s.close = func() {
		cancel()
		listening.Wait()
	}
	return s
}

func (s *stream) ready() bool { return len(s.events) > 0 }

func (s *stream) next(ctx context.Context) (event, error) {
	s.start()
	select {
	case e := <-s.events:
		return e, nil
	case <-ctx.Done():
		return event{}, ctx.Err()
	}
}

func (s *stream) put(ctx context.Context, e event) error {
	select {
	case s.events <- e:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stream) run(ctx context.Context, e endpoint) {
	for ceiling := minPause; ctx.Err() == nil; ceiling = min(2*ceiling, maxPause) {
		began := wall.Now(e.env.Clock)
		err := s.listen(ctx, e)
		if wall.Now(e.env.Clock).Sub(began) >= maxPause {
			ceiling = minPause
		}
		pause := ceiling/2 + rand.N(ceiling/2)
		if answer, ok := errors.AsType[*source.HTTPError](err); ok {
			pause = max(pause, answer.RetryAfter)
		}
		again := e.env.Clock.After(pause)
		if ctx.Err() != nil || s.put(ctx, event{resync: true}) != nil {
			return
		}
		e.env.Logger.Debug("no event stream; pulling meanwhile", "error", e.client.Redact(err), "retry", pause)
		select {
		case <-again:
		case <-ctx.Done():
		}
	}
}

// listen reads one stream to its end.
func (s *stream) listen(ctx context.Context, e endpoint) error {
	resp, err := e.get(ctx, "pullStream", nil, eventStream)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); kind != eventStream {
		return fmt.Errorf("pullStream answered with %q, not an event stream", kind)
	}
	if err := s.put(ctx, event{resync: true, opens: true}); err != nil {
		return err
	}
	return readEvents(resp.Body, e.Key, func(next event) error { return s.put(ctx, next) })
}

// readEvents returns why the stream has ended.
func readEvents(r io.Reader, keyField string, each func(event) error) error {
	for message, err := range sse.Read(r, &sse.ReadConfig{MaxEventSize: eventBytes}) {
		var e event
		switch {
		case err != nil:
		case message.Data == "", message.Type != "" && message.Type != "message":
			continue
		case message.Data == `"RESYNC"`:
			e.resync = true
		default:
			e.end, err = readPage(strings.NewReader(message.Data), keyField, func(d document) error {
				e.documents = append(e.documents, d)
				return nil
			})
		}
		if err == nil {
			err = each(e)
		}
		if err != nil {
			return err
		}
	}
	return io.EOF
}
