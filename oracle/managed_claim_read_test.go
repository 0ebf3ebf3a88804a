package oracle

// HalfOpen: a claim admits work only while now < expiry.
// AdmitFirst: a transaction validates its claim before any generation-specific statement, and
// reads the clock after the claim's row has come back.
// PositionOnly: resuming without rows runs no row query.
//
// A real resume is held inside its transaction, just ahead of its claim query, while the clock
// moves to a cut around the claim's expiry. A peer that claimed later reads afterwards.

import (
	"context"
	"errors"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestManagedClaimRead(t *testing.T) {
	verify(t, campaign.Property[claimRead]{
		Name: "sqlite-resume.managed-claim-read",
		Seed: 2056,
		Runs: 30,
		Fixed: []claimRead{
			{PeerDelay: 50, Cut: -1, Stored: 2, WithRows: true},
			{PeerDelay: 50, Cut: -1, Stored: 2},
			{PeerDelay: 50, Cut: 0, Stored: 2, WithRows: true},
			{PeerDelay: 50, Cut: 0, Stored: 2},
			{PeerDelay: 50, Cut: +1, Stored: 2, WithRows: true},
			{PeerDelay: 50, Cut: +1, Stored: 2},
		},
		Generate: claimReads,
		// Each minimum needs a generated history, and is low enough for nearly any ORACLE_SEED.
		Reach: campaign.Reach{Fixed: 6, States: []campaign.State{
			{Name: "live with rows", Min: 2},
			{Name: "live without rows", Min: 2},
			{Name: "at the expiry", Min: 3},
			{Name: "past the expiry", Min: 4},
		}},
		Check: func(t *campaign.T, h claimRead) error {
			t.Visit(h.state())
			return h.compare(h.model(), h.drive(newRig(t)))
		},
	})
}

// Grammar

type claimRead struct {
	PeerDelay int  // from the first claim to the peer's
	Cut       int  // where the clock moves to, from the first claim's expiry
	Stored    int  // rows in the generation
	WithRows  bool // whether the resume asks for them
}

// The shortest delay is longer than the latest cut, so the peer is live at every one.
var claimReads = rapid.Custom(func(t *rapid.T) claimRead {
	return claimRead{
		PeerDelay: rapid.IntRange(10, 80).Draw(t, "peer delay"),
		Cut:       rapid.SampledFrom([]int{-9, -1, 0, +1, +9}).Draw(t, "cut"),
		Stored:    rapid.IntRange(0, 3).Draw(t, "stored"),
		WithRows:  rapid.Bool().Draw(t, "with rows"),
	}
})

func (h claimRead) cutAt() int { return epoch + lifetime + h.Cut }

func (h claimRead) stored() contents {
	return contents{Rows: stamped("stored", keys[:h.Stored]...), Token: "offset 7", Metadata: "schema 2", Version: 1, Evidence: "complete"}
}

func (h claimRead) state() string {
	switch {
	case h.Cut > 0:
		return "past the expiry"
	case h.Cut == 0:
		return "at the expiry"
	case h.WithRows:
		return "live with rows"
	}
	return "live without rows"
}

// Model

// A reading is a claim, and what a resume under it gave.
type reading struct {
	Claim    interval
	Refused  bool
	Contents contents
}

type readings struct {
	first, peer reading
	ran         transcript // by the first resume; only the driver has it
}

func (h claimRead) model() readings {
	read := func(acquired int, withRows bool) reading {
		r := reading{Claim: interval{acquired, acquired + lifetime}}
		if r.Refused = !r.Claim.live(h.cutAt()); !r.Refused {
			r.Contents = h.stored()
		}
		if !withRows {
			r.Contents.Rows = nil
		}
		return r
	}
	return readings{first: read(epoch, h.WithRows), peer: read(epoch+h.PeerDelay, true)}
}

// Driver

func (h claimRead) drive(r *rig) (saw readings) {
	var watching bool
	cut := sync.OnceFunc(func() { r.setClock(h.cutAt()) })
	db := r.open(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if s := (statement{s}); watching {
			saw.ran = append(saw.ran, s)
			if s.queriesClaim() {
				cut()
			}
		}
		return run()
	})
	brief := cache.Lifetime(millis(lifetime))
	first := must(db.Claim(r.ctx, collection, identity, brief))
	r.load(first, h.stored())

	r.setClock(epoch + h.PeerDelay)
	peer := must(r.open(nil).Claim(r.ctx, collection, identity, brief))

	watching = true
	saw.first = r.read(first, h.WithRows)
	cut() // the peer reads at the cut even if the first resume never asked for its claim
	saw.peer = r.read(peer, true)
	return saw
}

func (r *rig) read(claim *cache.Claim, withRows bool) reading {
	resume := claim.Resume
	if withRows {
		resume = claim.ResumeWithRows
	}
	snapshot, err := resume(r.ctx)
	if !errors.Is(err, cache.ErrExpired) {
		do(err)
	}
	return reading{Claim: intervalOf(claim.Interval()), Refused: err != nil, Contents: contentsOf(snapshot)}
}

// Comparison

func (h claimRead) compare(want, saw readings) error {
	early, specific, rows := saw.ran.unadmitted(), saw.ran.first(statement.generationSpecific), saw.ran.first(statement.touchesRows)
	switch {
	case saw.first.Claim != want.first.Claim || saw.peer.Claim != want.peer.Claim:
		return campaign.Violated("HalfOpen", "the claims are %v and %v, want %v and %v",
			saw.first.Claim, saw.peer.Claim, want.first.Claim, want.peer.Claim)
	case early != "":
		return campaign.Violated("AdmitFirst", "ahead of its claim query, the resume ran %q", early)
	case saw.first.Refused != want.first.Refused:
		return campaign.Violated("HalfOpen", "at %d, under a claim that expires at %d, refused is %v",
			h.cutAt(), want.first.Claim.Expiry, saw.first.Refused)
	case want.first.Refused && specific != "":
		return campaign.Violated("AdmitFirst", "the expired resume ran %q", specific)
	case !h.WithRows && rows != "":
		return campaign.Violated("PositionOnly", "a resume without rows ran %q", rows)
	case !saw.first.Contents.equal(want.first.Contents):
		return campaign.Violated("AtomicCommit", "the resume gave %+v, want %+v", saw.first.Contents, want.first.Contents)
	case saw.peer.Refused || !saw.peer.Contents.equal(want.peer.Contents):
		return campaign.Violated("WarmPeer", "the peer read %+v, want %+v", saw.peer, want.peer)
	case h.WithRows && !want.first.Refused && rows == "":
		return errors.New("rows were read, but no row query was recognised: PositionOnly could not fail")
	}
	return nil
}
