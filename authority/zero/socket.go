package zero

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

const (
	// sendTime is how long a client has to take each MiB of a frame, or a shorter one.
	sendTime = 10 * time.Second
	// beat is how often a socket looks whether it owes a sign of life. The stock client waits 5 s for a pong.
	beat = 3 * time.Second
)

// A socket reads one message ahead of its conversation, shows signs of life, and drops a client that is too slow.
type socket struct {
	conn  *websocket.Conn
	clock source.Clock
	inbox chan received
	sent  atomic.Bool // since the last beat
	busy  atomic.Bool // a message waits for the conversation, and it or one behind it may be a ping

	helpers sync.WaitGroup
}

type received struct {
	zerowire.Message
	err error
}

func newSocket(conn *websocket.Conn, clock source.Clock) *socket {
	conn.SetReadLimit(wire.PushBytes)
	return &socket{conn: conn, clock: clock, inbox: make(chan received)}
}

// serve runs a conversation, sends the [refusal] that it ends with, if any, and closes the socket.
func (s *socket) serve(base context.Context, stopped <-chan struct{}, converse func(context.Context) error) {
	defer s.helpers.Wait()
	defer func() { _ = s.conn.CloseNow() }() // also after a panic of the app's
	ctx, cancel := context.WithCancel(base)
	defer cancel()
	s.helpers.Go(func() {
		defer cancel()
		s.keepAlive(ctx, stopped)
	})
	if r, ok := errors.AsType[*refusal](converse(ctx)); ok && send(ctx, s, zerowire.NameError, r.body) == nil {
		_ = s.conn.Close(websocket.StatusNormalClosure, "") // it waits until the client has read that far
	}
}

// read fills the inbox until the socket fails or ctx ends.
func (s *socket) read(ctx context.Context) {
	for {
		var next received
		// To cancel a read would close the socket before the client has been told why.
		kind, frame, err := s.conn.Read(context.WithoutCancel(ctx))
		switch {
		case err != nil:
			next.err = errGone
		case kind != websocket.MessageText || json.Unmarshal(frame, &next.Message) != nil:
			next.err = refuse(zerowire.InvalidMessage, "a frame must be text: a JSON list of a name and a body")
		}
		if !s.deliver(ctx, next) || next.err != nil {
			return
		}
	}
}

func (s *socket) deliver(ctx context.Context, next received) bool {
	s.busy.Store(true)
	defer s.busy.Store(false)
	select {
	case s.inbox <- next:
		return true
	case <-ctx.Done():
		return false
	}
}

// keepAlive sends pongs unasked, as zero-cache does, until the server stops.
func (s *socket) keepAlive(ctx context.Context, stopped <-chan struct{}) {
	for quiet := 0; ; {
		select {
		case <-s.clock.After(beat):
		case <-stopped:
			return
		case <-ctx.Done():
			return
		}
		quiet++
		if s.sent.Swap(false) {
			quiet = 0
		}
		if (quiet >= 2 || s.busy.Load()) && s.pong(ctx) != nil {
			return
		}
	}
}

func (s *socket) pong(ctx context.Context) error { return send(ctx, s, zerowire.NamePong, struct{}{}) }

func send[Body any](ctx context.Context, s *socket, name string, body Body) error {
	frame, err := zerowire.Encode(name, body)
	if err != nil {
		return err
	}
	return s.write(ctx, frame)
}

func (s *socket) write(ctx context.Context, frame []byte) error {
	ctx, cancel := context.WithTimeout(ctx, sendTime*time.Duration(1+len(frame)>>20))
	defer cancel()
	s.sent.Store(true)
	if s.conn.Write(ctx, websocket.MessageText, frame) != nil {
		return errGone
	}
	return nil
}
