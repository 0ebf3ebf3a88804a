package authority

import (
	"maps"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A stream outlasts its credentials, so they are checked again before a poke. If they no longer show the same
// rows, that poke is held back. The stream acts on this only at its next keep-alive, which checks them in any
// case, so that not even the time of its answer tells of a write.

const (
	// trustFor is how long a check holds, so that a busy store does not multiply the calls of Authenticate.
	trustFor = time.Second
	// blindEvery is how often a stream without valid credentials is poked, whatever has been written.
	blindEvery = 5 * time.Second
)

// A pokeStream decides the events of one listener. It is for the goroutine of that request.
type pokeStream struct {
	*listener
	server  *Server
	request *http.Request
	hasID   bool

	checked time.Time        // when its credentials last passed
	woken   <-chan struct{}  // nil while pokes are held back
	quiet   <-chan time.Time // of the next keep-alive
	blind   <-chan time.Time // nil unless its credentials failed at the last keep-alive
}

// next waits for the next event.
func (p *pokeStream) next() string {
	clock := p.server.config.Clock
	for {
		select {
		case <-p.woken:
			if p.trusted() {
				return pokeEvent
			}
			p.woken = nil
		case <-p.lost:
			return lostEvent
		case <-p.blind:
			p.blind = clock.After(blindEvery)
			return pokeEvent
		case <-p.quiet:
			p.quiet = clock.After(wire.KeepAlive)
			return p.review()
		case <-p.ctx.Done():
			return endOfStream
		case <-p.server.stopped:
			return endOfStream
		}
	}
}

func (p *pokeStream) trusted() bool {
	if p.server.config.Clock.Now().Sub(p.checked).Abs() < trustFor {
		return true
	}
	_, same, err := p.check()
	return same && err == nil
}

// check authenticates the request again, and reports whether its caller sees what the watcher watches.
func (p *pokeStream) check() (who Identity, same bool, err error) {
	began := p.server.config.Clock.Now()
	who, err = p.server.identify(p.request)
	if err != nil {
		return who, false, err
	}
	watched, subject := p.server.listeners.following(p.listener)
	same = who.User == watched.User
	if same && !maps.Equal(who.Claims, watched.Claims) { // a claim such as an expiry changes no rows
		same, err = p.server.hub.SameView(p.ctx, subject(who), subject(watched))
	}
	if same {
		p.checked = began
	}
	return who, same, err
}

// review returns the event for the time of a keep-alive.
func (p *pokeStream) review() string {
	who, same, err := p.check()
	switch {
	case same && p.woken != nil:
		return keepAlive
	case same:
	case p.hasID:
		return endOfStream // such a client opens another, with its newest credentials
	case err == nil:
		err = p.watchAs(who)
	}
	if err == nil {
		p.woken, p.blind = p.watcher.Woken(), nil
		return pokeEvent
	}
	// The token may only have expired, while the client pulls with a new one. If this stream ended, an
	// EventSource would open it again with the old token, and give up for good at the 401.
	p.woken = nil
	if p.blind == nil {
		p.blind = p.server.config.Clock.After(blindEvery)
	}
	return pokeEvent
}

// watchAs gives a new identity to a stream that has no ID, and so is known to no other goroutine.
func (p *pokeStream) watchAs(who Identity) error {
	watcher, err := p.server.hub.Watch(p.ctx, p.subject(who))
	if err != nil {
		return err
	}
	p.watcher.Close()
	p.watcher, p.who = watcher, who
	return nil
}

// following returns the identity that l is poked for, and what would concern it under any.
func (ls *listeners) following(l *listener) (Identity, func(Identity) watch.Subject) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return l.who, l.subject
}
