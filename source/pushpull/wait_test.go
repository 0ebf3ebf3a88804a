package pushpull_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// These tests call the adapter themselves, since the engine also pulls when the clock jumps.

type puller struct {
	*script
	conn    source.Conn
	token   []byte
	client  string
	resets  int
	logged  chan string
	streams chan chan string // each takes lines to send, and is closed to hang up
	source.Writer
}

func newPuller(t *testing.T, pokes bool) *puller {
	p := &puller{script: newScript(t), client: "c", logged: make(chan string, 100), streams: make(chan chan string, 10)}
	if pokes {
		p.onPoke = p.stream
	}
	p.server.Every = 10 * time.Second
	log := slog.New(slog.NewTextHandler(lines(p.logged), &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	p.conn, err = p.server.Open(p.ctx, source.Env{Client: &http.Client{Transport: &http.Transport{}}, Clock: p.clock, Logger: log})
	p.must(err)
	t.Cleanup(func() { p.must(p.conn.Close()) })
	p.must(p.now(patch(1)))
	return p
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (p *puller) Reset(context.Context) error {
	p.resets++
	return nil
}

func (p *puller) stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	send := make(chan string)
	p.streams <- send
	for line, open := "", true; open; {
		_, _ = io.WriteString(w, line)
		_ = http.NewResponseController(w).Flush()
		select {
		case line, open = <-send:
		case <-r.Context().Done():
			return
		}
	}
}

func (p *puller) step(ctx context.Context, wait bool) error {
	result, err := p.conn.Pull(ctx, source.Request{Token: p.token, Wait: wait, Client: p.client}, p)
	if err == nil {
		p.token = result.Token
	}
	return err
}

func (p *puller) now(answer reply) error {
	p.replies <- answer
	defer func() { receive(p.rig, p.pulls) }()
	return p.step(p.ctx, false)
}

func (p *puller) waiting() <-chan error {
	done := make(chan error, 1)
	go func() { done <- p.step(p.ctx, true) }()
	return done
}

func TestPollsAServerWithoutPokes(t *testing.T) {
	p := newPuller(t, false)
	var asked atomic.Int64
	p.onPoke = func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = io.WriteString(w, "<html>data: an app that serves its page at every path")
	}
	for round := range 3 {
		p.replies <- patch(1)
		done := p.waiting()
		if round == 0 {
			receive(p.rig, p.logged) // it has given up on pokes
		}
		p.clock.Add(p.server.Every - 1)
		if len(p.pulls) > round {
			t.Fatal("it pulled early")
		}
		p.clock.Add(1)
		p.must(receive(p.rig, done))
	}
	if asked.Load() != 1 {
		t.Errorf("it asked for pokes %d times", asked.Load())
	}
}

// The clock never reaches the next poll here, so each pull needs its poke.
func TestNoPokeFallsInAGap(t *testing.T) {
	p := newPuller(t, true)
	pulled := func(done <-chan error) {
		t.Helper()
		p.replies <- patch(1)
		p.must(receive(p.rig, done))
	}
	pulled(p.waiting()) // for a change between the first pull and the subscription
	stream := receive(p.rig, p.streams)

	stream <- "data: poke\n\n" // between two pulls
	pulled(p.waiting())

	done := p.waiting()
	stream <- "event: x\r\ndata:" + strings.Repeat("long ", 10_000) + "\r\n\r\n"
	pulled(done)

	done = p.waiting()
	close(stream)
	pulled(done) // to learn whether the server has gone
	done = p.waiting()
	receive(p.rig, p.logged)
	p.clock.Add(time.Second)
	pulled(done) // for a change while nobody listened
	receive(p.rig, p.streams)
}

// during is a Writer that calls itself in the middle of a pull.
type during struct {
	source.Writer
	do func()
}

func (d during) Reset(context.Context) error {
	d.do()
	return nil
}

func TestAPokeDuringAPullIsKeptAndACommentIsNone(t *testing.T) {
	p := newPuller(t, true)
	p.replies <- patch(1)
	p.must(p.step(p.ctx, true))
	stream := receive(p.rig, p.streams)

	p.replies <- patch(2, `{"op":"clear"}`)
	result, err := p.conn.Pull(p.ctx, source.Request{Token: p.token, Client: p.client}, during{do: func() {
		stream <- "data: poke\n\n"
		stream <- "" // the poke has been flushed
	}})
	p.must(err)
	p.token = result.Token
	p.replies <- patch(2)
	p.must(p.step(p.ctx, true))

	p.replies <- patch(2)
	ctx, cancel := context.WithCancel(p.ctx)
	done := make(chan error)
	go func() { done <- p.step(ctx, true) }()
	for range 100 {
		stream <- ": data\n\n"
	}
	cancel()
	if err := receive(p.rig, done); !errors.Is(err, context.Canceled) || len(p.replies) != 1 {
		t.Errorf("comments led to a pull: %v", err)
	}
}

func TestASilentStreamIsGivenUp(t *testing.T) {
	p := newPuller(t, false)
	hungUp := make(chan struct{})
	p.onPoke = func(w http.ResponseWriter, r *http.Request) {
		p.stream(w, r)
		close(hungUp)
	}
	p.replies <- patch(1)
	p.must(p.step(p.ctx, true))
	for p.ctx.Err() == nil { // the deadline counts from a read, which may not have begun
		select {
		case <-hungUp:
			return
		default:
			p.clock.Add(fetch.IdleTimeout)
		}
	}
	t.Error("the stream is still open")
}

func TestAPatchIsWrittenAsItComes(t *testing.T) {
	r, written := newRig(t), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"cookie":1,"patch":[{"op":"clear"},`)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-written:
		case <-r.ctx.Done():
		}
	}))
	defer server.Close()
	conn, err := pushpull.Server{URL: server.URL}.Open(r.ctx, source.Env{Client: server.Client(), Clock: clock.NewMock(), Logger: slog.Default()})
	r.must(err)
	defer conn.Close()
	_, err = conn.Pull(r.ctx, source.Request{Client: "c"}, during{do: func() { close(written) }})
	if receive(r, written); !errors.Is(err, source.ErrMalformed) {
		t.Errorf("a response that was cut off gave %v", err)
	}
}

func TestAPullThatWasNotCommittedDoesNotWait(t *testing.T) {
	p := newPuller(t, false)
	before := p.token
	p.must(p.now(patch(2)))
	p.token = before
	p.replies <- patch(2)
	p.must(p.step(p.ctx, true))
}

func TestAnotherClientStartsOverAtOnce(t *testing.T) {
	p := newPuller(t, false)
	p.must(p.now(confirm(9, 5)))
	p.client = "d"
	p.replies <- confirm(1, 1)
	p.must(p.step(p.ctx, true))
	if got := receive(p.rig, p.pulls).pull(); got.ClientGroupID != "d" || string(got.Cookie) != "null" || p.resets != 1 {
		t.Errorf("sent %+v after %d resets", got, p.resets)
	}
	p.token = []byte(`{"format":2}`)
	if err := p.step(p.ctx, false); !errors.Is(err, source.ErrIncompatible) {
		t.Errorf("a foreign token gave %v", err)
	}
}

func TestOnlyAServerThatStaysBehindHasForgotten(t *testing.T) {
	t.Parallel()
	for name, behind := range map[string]reply{"cookie": patch(4), "last mutation ID": confirm(6, 2)} {
		t.Run(name, func(t *testing.T) {
			p := newPuller(t, false)
			lags := func(forgotten bool) {
				t.Helper()
				if err := p.now(behind); err == nil || errors.Is(err, source.ErrForgotten) != forgotten || !strings.Contains(err.Error(), name) {
					t.Fatalf("got %v", err)
				}
			}
			p.must(p.now(confirm(5, 3)))
			for range 5 { // many, but in no time
				lags(false)
			}
			p.must(p.now(patch(5))) // a replica has caught up
			lags(false)
			p.clock.Add(time.Minute)
			lags(false) // long, but only two
			lags(true)
		})
	}
}
