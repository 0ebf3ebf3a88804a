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
// A note that is lost costs only the rows that one tab would have stored for another.

// A tabNote has all the queries of one tab.
type tabNote struct {
	Group, Client string
	Patch         []zerowire.QueryOp
	At            time.Time
	New           bool // the tab has just connected
}

func (c *conversation) tell(ctx context.Context, isNew bool) error {
	note := tabNote{Group: c.groupID, Client: c.tab.client, Patch: c.group.patchOf(c.tab.client), At: c.server.Clock().Now(), New: isNew}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return c.server.Tell(ctx, text)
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

func (gs *groups) hear(text []byte) {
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
