package zero

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// A group's tabs may reach different replicas. Each tab tells the other replicas its queries when it connects,
// and one that has tabs of that group answers with theirs. From then on both tell of every change.
// This matters because a tab without a socket takes over the store of another, and goes on calling its own
// queries complete. So a replica that may have missed a note has all its tabs begin again.

const (
	// collectEvery is how often a tab that knows of none elsewhere looks for notes that wait in the store.
	collectEvery = time.Second
	// answerTime is how long an open tab that is not here has to answer, before it is taken to have no socket.
	answerTime = time.Minute
)

// A tabNote has all the queries of one tab.
type tabNote struct {
	Group, Client string
	Patch         []zerowire.QueryOp
	At            time.Time
	New           bool // the tab has just connected, or may have missed a note
}

func (c *conversation) tell(ctx context.Context, isNew bool) error {
	note := tabNote{Group: c.groupID, Client: c.tab.client, Patch: c.group.patchOf(c.tab.client), At: c.server.Clock().Now(), New: isNew}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return c.server.Tell(ctx, text)
}

// greet tells of a tab that has connected. Where that takes a write, it does so only if the client has listed
// an open tab that is not here. One that opens later lists this one.
func (c *conversation) greet(ctx context.Context, open []string) error {
	if !c.group.hasAll(open) {
		c.answerBy = c.server.Clock().Now().Add(answerTime)
	} else if !c.server.Signals() && !c.group.isShared() {
		return nil
	}
	return c.tell(ctx, true)
}

// collect hears the notes that wait in the store.
func (c *conversation) collect(ctx context.Context) error {
	if c.group != nil && c.group.isShared() {
		return c.server.Collect(ctx, 0)
	}
	return c.server.Collect(ctx, collectEvery)
}

// tellChange tells of a change to the tab's queries, if another replica has asked by now or may be about to. It
// comes before the poke that has their rows, so that no tab shows a query of which the others have not been told.
func (c *conversation) tellChange(ctx context.Context) error {
	if err := c.server.Collect(ctx, 0); err != nil {
		return err
	}
	if !c.group.isShared() && !c.server.Clock().Now().Before(c.answerBy) {
		return nil
	}
	return c.tell(ctx, false)
}

func (g *group) hasAll(clients []string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(clients, func(client string) bool { return !g.here(client) })
}

// patchOf returns the patch that states all of a client's queries.
func (g *group) patchOf(client string) []zerowire.QueryOp {
	g.mu.Lock()
	defer g.mu.Unlock()
	patch := []zerowire.QueryOp{{Op: zerowire.OpClear}}
	for _, w := range g.wishes.byHash {
		if w.wantedBy(client) {
			args := slices.Concat([]byte("["), w.Args, []byte("]"))
			patch = append(patch, zerowire.QueryOp{Op: zerowire.OpPut, Hash: w.Hash, Name: w.Name, Args: args, TTL: new(float64(w.TTL))})
		}
	}
	return patch
}

func (g *group) isShared() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.shared
}

// Missed has every tab ask for the queries of the rest of its group.
func (gs *groups) Missed() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.byID {
		g.mu.Lock()
		for _, t := range g.tabs {
			ring(t.missed)
		}
		g.mu.Unlock()
	}
}

// Heard takes the note of a tab on another replica.
func (gs *groups) Heard(text []byte) {
	var note tabNote
	if json.Unmarshal(text, &note) != nil {
		return
	}
	gs.mu.Lock()
	g := gs.byID[note.Group]
	gs.mu.Unlock()
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if note.New || !g.shared {
		for _, t := range g.tabs {
			ring(t.asked)
		}
	}
	g.shared = true
	if !g.here(note.Client) {
		g.apply(note.Client, note.Patch, note.At) // its own replica tells it of any errors
	}
}
