package rxdb

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
)

// A full queue holds the server back. A longer event ends the stream, and a pull fetches it.
const (
	queuedEvents = 8
	eventBytes   = 4 << 20
)

// An event is one write on the server, or a sign that some may have been missed.
type event struct {
	documents []document
	end       checkpoint
	resync    bool
	opens     bool // it is a stream's first
}

// start returns a place before all the documents of the event.
func (e event) start() checkpoint { return checkpoint{LWT: max(e.end.LWT-writeSpan, 0)} }

// A stream listens to pullStream, from the first wait until it is closed. The server has no
// replay, so each opening and each end counts as a RESYNC. That also makes it poll a server
// whose stream does not work.
type stream struct {
	events   chan event
	listener *fetch.Listener
}

func newStream(ctx context.Context, e endpoint) *stream {
	s := &stream{events: make(chan event, queuedEvents)}
	s.listener = e.client.Listen(ctx, fetch.Subscription{
		URL: e.url.JoinPath("pullStream"),
		Read: func(ctx context.Context, body io.Reader) error {
			if err := s.put(ctx, event{resync: true, opens: true}); err != nil {
				return err
			}
			return readEvents(body, e.server.Key, func(next event) error { return s.put(ctx, next) })
		},
		Ended: func(ctx context.Context) { _ = s.put(ctx, event{resync: true}) }, // it fails only on closing
	})
	return s
}

func (s *stream) ready() bool { return len(s.events) > 0 }

// next waits for an event. At a deadline it returns a RESYNC, which ends the step.
func (s *stream) next(ctx context.Context, deadline <-chan time.Time) (event, error) {
	s.listener.Start()
	select {
	case e := <-s.events:
		return e, nil
	case <-deadline:
		return event{resync: true}, nil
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

// readEvents returns why the stream has ended.
func readEvents(r io.Reader, keyField string, each func(event) error) error {
	return fetch.ReadEvents(r, eventBytes, func(message fetch.Event) error {
		switch {
		case message.Data == "", message.Type != "" && message.Type != "message":
			return nil
		case message.Data == `"RESYNC"`:
			return each(event{resync: true})
		}
		var documents []document
		end, err := readPage(strings.NewReader(message.Data), keyField, func(d document) error {
			documents = append(documents, d)
			return nil
		})
		if err != nil {
			return err
		}
		return each(event{documents: documents, end: end})
	})
}
