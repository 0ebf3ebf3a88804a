package zero

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// The tabs of a browser form a group. Each has a socket, and when that closes it may take over the rows
// that another has stored. So each is sent the rows of all the group's queries, also of tabs that are
// away. A replica knows a group only while one of its tabs is connected; in between, its cookies do.

// mostTabs bounds a group's clients that have a socket here, and also those that keep their queries without one.
const mostTabs = 64

// A tab is a client with a socket, as the rest of its group sees it.
type tab struct {
	client   string
	changed  chan struct{} // holds one if it may need a poke
	asked    chan struct{} // holds one if another replica wants to know its queries
	missed   chan struct{} // holds one if a note from another replica may have been lost
	replaced chan struct{} // is closed when its client has opened another socket
	results  results
}

func newTab(client string) *tab {
	return &tab{
		client: client, changed: make(chan struct{}, 1), asked: make(chan struct{}, 1), missed: make(chan struct{}, 1),
		replaced: make(chan struct{}), results: results{held: map[zerowire.MutationID]bool{}},
	}
}

func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// groups are those with a tab on this replica.
type groups struct {
	mu   sync.Mutex
	byID map[string]*group
}

type group struct {
	id    string
	users int // under the lock of its groups

	mu     sync.Mutex
	tabs   map[string]*tab // by client
	wishes wishList
	shared bool // it has had a tab on another replica
}

// acquire returns a group whose user is known to be the caller's. The caller releases it.
func (gs *groups) acquire(id string) *group {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gs.byID[id] == nil {
		gs.byID[id] = &group{id: id, tabs: map[string]*tab{}, wishes: wishList{byHash: map[string]wish{}}}
	}
	gs.byID[id].users++
	return gs.byID[id]
}

func (gs *groups) release(g *group) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g.users--
	if g.users == 0 {
		delete(gs.byID, g.id)
	}
}

// join adds a tab, with the queries that its cookie has.
func (g *group) join(t *tab, remembered []wish) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.tabs[t.client]
	if old == nil && len(g.tabs) >= mostTabs {
		return refuse(zerowire.ServerOverloaded, "the client group is past the limit of %d connected tabs; close some", mostTabs)
	}
	g.remember(remembered)
	if old != nil {
		close(old.replaced)
	}
	g.tabs[t.client] = t
	return nil
}

// remember adds the queries of a cookie that the group lacks. Its tabs know better what they want themselves.
func (g *group) remember(wishes []wish) {
	for _, w := range wishes {
		if _, known := g.wishes.byHash[w.Hash]; known || g.wishes.makeRoom(w, g.here) != nil {
			continue
		}
		w.Clients = slices.DeleteFunc(slices.Clone(w.Clients), g.here)
		g.wishes.set(w)
	}
}

func (g *group) leave(t *tab) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.tabs[t.client] == t {
		delete(g.tabs, t.client)
	}
}

func (g *group) here(client string) bool { return g.tabs[client] != nil }

func (g *group) ringAll() {
	for _, t := range g.tabs {
		ring(t.changed)
	}
}

// current returns the group's queries for a tab that is about to be poked, and when the next will expire.
func (g *group) current(t *tab, now time.Time) ([]wish, time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-t.changed:
	default:
	}
	return g.wishes.current(now)
}

// change applies a checked patch to a tab's queries, and returns the errors of those that cannot be had.
func (g *group) change(t *tab, patch []zerowire.QueryOp, now time.Time) []zerowire.QueryError {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.tabs[t.client] != t {
		return nil
	}
	return g.apply(t.client, patch, now)
}

func (g *group) apply(client string, patch []zerowire.QueryOp, now time.Time) (turnedDown []zerowire.QueryError) {
	own := func(other string) bool { return other == client }
	for i, op := range slices.Backward(patch) {
		if op.Op == zerowire.OpClear { // which undoes all before it
			g.wishes.releaseAll(own, now)
			patch = patch[i+1:]
			break
		}
	}
	for _, op := range patch {
		switch op.Op {
		case zerowire.OpDel:
			g.wishes.release(op.Hash, own, now)
		default:
			w, err := wishOf(op)
			if err == nil {
				err = g.wishes.add(client, w, g.here)
			}
			if err != nil {
				g.wishes.remove(op.Hash) // or what it stood for before would pass for its answer
				refusal := queryError(op.Hash, op.Name, err.Error())
				if errors.Is(err, errCrowded) {
					refusal.Details = detailsOf(zerowire.TooManyQueries)
				}
				turnedDown = append(turnedDown, refusal)
			}
		}
	}
	g.limitAbsent(now)
	g.ringAll()
	return turnedDown
}

// limitAbsent bounds the group of a client that never says which others are gone.
func (g *group) limitAbsent(now time.Time) {
	if absent := g.absent(); len(absent) > mostTabs {
		g.drop(absent, now)
	}
}

// absent returns the clients that want a query and have no socket here.
func (g *group) absent() map[string]bool {
	absent := map[string]bool{}
	for _, w := range g.wishes.byHash {
		for _, client := range w.Clients {
			if !g.here(client) {
				absent[client] = true
			}
		}
	}
	return absent
}

// keepOnly forgets the clients that are neither here nor listed.
func (g *group) keepOnly(active []string, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	gone := g.absent()
	for _, client := range active {
		delete(gone, client)
	}
	g.drop(gone, now)
}

func (g *group) forget(clients []string, now time.Time) {
	gone := map[string]bool{}
	for _, client := range clients {
		gone[client] = true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drop(gone, now)
}

func (g *group) drop(gone map[string]bool, now time.Time) {
	g.wishes.releaseAll(func(client string) bool { return gone[client] }, now)
	for _, t := range g.tabs {
		t.results.settle(func(id zerowire.MutationID) bool { return gone[id.Client] })
	}
	g.ringAll()
}

// settle has some results of mutations deleted from the store of each tab.
func (g *group) settle(done func(zerowire.MutationID) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, t := range g.tabs {
		if t.results.settle(done) {
			ring(t.changed)
		}
	}
}
