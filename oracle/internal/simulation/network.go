package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// serverURL names no machine. Every request for it is answered in memory.
const serverURL = "http://server.invalid"

var errLink = errors.New("the connection was lost")

// A fate is what the network does to one exchange.
type fate int

const (
	delivered fate = iota
	requestLost
	replyLost
	replyCut
	requestLate
	replyLate
	repeated
	hung // the request arrives, and nothing more is heard
)

func (l *life) fate(d *dice) fate {
	switch {
	case l.killed.Load(), l.suffers(Offline):
		return requestLost
	case l.suffers(Mute):
		return replyLost
	case l.suffers(BadLink):
		return choose(d, delivered, delivered, requestLost, replyLost, replyCut, requestLate, replyLate, repeated, hung)
	}
	return delivered
}

// exchange carries one request to serve and its answer back. A request that has left arrives even
// if its sender gives up. cut says that only a part of the answer gets through.
func exchange[T any](ctx context.Context, l *life, what string, serve func() T) (answer T, cut bool, err error) {
	d := l.gate(ctx, what)
	if err := ctx.Err(); err != nil {
		return answer, false, err
	}
	f := l.fate(d)
	if f == requestLost {
		return answer, false, errLink
	}
	late := d.upTo(choose(d, time.Second, 8*time.Second, time.Minute))
	out, back := d.upTo(choose(d, 2*time.Millisecond, 40*time.Millisecond)), d.upTo(choose(d, 2*time.Millisecond, 40*time.Millisecond))
	switch f {
	case requestLate:
		out = late
	case replyLate:
		back = late
	case repeated:
		l.sim.inFlight.Go(func() {
			l.sim.sleep(late)
			l.sim.record(Event{Who: l.name, What: "served again " + what, AtAGate: true})
			serve()
		})
	default:
	}
	if what == "send" || strings.HasSuffix(what, "/push") {
		out += l.remaining(Clog)
	}
	back += l.remaining(Overtake)
	answered := make(chan T, 1)
	l.sim.inFlight.Go(func() {
		l.sim.sleep(out)
		l.sim.record(Event{Who: l.name, What: "served " + what, AtAGate: true})
		answer := serve()
		l.sim.sleep(back)
		if f != hung {
			answered <- answer
		}
	})
	select {
	case answer = <-answered:
	case <-ctx.Done():
		return answer, false, ctx.Err()
	}
	l.gate(ctx, "reply")
	if f == replyLost || l.killed.Load() {
		l.sim.reach(LostReply)
		return answer, false, errLink
	}
	return answer, f == replyCut, nil
}

// A link is one opening's connection to the server.
type link struct{ *life }

// RoundTrip implements [http.RoundTripper].
func (l link) RoundTrip(r *http.Request) (*http.Response, error) {
	var sent []byte
	if r.Body != nil {
		var err error
		sent, err = io.ReadAll(r.Body)
		if err = errors.Join(err, r.Body.Close()); err != nil {
			return nil, err
		}
	}
	if l.suffers(BadProxy) {
		return l.turnAway(r), nil
	}
	if strings.HasSuffix(r.URL.Path, "/poke") {
		return l.stream(r)
	}
	if l.sim.server.startsOver(r, sent) {
		l.startOver()
	}
	recorded, cut, err := exchange(r.Context(), l.life, r.Method+" "+r.URL.Path, func() *httptest.ResponseRecorder {
		w, arrived := httptest.NewRecorder(), r.Clone(l.sim.serving)
		arrived.Body = io.NopCloser(bytes.NewReader(sent))
		l.sim.server.ServeHTTP(w, arrived)
		return w
	})
	if err != nil {
		return nil, err
	}
	response, text := recorded.Result(), recorded.Body.Bytes()
	// The body comes in two parts, so that things happen while it is being read.
	parts := make(chan []byte, 2)
	parts <- text[:len(text)/2]
	if !cut {
		parts <- text[len(text)/2:]
	}
	close(parts)
	response.Request, response.Body = r, &body{life: l.life, ctx: r.Context(), parts: parts, cut: cut && len(text) > 0, hangUp: func() {}}
	return response, nil
}

// turnAway answers as a proxy does whose server is down, or that is set up wrongly.
func (l link) turnAway(r *http.Request) *http.Response {
	d, w := l.gate(r.Context(), "proxy"), httptest.NewRecorder()
	status := nth(int(l.sim.Seed%4), http.StatusBadGateway, http.StatusTooManyRequests, http.StatusUnauthorized, http.StatusForbidden)
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", choose(d, "1", "4"))
	}
	l.sim.sleep(d.upTo(20 * time.Millisecond))
	w.WriteHeader(status)
	response := w.Result()
	response.Request = r
	return response
}

// stream opens a response that has no end.
func (l link) stream(r *http.Request) (*http.Response, error) {
	if l.fate(l.gate(r.Context(), "open stream")) != delivered {
		return nil, errLink
	}
	ctx, hangUp := context.WithCancel(r.Context())
	w := &streamWriter{ResponseRecorder: httptest.NewRecorder(), parts: make(chan []byte, 64)}
	go func() {
		defer close(w.parts)
		l.sim.server.ServeHTTP(w, r.Clone(ctx))
	}()
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Request: r,
		Body: &body{life: l.life, ctx: ctx, parts: w.parts, endless: true, hangUp: hangUp},
	}, nil
}

type streamWriter struct {
	*httptest.ResponseRecorder
	parts chan []byte
}

func (w *streamWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *streamWriter) Write(text []byte) (int, error) {
	select {
	case w.parts <- bytes.Clone(text):
		return len(text), nil
	default:
		return 0, errLink // the client has stopped reading
	}
}

// A body hands over the parts of a response, each at a gate.
type body struct {
	*life
	ctx          context.Context
	parts        <-chan []byte // closed at the end, and once a stream's context has ended
	rest         []byte
	cut, endless bool
	hangUp       func()
}

func (b *body) Read(into []byte) (int, error) {
	for len(b.rest) == 0 {
		part, more := <-b.parts
		d := b.gate(b.ctx, "body")
		switch {
		case b.ctx.Err() != nil:
			return 0, b.ctx.Err()
		case !more && b.cut:
			return 0, io.ErrUnexpectedEOF
		case !more:
			return 0, io.EOF
		case b.endless && b.fate(d) != delivered:
			return 0, errLink
		}
		b.rest = part
	}
	n := copy(into, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

func (b *body) Close() error {
	b.hangUp()
	return nil
}
