package zero

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

const (
	// frameBytes has room for the largest row, beside the rest of its part.
	frameBytes = 2 * limit.RowBytes
	// queuedFrames is how many may wait for a slow connection before their sender does.
	queuedFrames = 8
)

// errClosed is the end of a connection for which the server gave no reason.
var errClosed = errors.New("the connection to zero-cache has ended")

// A greeting is what a socket is opened with.
type greeting struct {
	from   token
	client string
	init   zerowire.Init
	keys   keys   // nil for a socket that drops the rows
	only   wishes // see [inbox.only]
}

// A socket is one WebSocket. Its own goroutines connect, read and write, so that a call can stop
// waiting for it without ending it.
type socket struct {
	*inbox
	greeting
	fetch *fetch.Client

	out     chan []byte
	life    context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	heard, used atomic.Bool // since the last beat
	poke        *poke       // the reader's own

	// These belong to the conn's calls.
	at       position         // of the token that the backlog follows
	barriers int64            // the last that was sent
	acked    map[string]int64 // by client
	meter    source.Meter     // of the last pull or load, or nil
}

func (c *conn) open(g greeting) *socket {
	s := &socket{
		inbox: newInbox(c.env.Clock, g.from, g.only), greeting: g, fetch: c.client,
		out: make(chan []byte, queuedFrames), at: g.from.position, acked: map[string]int64{},
	}
	for _, op := range g.init.Patch {
		s.desired[op.Hash] = true
	}
	s.used.Store(true)
	s.life, s.cancel = context.WithCancel(c.life)
	address := c.address(g)
	s.running.Go(func() { s.fail(s.run(address)) })
	return s
}

// fail ends the socket, with the first reason that it is given.
func (s *socket) fail(err error) {
	s.update(func() {
		if s.err == nil {
			s.err = err
		}
	})
	s.cancel()
}

func (s *socket) close() {
	s.fail(errClosed)
	s.running.Wait()
	s.backlog.rows.Close()
}

// run connects, and reads until the socket ends.
func (s *socket) run(address *url.URL) error {
	bearer, err := s.fetch.Bearer(s.life)
	if err != nil {
		return err
	}
	ws, lateInit, err := s.dial(address, bearer)
	if err != nil {
		return err
	}
	defer func() { _ = ws.CloseNow() }() // it has failed already
	defer s.dropPoke()
	s.running.Go(func() { s.fail(s.keep(bearer)) })
	s.running.Go(func() { s.write(ws, lateInit) })
	for {
		m, err := s.read(ws)
		if err == nil {
			err = s.receive(m)
		}
		if err != nil {
			return err
		}
	}
}

// write sends the queue. It leaves a failure to the reader, which may yet find the server's reason.
func (s *socket) write(ws *websocket.Conn, lateInit []byte) {
	for err := s.greet(ws, lateInit); err == nil; {
		select {
		case frame := <-s.out:
			err = ws.Write(s.life, websocket.MessageText, frame)
		case <-s.life.Done():
			return
		}
	}
}

// send queues a message. If the socket has ended, the next wait says so.
func send[Body any](ctx context.Context, s *socket, name string, body Body) error {
	frame, err := zerowire.Encode(name, body)
	if err != nil {
		return err
	}
	select {
	case s.out <- frame:
	case <-s.life.Done():
	case <-ctx.Done():
		s.fail(errClosed) // the caller has noted the message as sent
		return ctx.Err()
	}
	return nil
}

// A listener notes each piece that arrives, so that a long frame does not count as silence.
type listener struct {
	io.Reader
	heard *atomic.Bool
}

func (l listener) Read(p []byte) (int, error) {
	l.heard.Store(true)
	return l.Reader.Read(p)
}

func (s *socket) read(ws *websocket.Conn) (m zerowire.Message, err error) {
	_, reader, err := ws.Reader(s.life)
	var frame []byte
	if err == nil {
		frame, err = io.ReadAll(listener{reader, &s.heard})
	}
	switch status := websocket.CloseStatus(err); {
	case errors.Is(err, websocket.ErrMessageTooBig):
		return m, limit.Row()
	case status == websocket.StatusMessageTooBig:
		return m, errTooLarge
	case status != -1:
		return m, fmt.Errorf("%w with the status %d", errClosed, status)
	case err != nil:
		return m, fmt.Errorf("%w: %v", errClosed, err) //nolint:errorlint // the end of the socket's context is not the caller's
	}
	if m.UnmarshalJSON(frame) != nil {
		return m, jsonstream.Malformed("a frame is not one of Zero's messages: %s", s.fetch.Summary(string(frame)))
	}
	return m, nil
}

// receive deals with one message. It ignores those that it does not know.
func (s *socket) receive(m zerowire.Message) error {
	switch m.Name {
	case zerowire.NamePokeStart:
		return decode(m, s.startPoke)
	case zerowire.NamePokePart:
		return decode(m, func(part zerowire.PokePart) error {
			if s.poke == nil || s.poke.id != part.ID {
				return jsonstream.Malformed("a part is of no poke that has begun")
			}
			s.update(func() { s.arrived += len(part.Rows) })
			return s.poke.add(part, s.keys)
		})
	case zerowire.NamePokeEnd:
		return decode(m, s.endPoke)
	case zerowire.NameTransformError:
		return decode(m, func(refusals []zerowire.QueryError) error {
			s.refuse(refusals)
			return nil
		})
	case zerowire.NameError:
		return decode(m, func(e zerowire.Error) error { return newServerError(e, s.fetch) })
	case zerowire.NamePong:
		s.update(func() { s.ponged, s.pongs = true, min(s.pongs+1, s.pings) }) // some come unasked
	}
	return nil
}

func decode[Body any](m zerowire.Message, use func(Body) error) error {
	var body Body
	if err := json.Unmarshal(m.Body, &body); err != nil {
		return fmt.Errorf("%w: the message %s: %w", source.ErrMalformed, m.Name, err)
	}
	return use(body)
}

func (s *socket) startPoke(start zerowire.PokeStart) error {
	if s.poke != nil {
		return jsonstream.Malformed("a poke begins inside another")
	}
	s.poke = &poke{changes: newChanges(), id: start.ID}
	return s.begin(start)
}

func (s *socket) endPoke(end zerowire.PokeEnd) error {
	defer s.dropPoke()
	switch {
	case s.poke == nil || s.poke.id != end.ID:
		return jsonstream.Malformed("a poke ends that has not begun")
	case end.Cancel:
		s.update(func() { s.receiving = false })
		return nil
	case end.Cookie == "":
		return jsonstream.Malformed("a poke has no cookie")
	}
	return s.end(s.poke, end.Cookie)
}

func (s *socket) dropPoke() {
	if s.poke != nil {
		s.poke.rows.Close()
		s.poke = nil
	}
}
