package pushpull

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/wire"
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

	// An authority pokes a stream only for the queries of the last pull that has named it.
	opening string                 // the ID of the stream that is being opened, for the listener's goroutine
	stream  atomic.Pointer[string] // that of the open one
	edition atomic.Int64           // rises whenever the server must take note of the queries
	group   string
	queries []wire.Query
}

func newPokes(ctx context.Context, clock source.Clock, client *fetch.Client, u *url.URL) *pokes {
	p := &pokes{clock: clock, poked: make(chan struct{}, 1)}
	p.listener = client.Listen(ctx, fetch.Subscription{URL: u, Header: p.newStream, Read: p.read, Refused: noPokesPause})
	return p
}

func (p *pokes) newStream() http.Header {
	p.opening = rand.Text()
	return http.Header{wire.ListenerHeader: {p.opening}}
}

// header returns the header by which a pull names the open stream, or nil if there is none.
func (p *pokes) header(group string, queries []wire.Query) http.Header {
	if group != p.group || !slices.EqualFunc(queries, p.queries, identical) {
		p.group, p.queries = group, queries
		p.edition.Add(1)
	}
	id := p.stream.Load()
	if id == nil {
		return nil
	}
	return http.Header{wire.ListenerHeader: {fmt.Sprint(*id, " ", p.edition.Load())}}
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
	p.stream.Store(new(p.opening))
	p.poke()       // for whatever happened while nobody listened
	defer p.poke() // so that a pull finds out at once if the server has gone
	defer p.stream.Store(nil)
	return fetch.ReadEvents(stream, pokeBytes, func(event fetch.Event) error {
		if event.Type == wire.Lost {
			p.edition.Add(1)
		}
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
