package oracle

// HalfOpen: a claim admits work only while now < expiry.
// AdmitFirst: no generation-specific statement runs under a claim that has not been found live.
// HeadAuthority: only a live claim on the head replaces it.
// HonestEvidence: only a whole replacement makes evidence complete; subsets never do.
//
// A managed run is held between taking its claim and resuming under it, while the clock moves to a
// cut around the expiry. If the claim has died the run must take another on the same head, by
// itself. The app must see no difference: stored rows at once, and then only the changes fetched.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

func TestStartup(t *testing.T) {
	verify(t, campaign.Property[startup]{
		Name: "run.startup-expiry",
		Seed: 2099,
		Runs: 20,
		Fixed: []startup{
			{Warm: true, Rows: 2, Query: 1, Cut: -1},
			{Warm: true, Rows: 2, Query: 1, Cut: 0},
			{Warm: true, Rows: 2, Query: 3, Cut: +1, OnDemand: true},
			{Rows: 2, Query: 2, Cut: 0},
		},
		Generate: startups,
		Reach: campaign.Reach{Fixed: 4, States: []campaign.State{
			{Name: "live", Min: 3},
			{Name: "expired on a cold file", Min: 3},
			{Name: "expired on a warm file", Min: 4},
		}},
		Check: func(t *campaign.T, h startup) error {
			t.Visit(h.state())
			return h.model().compare(h.drive(newRig(t)))
		},
	})
}

// Grammar

type startup struct {
	OnDemand bool
	Warm     bool // an earlier run has stored the rows, which the server has changed since
	Rows     int
	Query    int // which claim query the run is held at, from the first after it took the claim
	Cut      int // where the clock moves to, from the claim's expiry
}

var startups = rapid.Custom(func(t *rapid.T) startup {
	return startup{
		OnDemand: rapid.Bool().Draw(t, "on demand"),
		Warm:     rapid.Bool().Draw(t, "warm"),
		Rows:     rapid.IntRange(0, 3).Draw(t, "rows"),
		Query:    rapid.IntRange(1, 3).Draw(t, "query"),
		Cut:      rapid.SampledFrom([]int{-1, 0, +1, +500}).Draw(t, "cut"),
	}
})

func (h startup) cutAt() int { return epoch + lifetime + h.Cut }

func (h startup) state() string {
	switch {
	case h.Cut < 0:
		return "live"
	case h.Warm:
		return "expired on a warm file"
	}
	return "expired on a cold file"
}

// Model

type started struct {
	acquired   []int    // when each claim in the file was taken
	roles      []string // of the generations in the file
	evidence   string   // of the head
	unadmitted string   // one that ran under the first claim after it had expired
	offline    stamps   // what a read gives before the source has answered, on a warm file
	resumed    bool     // the first pull went on from a stored token
	online     stamps   // what a read gives after
}

func (h startup) model() started {
	want := started{acquired: []int{epoch}, roles: []string{"head"}, resumed: h.Warm, online: stamped("changed", keys[:h.Rows]...)}
	if !(interval{epoch, epoch + lifetime}).live(h.cutAt()) {
		want.acquired = []int{h.cutAt()}
	}
	if want.evidence = "complete"; h.OnDemand {
		want.evidence = "unknown"
	}
	if h.Warm {
		want.offline = stamped("stored", keys[:h.Rows]...)
	}
	return want
}

// Driver

func (h startup) drive(r *rig) (saw started) {
	server, mode := &enginetest.Server{}, source.Eager
	if h.OnDemand {
		mode = source.OnDemand
	}
	server.Commit(puts(stamped("stored", keys[:h.Rows]...))...)
	if h.Warm {
		earlier := r.sync(r.open(nil), &line{server: server, mode: mode}, time.Minute)
		r.find(earlier, everything)
		do(earlier.Close())
	}
	server.Commit(puts(stamped("changed", keys[:h.Rows]...))...)

	online, connect := context.WithCancel(r.ctx)
	defer connect()
	l := &line{server: server, mode: mode, before: func(context.Context, enginetest.Call) error {
		<-online.Done()
		return nil
	}}
	pause := &startupPause{startup: h, rig: r, underFirst: map[int64]bool{}}
	run := r.sync(r.open(pause.hook), l, millis(lifetime))
	if pause.seen() < h.Query {
		panic("the run started without the claim query that it was to be held at")
	}
	if h.Warm {
		saw.offline = r.find(run, everything)
	}
	connect()
	do(run.WaitFresh(r.ctx))
	saw.online = r.find(run, everything)

	_, tokens := l.asked()
	saw.resumed = tokens[0] != ""
	for _, g := range r.file().generations {
		saw.roles, saw.evidence = append(saw.roles, g.Role), g.Contents.Evidence
		for _, c := range g.Claims {
			saw.acquired = append(saw.acquired, c.Acquired)
		}
	}
	do(run.Close())
	saw.unadmitted = pause.unadmitted
	return saw
}

// A startupPause moves the clock at one of a run's claim queries, and watches what follows.
type startupPause struct {
	startup
	*rig

	mu         sync.Mutex
	claimed    bool           // the transaction that took the first claim has committed
	first      any            // that claim's ID, as its queries give it
	queries    int            // of it, since
	underFirst map[int64]bool // by connection: its transaction has asked for that claim since the cut
	unadmitted string
}

func (p *startupPause) seen() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queries
}

func (p *startupPause) hook(_ context.Context, s sqltap.Statement, run func() error) error {
	p.mu.Lock()
	switch text := (statement{s}); {
	case text.Begins():
		p.underFirst[s.Conn] = false
	case text.Commits():
		p.claimed = p.first != nil
	case text.queriesClaim() && !p.claimed:
		p.first = s.Args[0].Value
	case text.queriesClaim() && s.Args[0].Value == p.first:
		if p.queries++; p.queries == p.Query {
			p.setClock(p.cutAt())
		}
		p.underFirst[s.Conn] = p.queries >= p.Query
	case text.generationSpecific() && p.underFirst[s.Conn] && p.Cut >= 0:
		p.unadmitted = s.SQL
	}
	p.mu.Unlock()
	return run()
}

// Comparison

func (want started) compare(saw started) error {
	switch {
	case !slices.Equal(saw.roles, want.roles):
		return campaign.Violated("HeadAuthority", "the generations are %q, want %q", saw.roles, want.roles)
	case !slices.Equal(saw.acquired, want.acquired):
		return campaign.Violated("HalfOpen", "the claims were taken at %v, want %v", saw.acquired, want.acquired)
	case saw.evidence != want.evidence:
		return campaign.Violated("HonestEvidence", "the evidence is %s, want %s", saw.evidence, want.evidence)
	case saw.unadmitted != want.unadmitted:
		return campaign.Violated("AdmitFirst", "under the expired claim, the run ran %q", saw.unadmitted)
	case !maps.Equal(saw.offline, want.offline) || !maps.Equal(saw.online, want.online):
		return campaign.Violated("AtomicCommit", "reads gave %v and then %v, want %v and then %v", saw.offline, saw.online, want.offline, want.online)
	case saw.resumed != want.resumed:
		return campaign.Violated("AtomicCommit", "resuming from a stored token is %v, want %v", saw.resumed, want.resumed)
	}
	return nil
}
