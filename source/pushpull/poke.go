package pushpull

import (
	"context"
	"io"
	"net/url"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

const (
	// noPokesPause is how long a server that has no pokes is left alone.
	noPokesPause = 5 * time.Minute
	// A longer event than pokeBytes ends the stream, which is a poke too.
	pokeBytes = 1 << 20
)

// pokes hears when to pull. Its stream stays open between waits, so that a poke which
// comes during a pull is kept for the next. Its methods are for one goroutine.
type pokes struct {
	clock    source.Clock
	listener *fetch.Listener
	poked    chan struct{} // holds at most one
	offline  bool          // a pull has failed since the last wait
}

func newPokes(ctx context.Context, clock source.Clock, client *fetch.Client, u *url.URL) *pokes {
	p := &pokes{clock: clock, poked: make(chan struct{}, 1)}
	p.listener = client.Listen(ctx, fetch.Subscription{URL: u, Read: p.read, Refused: noPokesPause})
	return p
}

// clear forgets the pokes so far. The pull that begins next covers them.
func (p *pokes) clear() {
	select {
	case <-p.poked:
	default:
	}
}

// wait returns at a poke, or at the latest when every has passed since pulledAt.
func (p *pokes) wait(ctx context.Context, pulledAt time.Time, every time.Duration) error {
	if wall.Now(p.clock).Before(pulledAt) {
		return nil // the clock has stepped back, so the last pull's age is unknown
	}
	poll := wall.Until(p.clock, pulledAt.Add(every))
	if p.offline { // only a pull that succeeded is followed by a wait, so the server is back
		p.offline = false
		p.listener.Hurry()
	}
	p.listener.Start()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.poked:
	case <-poll:
	}
	return nil
}

// read takes every event of one stream for a poke.
func (p *pokes) read(_ context.Context, stream io.Reader) error {
	p.poke()       // for whatever happened while nobody listened
	defer p.poke() // so that a pull finds out at once if the server has gone
	return fetch.ReadEvents(stream, pokeBytes, func(fetch.Event) error {
		p.poke()
		return nil
	})
}

func (p *pokes) poke() {
	select {
	case p.poked <- struct{}{}:
	default:
	}
}
