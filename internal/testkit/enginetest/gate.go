package enginetest

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Gate holds or fails the calls that pass it. The zero value lets them through.
type Gate struct {
	Arrived   atomic.Int64 // calls so far
	Held      atomic.Int64 // calls that are waiting now
	Cancelled atomic.Int64 // calls whose context ended while they waited

	mu     sync.Mutex
	opened chan struct{} // nil while it is open
	err    error
}

// Shut holds the calls that come from now on.
func (g *Gate) Shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

// Open releases the calls that are held. They and later ones fail with err, if it is set.
func (g *Gate) Open(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
	}
	g.opened, g.err = nil, err
}

// Pass returns once the gate is open, or ctx has ended.
func (g *Gate) Pass(ctx context.Context) error {
	g.mu.Lock()
	opened, err := g.opened, g.err
	g.mu.Unlock()
	g.Arrived.Add(1)
	if opened == nil {
		return err
	}
	g.Held.Add(1)
	defer g.Held.Add(-1)
	select {
	case <-opened:
	case <-ctx.Done():
		g.Cancelled.Add(1)
		return ctx.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}
