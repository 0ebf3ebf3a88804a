package pushpull

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"mime"
	"net/http"
	"net/url"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// The pause before listening again doubles from minPause to maxPause, unless the stream
// lasted that long. A server that has no pokes is asked again after noPokesPause.
const (
	minPause     = 500 * time.Millisecond
	maxPause     = 30 * time.Second
	noPokesPause = 5 * time.Minute
)

const eventStream = "text/event-stream"

// pokes hears when to pull. Its stream stays open between waits, so that a poke which
// comes during a pull is kept for the next. Its methods are for one goroutine.
type pokes struct {
	life   context.Context
	end    context.CancelFunc
	env    source.Env
	client *fetch.Client
	url    string

	poked chan struct{} // holds at most one
	ended chan error    // nil unless a stream is open or being opened

	openedAt, endedAt time.Time
	pause             time.Duration // after endedAt
	failures          int
}

func newPokes(ctx context.Context, env source.Env, client *fetch.Client, u *url.URL) *pokes {
	p := &pokes{env: env, client: client, url: u.String(), poked: make(chan struct{}, 1)}
	p.life, p.end = context.WithCancel(ctx)
	return p
}

func (p *pokes) close() {
	if p.end(); p.ended != nil {
		<-p.ended
		p.ended = nil
	}
}

// clear forgets the pokes so far. The pull that begins next covers them.
func (p *pokes) clear() {
	select {
	case <-p.poked:
	default:
	}
}

// retrySoon ends the pause. After a failed pull, the next wait means that the server is back.
func (p *pokes) retrySoon() { p.pause = 0 }

// wait returns at a poke, or at the latest when every has passed since pulledAt.
func (p *pokes) wait(ctx context.Context, pulledAt time.Time, every time.Duration) error {
	poll := p.after(pulledAt, every)
	for {
		var retry <-chan time.Time
		if p.ended == nil {
			retry = p.after(p.endedAt, p.pause)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.poked:
			return nil
		case <-poll:
			return nil
		case <-retry:
			ended := make(chan error, 1)
			p.ended, p.openedAt = ended, wall.Now(p.env.Clock)
			go func() { ended <- p.listen() }()
		case err := <-p.ended:
			p.backOff(err)
		}
	}
}

// after is ready once d has passed since t, or at once if the clock has stepped back.
func (p *pokes) after(t time.Time, d time.Duration) <-chan time.Time {
	if wall.Now(p.env.Clock).Before(t) {
		return wall.Until(p.env.Clock, time.Time{})
	}
	return wall.Until(p.env.Clock, t.Add(d))
}

func (p *pokes) backOff(err error) {
	p.ended, p.endedAt = nil, wall.Now(p.env.Clock)
	if p.endedAt.Sub(p.openedAt) >= maxPause {
		p.failures = 0
	}
	ceiling := min(minPause<<min(p.failures, 16), maxPause)
	p.failures, p.pause = p.failures+1, ceiling/2+rand.N(ceiling/2)
	if errors.Is(err, source.ErrPermanent) {
		p.pause = noPokesPause
	}
	if answer, ok := errors.AsType[*source.HTTPError](err); ok {
		p.pause = max(p.pause, answer.RetryAfter)
	}
	p.env.Logger.Debug("no pokes; polling meanwhile", "error", p.client.Redact(err), "retry", p.pause)
}

// listen reads one stream to its end.
func (p *pokes) listen() error {
	req, err := http.NewRequestWithContext(p.life, http.MethodGet, p.url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", eventStream)
	req.Header.Set("Cache-Control", "no-cache")
	resp, err := p.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return p.client.Failure(resp)
	}
	if kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); kind != eventStream {
		return source.Permanent(fmt.Errorf("the poke endpoint answered with %q, not an event stream", kind))
	}
	p.poke()       // for whatever happened while nobody listened
	defer p.poke() // so that a pull finds out at once if the server has gone

	// Any event with data is a poke. A line may end in CR alone, and only its start is kept.
	const bom, field = "\ufeff", "data"
	text := bufio.NewReader(resp.Body)
	for start := []byte(nil); ; {
		switch b, err := text.ReadByte(); {
		case err != nil:
			return err
		case b == '\r' || b == '\n':
			start = start[:0]
		case len(start) < len(bom+field):
			if start = append(start, b); string(bytes.TrimPrefix(start, []byte(bom))) == field {
				p.poke()
			}
		}
	}
}

func (p *pokes) poke() {
	select {
	case p.poked <- struct{}{}:
	default:
	}
}
