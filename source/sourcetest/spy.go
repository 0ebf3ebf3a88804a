package sourcetest

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/source"
)

var errWrite = errors.New("sourcetest: the write failed")

// A spy is the adapter as the engine sees it. It records each call and changes none,
// except where a history stalls one or fails a write.
type spy struct {
	source.Source
	board *board
	// between runs ahead of each call, while the commits so far are all that there is to see.
	between func()

	describing bool
	conns      int // opened and not closed
	calls      []*call
	stalling   func(*call) bool // picks calls whose success is kept from the engine
	failAt     int              // the write that fails, counted in rows
	rows       int
	startOvers int
}

// A call is one Pull or Load.
type call struct {
	ctx    context.Context
	cancel context.CancelFunc
	load   bool
	waits  bool // for a change, and has written nothing

	rows           int
	stalled, ended bool
	err            error
}

type callKey struct{}

// asSource returns the spy, as a [source.Sender] if the adapter is one.
func (s *spy) asSource() source.Source {
	if sender, ok := s.Source.(source.Sender); ok {
		return struct {
			*spy
			source.Sender
		}{s, sender}
	}
	return s
}

// sends reports whether an adapter sends mutations itself.
func sends(src source.Source, info source.Info) bool {
	_, is := src.(source.Sender)
	return is || info.PushBatch > 0
}

func (s *spy) Describe() (source.Info, error) {
	s.board.update(func() { s.describing = true })
	defer s.board.update(func() { s.describing = false })
	return s.Source.Describe()
}

func (s *spy) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := s.Source.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	s.board.update(func() { s.conns++ })
	return spyConn{conn, s}, nil
}

// running returns a call that has not ended and that satisfies f. The caller has the lock.
func (s *spy) running(f func(*call) bool) *call {
	if i := slices.IndexFunc(s.calls, func(c *call) bool { return !c.ended && f(c) }); i >= 0 {
		return s.calls[i]
	}
	return nil
}

func (s *spy) watch(ctx context.Context, c *call, w source.Writer, do func(context.Context, source.Writer) (source.Result, error)) (source.Result, error) {
	s.between()
	c.ctx, c.cancel = context.WithCancel(context.WithValue(ctx, callKey{}, c))
	s.board.update(func() { s.calls = append(s.calls, c) })
	result, err := do(c.ctx, spyWriter{w, s, c})
	s.board.update(func() { c.err, c.stalled = err, err == nil && s.stalling != nil && s.stalling(c) })
	s.board.block(ctx, func() bool { return !c.stalled || s.stalling == nil })
	s.board.update(func() { c.ended = true })
	return result, err
}

type spyConn struct {
	source.Conn
	spy *spy
}

func (c spyConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if req.Token == nil {
		c.spy.board.update(func() { c.spy.startOvers++ })
	}
	return c.spy.watch(ctx, &call{waits: req.Wait}, w, func(ctx context.Context, w source.Writer) (source.Result, error) {
		return c.Conn.Pull(ctx, req, w)
	})
}

func (c spyConn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	loader, ok := c.Conn.(source.Loader)
	if !ok {
		return source.Result{}, source.Permanent(errors.New("the source declares subsets, but its Conn has no Load method"))
	}
	return c.spy.watch(ctx, &call{load: true}, w, func(ctx context.Context, w source.Writer) (source.Result, error) {
		return loader.Load(ctx, req, w)
	})
}

func (c spyConn) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	pusher, ok := c.Conn.(source.Pusher)
	if !ok {
		return source.PushResult{}, source.Permanent(errors.New("the source declares pushes, but its Conn has no Push method"))
	}
	return pusher.Push(ctx, batch)
}

func (c spyConn) Close() error {
	defer c.spy.board.update(func() { c.spy.conns-- })
	return c.Conn.Close()
}

type spyWriter struct {
	source.Writer
	spy  *spy
	call *call
}

func (w spyWriter) Write(ctx context.Context, c source.Change) error {
	var fail bool
	w.spy.board.update(func() {
		w.call.waits = false
		w.call.rows++
		w.spy.rows++
		fail = w.spy.rows == w.spy.failAt
	})
	if fail {
		return errWrite
	}
	return w.Writer.Write(ctx, c)
}

func (w spyWriter) Reset(ctx context.Context) error {
	w.startOver()
	return w.Writer.Reset(ctx)
}

func (w spyWriter) Replace(ctx context.Context) error {
	w.startOver()
	return w.Writer.Replace(ctx)
}

func (w spyWriter) startOver() {
	w.spy.board.update(func() {
		w.call.waits = false
		w.spy.startOvers++
	})
}
