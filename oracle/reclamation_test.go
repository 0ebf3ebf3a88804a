package oracle

// SafeReclaim: a generation is reclaimed only when it is not a head and has no live claim. It is
// then reclaimed without being asked, and nothing brings it back.
//
// A straggler stays on a generation that stops being the head. A reclaim races with its writes,
// with new indexes and with new claims; either side may be held just ahead of the write lock while
// the other goes by. At the end a process that is asked for nothing must clear what is left.
//
// The model, the driver and the comparison of each step are the lifecycle's.

import (
	"context"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestReclamation(t *testing.T) {
	reach := campaign.Reach{Fixed: 5, States: []campaign.State{
		{Name: reclaimed, Min: 15},
		{Name: spared, Min: 5},
		{Name: lateWork, Min: 8},
		{Name: lateIndex, Min: 3},
	}}
	verify(t, campaign.Property[reclaimRace]{
		Name: "engine.reclamation",
		Seed: 2083,
		Runs: 30,
		Fixed: []reclaimRace{
			{Cut: -1, Late: []verb{commit, reset, stage, swap}},
			{Cut: 0, Staging: true, Late: []verb{stage, swap, reset, renew, acquireIndexed}},
			{Cut: 0, Held: "late work", StepBack: true, Late: []verb{commit, rotate}},
			{Cut: 0, Held: "reclaim", StepBack: true, Late: []verb{renew, commit}},
			{Cut: +1, Private: true, Held: "late work", Late: []verb{acquireIndexed, read}},
		},
		Generate: reclaimRaces,
		Reach:    reach,
		Check: func(t *campaign.T, h reclaimRace) error {
			tr := newTrial(t, reach)
			if err := tr.play(h.steps()); err != nil {
				return err
			}
			return tr.reclaimsUnasked()
		},
	})
}

// Grammar

type reclaimRace struct {
	Private  bool   // the straggler's generation is private, not retired
	Staging  bool   // it is half-way through a reset
	Cut      int    // the clock when the reclaim begins, from the straggler's expiry
	StepBack bool   // the clock is back before that expiry for the late work
	Late     []verb // what the straggler goes on to do
	Held     string // which side waits for the lock while the other goes by, if either
}

var reclaimRaces = rapid.Custom(func(t *rapid.T) reclaimRace {
	late := rapid.SampledFrom([]verb{commit, acquireIndexed, reset, renew, stage, swap, lead, read, rotate, acquire, release})
	return reclaimRace{
		Private:  rapid.Bool().Draw(t, "private"),
		Staging:  rapid.Bool().Draw(t, "staging"),
		Cut:      rapid.SampledFrom([]int{0, -1, +1}).Draw(t, "cut"),
		StepBack: rapid.Bool().Draw(t, "step back"),
		Late:     rapid.SliceOfN(late, 1, 6).Draw(t, "late"),
		Held:     rapid.SampledFrom([]string{"", "late work", "reclaim"}).Draw(t, "held"),
	}
})

func (h reclaimRace) steps() steps {
	straggler, rotator, reclaimer := actor(0), actor(1), actor(2)
	history := then(straggler.does(acquire), rotator.does(acquire, rotate))
	if h.Private {
		history = then(history, straggler.does(rotate))
	}
	history = then(history, straggler.does(lead, commit))
	if h.Staging {
		history = then(history, straggler.does(reset, stage))
	}
	history = then(history, tick(lifetime+h.Cut))

	var back steps
	if h.StepBack {
		back = tick(-10)
	}
	switch h.Held {
	case "reclaim":
		return then(history, reclaimer.does(reclaim).while(back, straggler.does(h.Late...)))
	case "late work":
		return then(history, straggler.does(h.Late[0]).while(reclaimer.does(reclaim), back), straggler.does(h.Late[1:]...))
	}
	return then(history, reclaimer.does(reclaim), back, straggler.does(h.Late...))
}

// Driver and comparison

// reclaimsUnasked lets every claim expire and opens the file with its background work awake.
// Only the head and its tables may stay.
func (tr *trial) reclaimsUnasked() error {
	if err := tr.play(tick(3 * lifetime)); err != nil {
		return err
	}
	tr.model.visit = func(string) {} // every history ends like this, so it counts for nothing
	tr.model.reclaim(true)
	tables := 1
	if tr.model.head.staged != nil {
		tables++
	}

	// Reclaiming ends by giving space back, whatever it has found to do.
	finished, finish := context.WithCancel(tr.ctx)
	defer finish()
	db := must(cache.Open(tr.ctx, tr.path, cache.Clock(tr.clock), cache.Connector(sqltap.Connector(
		func(_ context.Context, _ sqltap.Statement, run func() error) error {
			if calledFrom(".Shrink") {
				finish()
			}
			return run()
		}))))
	<-finished.Done()
	do(db.Close())

	if saw := tr.file().tables; saw != tables {
		return campaign.Violated("SafeReclaim", "left alone, the file keeps %d tables of rows, want %d", saw, tables)
	}
	return tr.compareFile(reclaim)
}
