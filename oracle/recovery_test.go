package oracle

// HeadAuthority: an expired claim does not replace the head.
// WarmPeer: a rotation changes nothing that another live claim reads or writes.
// FreshStorage: a new generation has a new physical ID and none of the old one's rows.
// ReloadDemands: after a rotation each active demand is requested once, and no retired row is visible.
//
// Two on-demand runs share a head, and one of them sleeps until its claim has expired. It must
// reload its demands into a private generation, while its peer goes on in the head and makes a new
// demand. The way back to the head is kept shut until both have been compared.

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

func TestRecovery(t *testing.T) {
	verify(t, campaign.Property[recovery]{
		Name: "run.private-recovery",
		Seed: 2111,
		Runs: 15,
		Fixed: []recovery{
			{SleeperLeads: true, Sleeper: []string{"a"}, Peer: []string{"b"}, NewDemand: "c"},
			{Sleeper: []string{"a", "b"}, Peer: []string{"b"}, NewDemand: "a", Cut: +1},
		},
		Generate: recoveries,
		Reach: campaign.Reach{Fixed: 2, States: []campaign.State{
			{Name: "the leader slept", Min: 4},
			{Name: "the follower slept", Min: 4},
			{Name: "a shared demand", Min: 2},
			{Name: "a new demand is loaded", Min: 4},
		}},
		Check: func(t *campaign.T, h recovery) error {
			for _, state := range h.states() {
				t.Visit(state)
			}
			return h.model().compare(h.drive(newRig(t)))
		},
	})
}

// Grammar

type recovery struct {
	SleeperLeads  bool
	Sleeper, Peer []string // the keys that each run watches
	NewDemand     string   // the key that the peer reads afterwards
	Cut           int      // where the clock leaps to, from the sleeper's expiry
}

var recoveries = rapid.Custom(func(t *rapid.T) recovery {
	key := rapid.SampledFrom(keys)
	return recovery{
		SleeperLeads: rapid.Bool().Draw(t, "sleeper leads"),
		Sleeper:      rapid.SliceOfNDistinct(key, 1, 2, rapid.ID).Draw(t, "sleeper"),
		Peer:         rapid.SliceOfNDistinct(key, 0, 2, rapid.ID).Draw(t, "peer"),
		NewDemand:    key.Draw(t, "new demand"),
		Cut:          rapid.SampledFrom([]int{0, +1, +500}).Draw(t, "cut"),
	}
})

func (h recovery) cutAt() int { return epoch + lifetime + h.Cut }

func (h recovery) isNew() bool {
	return !slices.Contains(slices.Concat(h.Sleeper, h.Peer), h.NewDemand)
}

func (h recovery) states() []string {
	states := []string{"the follower slept"}
	if h.SleeperLeads {
		states[0] = "the leader slept"
	}
	if slices.ContainsFunc(h.Peer, func(key string) bool { return slices.Contains(h.Sleeper, key) }) {
		states = append(states, "a shared demand")
	}
	if h.isNew() {
		states = append(states, "a new demand is loaded")
	}
	return states
}

// Model

// A side is how one run stands after the recovery, and after the server has changed every row.
type side struct {
	Role      string     // of the generation that it is bound to
	FirstHead bool       // whether that has the physical ID that the head had at the start
	Claims    []interval // on it
	Stored    stamps     // in it
	Visible   stamps     // to the run's live queries and reads
	Loads     []string   // that its source has been asked for since the cut
}

type recovered struct {
	sleeper, peer side
	returned      stamps // what the sleeper reads once it is back on the head
}

func (h recovery) model() recovered {
	want := recovered{
		sleeper: side{
			Role: "private", Claims: []interval{{h.cutAt(), h.cutAt() + lifetime}},
			Stored: stamped("after", h.Sleeper...), Visible: stamped("after", h.Sleeper...), Loads: slices.Sorted(slices.Values(h.Sleeper)),
		},
		peer: side{
			Role: "head", FirstHead: true, Claims: []interval{{epoch, epoch + peerLifetime}},
			Stored:  stamped("after", slices.Concat(h.Sleeper, h.Peer, []string{h.NewDemand})...),
			Visible: stamped("after", slices.Concat(h.Peer, []string{h.NewDemand})...),
		},
		returned: stamped("after", h.Sleeper...),
	}
	if h.isNew() {
		want.peer.Loads = []string{h.NewDemand}
	}
	return want
}

// Driver

// A watchingRun is an on-demand run with a live query for each of some keys.
type watchingRun struct {
	*cache.Run
	line    *line
	queries []func() ([]row, error, bool)
}

