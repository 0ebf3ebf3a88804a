package oracle

import (
	"cmp"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/oracle/internal/simulation"
)

var (
	simulateFor = flag.Duration("simulate", 0, "have TestSimulation try new seeds for this long")
	histories   = flag.Int("histories", 0, "how many histories TestSimulation plays in each world, in place of its few")
	withKinds   = flag.String("with", "", "kinds of step, such as lag,copy, for every history of TestSimulation to have more of")
	onlyLaw     = flag.String("law", "", "have TestSimulation pass over the histories that break another law first")
	showGates   = flag.Bool("gates", false, "list each gate in the log of a failed simulation")
)

// simulationRuns shares out some 20 s. The worlds that push, and those that load subsets, have the most to go wrong.
var simulationRuns = map[simulation.World]int{
	simulation.PushPull: 10, simulation.PushPullOnDemand: 14,
	simulation.Electric: 6, simulation.ElectricOnDemand: 6, simulation.ElectricProgressive: 4,
	simulation.Poll: 4, simulation.PollPages: 4, simulation.PollSubsets: 4, simulation.Log: 8,
}

const allSimulationRuns = 60

func TestSimulation(t *testing.T) {
	reached, played := map[string]bool{}, 0
	var with []simulation.Kind
	for kind := range strings.FieldsFuncSeq(*withKinds, func(r rune) bool { return r == ',' }) {
		with = append(with, simulation.Kind(kind))
	}
	for _, world := range simulation.Worlds() {
		t.Run(string(world), func(t *testing.T) {
			p := campaign.Property[simulation.History]{
				Name: "simulation." + string(world), Seed: 1, Runs: cmp.Or(*histories, racetest.Size(simulationRuns[world], 1)),
				Generate: simulation.Histories(world, with...), Shrink: simulation.Shrink,
				Check: func(history *campaign.T, h simulation.History) error {
					outcome := simulate(t, history, h)
					for _, situation := range outcome.Reached {
						reached[situation] = true
					}
					played++
					if v, broken := errors.AsType[*campaign.Violation](outcome.Err); broken && *onlyLaw != "" && v.Law != *onlyLaw {
						return nil
					}
					return outcome.Err
				},
			}
			if *simulateFor == 0 {
				campaign.Run(t, p, campaign.OneSeed())
			}
			share := *simulateFor * time.Duration(simulationRuns[world]) / allSimulationRuns
			for end := time.Now().Add(share); time.Now().Before(end); {
				p.Seed = rand.Uint64()
				campaign.Run(t, p, campaign.OneSeed())
			}
		})
	}
	t.Logf("%d histories", played)
	for _, situation := range simulation.Situations() {
		if played == allSimulationRuns && *histories == 0 && with == nil && !reached[situation] {
			t.Errorf("none of %d histories has reached %q", played, situation)
		}
	}
}

// simulate plays a history, and logs how it came to a failure.
func simulate(t *testing.T, history *campaign.T, h simulation.History) simulation.Outcome {
	outcome := simulation.Run(t, history.TempDir(), h)
	// A busy machine can make a run stray from its seed's schedule, so a replay has a few tries.
	for tries := 1; outcome.Err == nil && tries < 5 && os.Getenv("ORACLE_PATH") != ""; tries++ {
		outcome = simulation.Run(t, history.TempDir(), h)
	}
	for _, event := range outcome.Trace {
		if outcome.Err != nil && (*showGates || !event.AtAGate) {
			history.Log(event)
		}
	}
	return outcome
}

// A trace has the instant and the call stack of each gate, and all that the app has seen. A run strays from
// it only if the Go runtime preempts a goroutine at a bad moment, so such a run is made again. A
// random choice in the engine would give nearly every run a trace of its own.
func TestSimulationHasOneTraceForOneSeed(t *testing.T) {
	if racetest.Detector {
		t.Skip("the race detector shuffles the goroutines that are ready to run")
	}
	const alike, mostRuns = 3, 40
	for _, world := range []simulation.World{simulation.PushPullOnDemand, simulation.Electric, simulation.PollPages} {
		h := simulation.Histories(world).Example(1)
		h.Steps = h.Steps[:min(len(h.Steps), 40)]
		var traces [][]simulation.Event
		for same := 0; same < alike; {
			if len(traces) == mostRuns {
				t.Fatal(campaign.Violated("ExactReplay", "%s: no %d of %d runs of one history have one trace", world, alike, mostRuns))
			}
			outcome := simulation.Run(t, t.TempDir(), h)
			if outcome.Err != nil {
				t.Fatal(outcome.Err)
			}
			traces, same = append(traces, outcome.Trace), 0
			for _, trace := range traces {
				if slices.Equal(trace, outcome.Trace) {
					same++
				}
			}
		}
		t.Logf("%s: %d of %d runs have one trace of %d events", world, alike, len(traces), len(traces[len(traces)-1]))
		h.Seed++
		if other := simulation.Run(t, t.TempDir(), h); slices.Equal(other.Trace, traces[0]) {
			t.Errorf("%s: another seed has the same trace", world)
		}
	}
}
