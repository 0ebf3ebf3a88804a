package sourcetest

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
)

// A stage is a point in an exchange with the server.
type stage int

const (
	beforeRequest  stage = iota // the server has not been asked
	beforeResponse              // it has answered, and the adapter has seen none of that
	midBody                     // the adapter has seen part
	nowhere
)

func (s stage) String() string {
	return [...]string{"before the request", "before the response", "in the body", "nowhere"}[s]
}

var errCut = errors.New("sourcetest: the connection was cut")

// A Gate stands between an adapter and its server. The suite uses it to hold, release and
// fail requests, before they are sent, once they are answered, and half way through a body.
// It works the same in front of a fake server and a real one.
type Gate struct {
	*board
	transport *http.Transport

	holding stage // the first stage at which exchanges are held; later ones hold too
	open    map[*exchange]bool
	used    bool
}

// An exchange is one request with its response.
type exchange struct {
	ctx    context.Context // the adapter's
	call   *call           // the one that made the request, or nil if it has a context of its own
	cancel context.CancelCauseFunc
	held   bool
	cut    bool
}

func newGate(b *board) *Gate {
	return &Gate{board: b, transport: &http.Transport{}, holding: nowhere, open: map[*exchange]bool{}}
}

// Do puts a request that is not HTTP through the gate. fetch asks the server, and leaves
// the answer for the caller to use if Do returns nil.
func (g *Gate) Do(ctx context.Context, fetch func() error) error {
	e, _ := g.begin(ctx)
	defer g.end(e)
	if err := g.pass(e, beforeRequest); err != nil {
		return err
	}
	if err := fetch(); err != nil {
		return err
	}
	return g.pass(e, midBody)
}

// RoundTrip implements [http.RoundTripper], with no proxy from the environment. A client
// that cannot be given a transport can talk to a httputil.ReverseProxy that has this one.
func (g *Gate) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	e, ctx := g.begin(req.Context())
	if err = g.pass(e, beforeRequest); err == nil {
		resp, err = g.transport.RoundTrip(req.WithContext(ctx))
	} else if req.Body != nil {
		_ = req.Body.Close() // as a RoundTripper must
	}
	if err != nil {
		g.end(e)
		return nil, err
	}
	gated := &body{ReadCloser: resp.Body, gate: g, exchange: e}
	conn, writable := resp.Body.(io.ReadWriteCloser)
	resp.Body = gated
	if writable && resp.StatusCode == http.StatusSwitchingProtocols {
		context.AfterFunc(ctx, func() { _ = conn.Close() }) // the transport has let go of it, so a cut would not reach it
		resp.Body = socket{gated, conn}
	}
	if err := g.pass(e, beforeResponse); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

func (g *Gate) begin(ctx context.Context) (*exchange, context.Context) {
	e := &exchange{ctx: ctx}
	e.call, _ = ctx.Value(callKey{}).(*call)
	ctx, e.cancel = context.WithCancelCause(ctx)
	g.update(func() { g.open[e], g.used = true, true })
	return e, ctx
}

func (g *Gate) end(e *exchange) {
	e.cancel(nil)
	g.update(func() { delete(g.open, e) })
}

// pass returns once e may go on from a stage.
func (g *Gate) pass(e *exchange, at stage) error {
	g.update(func() { e.held = at >= g.holding && !e.cut })
	g.block(e.ctx, func() bool { return !e.held })
	var cut bool
	g.update(func() { e.held, cut = false, e.cut })
	if err := e.ctx.Err(); err != nil || !cut {
		return err
	}
	return errCut
}

// hold lets whatever is held go on, and from now on stops each exchange at a stage.
func (g *Gate) hold(at stage) {
	g.update(func() {
		g.holding = at
		for e := range g.open {
			e.held = false
		}
	})
}

// any reports whether an exchange that its adapter still wants satisfies f. The caller has the lock.
func (g *Gate) any(f func(*exchange) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(g.open)), func(e *exchange) bool { return e.ctx.Err() == nil && f(e) })
}

func isHeld(e *exchange) bool { return e.held }

// A body passes the gate with each piece that arrives, so a stream can be held too.
type body struct {
	io.ReadCloser
	gate     *Gate
	exchange *exchange

	rest []byte // of a piece whose first half has been read
	err  error  // the error that came with that piece
}

func (b *body) Read(p []byte) (n int, err error) {
	if len(b.rest) > 0 {
		if err := b.gate.pass(b.exchange, midBody); err != nil {
			return 0, err
		}
		n = copy(p, b.rest)
		b.rest = b.rest[n:]
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	n, b.err = b.ReadCloser.Read(p)
	if n == 0 {
		return 0, b.err
	}
	if err := b.gate.pass(b.exchange, beforeResponse); err != nil {
		b.err = err
		return 0, err
	}
	if b.gate.is(func() bool { return b.gate.holding == midBody }) {
		b.rest, n = slices.Clone(p[(n+1)/2:n]), (n+1)/2
	}
	return n, nil
}

func (b *body) Close() error {
	defer b.gate.end(b.exchange)
	return b.ReadCloser.Close()
}

// A socket is the body of an upgrade, as to a WebSocket. Each write counts as a request.
type socket struct {
	*body
	conn io.Writer
}

func (s socket) Write(p []byte) (int, error) {
	e, _ := s.gate.begin(s.exchange.ctx)
	defer s.gate.end(e)
	if err := s.gate.pass(e, beforeRequest); err != nil {
		return 0, err
	}
	return s.conn.Write(p)
}