func (h recovery) drive(r *rig) (saw recovered) {
	var mayReturn atomic.Bool
	db := r.open(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if approachesHead(s) && !mayReturn.Load() {
			return errStayPrivate
		}
		return run()
	})
	server := &enginetest.Server{}
	server.Commit(puts(stamped("before", keys...))...)
	var sleeper, peer *watchingRun
	if h.SleeperLeads {
		sleeper = r.watch(db, server, lifetime, h.Sleeper)
	}
	if peer = r.watch(db, server, peerLifetime, h.Peer); sleeper == nil {
		sleeper = r.watch(db, server, lifetime, h.Sleeper)
	}
	head := r.file().physicalIDs[0]
	sleeper.line.asked()
	peer.line.asked()

	r.setClock(h.cutAt())
	r.await("the sleeper's next claim", func() bool {
		return slices.ContainsFunc(r.file().generations, func(g stored) bool {
			return slices.ContainsFunc(g.Claims, func(c interval) bool { return c.Acquired == h.cutAt() })
		})
	})
	if saw.peer.Role = r.file().generations[0].Role; saw.peer.Role != "head" {
		return saw // the peer would now wait to move too
	}
	r.find(sleeper.Run, h.Sleeper...)
	server.Commit(puts(stamped("after", keys...))...)
	do(sleeper.WaitFresh(r.ctx))
	do(peer.WaitFresh(r.ctx))
	found := r.find(peer.Run, h.NewDemand)
	saw.sleeper, saw.peer = r.sideOf(sleeper, head), r.sideOf(peer, head)
	maps.Copy(saw.peer.Visible, found)

	mayReturn.Store(true)
	do(sleeper.WaitFresh(r.ctx)) // it tries again at any change
	r.await("the sleeper's return", func() bool { return must(sleeper.Status(r.ctx)).PhysicalID == head })
	saw.returned = r.find(sleeper.Run, h.Sleeper...)
	return saw
}

func (r *rig) watch(db *process, server *enginetest.Server, lifetime int, keys []string) *watchingRun {
	w := &watchingRun{line: &line{server: server, mode: source.OnDemand}}
	w.Run = r.sync(db, w.line, millis(lifetime))
	for _, key := range keys {
		next, stop := iter.Pull2(cache.View[row](w.Run).Watch(r.ctx, demandFor(key)))
		w.queries, r.closers = append(w.queries, next), append(r.closers, stop)
	}
	w.nextResults()
	return w
}

func (w *watchingRun) nextResults() stamps {
	var all []row
	for _, next := range w.queries {
		rows, err, _ := next()
		all = append(all, must(rows, err)...)
	}
	return stampsOf(all)
}

func (r *rig) sideOf(w *watchingRun, firstHead string) side {
	physicalID, f := must(w.Status(r.ctx)).PhysicalID, r.file()
	g := f.generations[slices.Index(f.physicalIDs, physicalID)]
	s := side{Role: g.Role, FirstHead: physicalID == firstHead, Claims: g.Claims, Stored: g.Contents.Rows, Visible: w.nextResults()}
	s.Loads, _ = w.line.asked()
	return s
}

// Comparison

func (want recovered) compare(saw recovered) error {
	var law string
	switch {
	case saw.peer.Role != want.peer.Role || saw.peer.FirstHead != want.peer.FirstHead:
		law = "HeadAuthority"
	case !saw.peer.equal(want.peer):
		law = "WarmPeer"
	case saw.sleeper.FirstHead || !maps.Equal(saw.sleeper.Stored, want.sleeper.Stored):
		law = "FreshStorage"
	case !slices.Equal(saw.sleeper.Claims, want.sleeper.Claims):
		law = "HalfOpen"
	case !saw.sleeper.equal(want.sleeper) || !maps.Equal(saw.returned, want.returned):
		law = "ReloadDemands"
	default:
		return nil
	}
	return campaign.Violated(law, "the sleeper has %+v, want %+v; the peer has %+v, want %+v; back on the head the sleeper reads %v",
		saw.sleeper, want.sleeper, saw.peer, want.peer, saw.returned)
}

func (s side) equal(other side) bool {
	return s.Role == other.Role && s.FirstHead == other.FirstHead && slices.Equal(s.Claims, other.Claims) &&
		maps.Equal(s.Stored, other.Stored) && maps.Equal(s.Visible, other.Visible) && slices.Equal(s.Loads, other.Loads)
}
