//go:build linux || darwin

package faults

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/oracle/internal/history"
)

var (
	elleDir  = flag.String("elle", "", "a directory that gets each run's history, for Elle")
	faultLog = flag.Bool("faults", false, "log the faults of runs that pass too")
)

// A lane is a property over scripts that draw on one menu of faults.
type lane struct {
	name  string
	menu  []fault
	runs  int
	fixed []script
	setup
	// noTour says that fixed scripts, its own or other lanes', have every fault of the menu.
	noTour bool
}

func each(kinds []string, places ...string) (all []fault) {
	for _, at := range places {
		for _, kind := range kinds {
			all = append(all, fault{Kind: kind, At: at})
		}
	}
	return all
}

// around puts each fault before and after.
func around(faults []fault) (all []fault) {
	for _, f := range faults {
		all = append(all, f, fault{f.Kind, f.At, true})
	}
	return all
}

func lanes() []lane {
	fail, signals, failOrKill := []string{"fail"}, []string{"kill", "stop"}, []string{"fail", "kill"}
	clientCommits := []string{"enqueue-commit", "attempt-commit", "accept-commit", "patch-commit"}
	all := []lane{
		{name: "faults.server", runs: 1, noTour: true, fixed: pruning(), menu: slices.Concat(
			[]fault{{Kind: "kill", At: "server"}, {Kind: "cut", At: "link"}},
			each([]string{"prune"}, "server-history", "server-old-history"),
		)},
		{name: "faults.clients", runs: 1, fixed: staleLeader(), menu: slices.Concat(
			each(signals, "leader", "follower"),
			[]fault{{Kind: "evict", At: "cache"}},
			around(each([]string{"stop"}, "attempt-commit", "patch-commit")),
		)},
		{name: "faults.commits", runs: 1, menu: around(each(failOrKill, append(clientCommits, "server-push-commit", "server-pull-commit")...))},
		{name: "faults.storage", runs: 1, menu: slices.Concat(
			each(fail, "statement", "server-push-statement", "server-pull-statement", "server-rollback"),
			each([]string{"fill", "limit"}, "disk", "server-disk"),
		)},
		{name: "faults.network", runs: 1, fixed: oldAnswers(), menu: slices.Concat(
			around(each([]string{"drop", "delay"}, "push", "pull")),
			around(each([]string{"cut"}, "push")),
			[]fault{{"cut", "pull", true}, {"truncate", "pull", true}, {"replay", "push", true}, {"replay", "pull", true}},
		)},
		{name: "faults.clocks", runs: 1, fixed: rewinds(), menu: each([]string{"advance", "rewind"}, "clock", "server-clock")},
	}
	combined := lane{name: "faults.combined", runs: 2, noTour: true, fixed: []script{cutOffThroughRestart()}}
	for _, l := range all {
		combined.menu = append(combined.menu, l.menu...)
	}
	onDemand := lane{name: "faults.on-demand", runs: 1, noTour: true, setup: setup{onDemand: true}, menu: combined.menu, fixed: tour([]fault{
		{"drop", "push", true}, {"kill", "patch-commit", true}, {"truncate", "pull", true}, {Kind: "stop", At: "leader"},
		{Kind: "prune", At: "server-history"}, {Kind: "advance", At: "clock"}, {Kind: "kill", At: "server"},
	})}
	postgres := lane{name: "faults.postgres", runs: 1, noTour: true, setup: setup{postgres: true}, fixed: tour([]fault{
		{"kill", "server-push-commit", true}, {"fail", "server-push-commit", false}, {Kind: "fail", At: "server-rollback"},
		{Kind: "fail", At: "server-pull-statement"}, {"replay", "push", true}, {Kind: "prune", At: "server-history"},
	})}
	// The disk under PostgreSQL is not the test's to fill.
	postgres.menu = slices.DeleteFunc(slices.Clone(combined.menu), func(f fault) bool { return f.At == "server-disk" })
	zero := lane{name: "faults.zero", runs: 2, noTour: true, setup: setup{zero: true}, fixed: slices.Concat(pruning(), staleLeader(), tour([]fault{
		{"drop", "push", false}, {"drop", "push", true}, {"replay", "push", true}, {"cut", "pull", true}, {"truncate", "pull", true},
		{"kill", "patch-commit", false}, {"kill", "patch-commit", true}, {"kill", "attempt-commit", true},
		{"kill", "server-push-commit", true}, {"fail", "server-push-commit", true}, {Kind: "fail", At: "server-rollback"},
		{Kind: "fail", At: "server-pull-statement"}, {Kind: "evict", At: "cache"}, {Kind: "advance", At: "clock"},
	}))}
	// A socket cannot give an old answer to a new request.
	zero.menu = slices.DeleteFunc(slices.Clone(combined.menu), func(f fault) bool { return f == fault{"replay", "pull", true} })
	return append(all, combined, onDemand, postgres, zero)
}

func on(machine string, keys ...string) placed { return placed{machine, write{Append: keys}} }

// cutOffThroughRestart keeps two clients cut off while the server fails a commit and then
// restarts. One has mutations waiting, and the other loses a shelf.
func cutOffThroughRestart() script {
	return script{
		{fault: fault{Kind: "cut", At: "link"}, Cache: reader, Lasts: 3},
		{fault: fault{Kind: "cut", At: "link"}, Cache: alone, Lasts: 2, Hide: map[string]string{reader: "s"}},
		{fault: fault{Kind: "fail", At: "server-push-commit"}, Cache: shared, Writes: []placed{on(alone, "p2", "t1")}},
		{fault: fault{Kind: "kill", At: "server"}, Cache: shared},
	}
}

func pruning() []script {
	cutOff := step{fault: fault{Kind: "cut", At: "link"}, Cache: reader, Lasts: 2}
	restart := step{fault: fault{Kind: "kill", At: "server"}, Cache: shared}
	prune := func(what string, n int) step { return step{fault: fault{Kind: "prune", At: what}, Cache: alone, N: n} }
	caughtUp := step{fault: fault{Kind: "prune", At: "server-history"}, Cache: alone, Marker: true}
	deletes := cutOff
	deletes.Writes = []placed{{"server", write{Append: []string{"s2"}, Delete: []string{"d1"}}}}
	return []script{
		// All history goes and the server restarts, and the cookie must still rise.
		{deletes, prune("server-history", 0), restart},
		// The reader's cookie is the oldest that is kept, so it must get a patch that lacks nothing.
		{caughtUp, {fault: cutOff.fault, Cache: reader, Lasts: 3}, deletes, prune("server-old-history", 1), restart},
	}
}

// staleLeader wakes a leader with an old response, once another has led.
func staleLeader() []script {
	return []script{{
		{fault: fault{"delay", "pull", true}, Cache: shared, Lasts: 1},
		{fault: fault{Kind: "stop", At: "leader"}, Cache: shared},
	}}
}

// oldAnswers give each cache the answer to its first pull again, several times. A client that took
// one would go back only until its next pull, and on a busy machine no reader may look that soon.
func oldAnswers() []script {
	var steps script
	for _, cache := range slices.Repeat([]string{shared, alone, reader}, 3) {
		steps = append(steps, step{fault: fault{"replay", "pull", true}, Cache: cache})
	}
	return []script{steps}
}

// rewinds step a clock back past the start of a wait, which must not last that much longer.
func rewinds() []script {
	return []script{
		{{fault: fault{Kind: "limit", At: "disk"}, Cache: reader}, {fault: fault{Kind: "rewind", At: "clock"}, Cache: reader}},
		{{fault: fault{Kind: "rewind", At: "clock"}, Cache: shared}, {fault: fault{Kind: "stop", At: "leader"}, Cache: shared}},
	}
}

// tour returns scripts in which each fault of a menu strikes with nothing in its way.
func tour(menu []fault) (all []script) {
	var steps script
	for i, f := range menu {
		s := step{fault: f, Cache: f.caches()[i/2%len(f.caches())], N: 6 * (i % 2)}
		switch i % 4 {
		case 0:
			s.Writes = []placed{on(alone, "p1", "t1", "d2"), {shared, write{Append: []string{"p2", "s2"}, Refuse: true}}}
		case 1:
			s.Hide = map[string]string{shared: "t", reader: "s"}
		case 2:
			s.Writes = []placed{{shared, write{Append: []string{"p2", "s2"}, Delete: []string{"d2"}}}}
		case 3:
			s.Hide = map[string]string{reader: "t"}
		}
		steps = append(steps, s)
	}
	return slices.Collect(slices.Chunk(steps, 24))
}

func TestLanes(t *testing.T) {
	if racetest.Short() {
		t.Skip("TestOneScript stands in for the lanes")
	}
	for i, l := range lanes() {
		t.Run(l.name[len("faults."):], func(t *testing.T) {
			t.Parallel()
			if l.postgres {
				pgtest.URL(t) // which skips the lane if there is no server
			}
			campaign.Run(t, l.property(t, uint64(i+1)))
		})
	}
}

func (l lane) property(outer *testing.T, seed uint64) campaign.Property[script] {
	p := campaign.Property[script]{Name: l.name, Seed: seed, Runs: l.runs, Fixed: l.fixed, Generate: scripts(l.menu)}
	if !l.noTour {
		p.Fixed = append(p.Fixed, tour(l.menu)...)
	}
	// Each fault of a fixed script must strike.
	var states []string
	for _, s := range slices.Concat(p.Fixed...) {
		if state := s.String(); !slices.Contains(states, state) {
			states, p.Reach.States = append(states, state), append(p.Reach.States, campaign.State{Name: state, Min: 1})
		}
	}
	p.Reach.Fixed = len(p.Fixed)
	runs := 0
	p.Check = func(t *campaign.T, s script) error {
		h, struck := play(logTo(t, outer), l.setup, s)
		for _, f := range struck {
			if slices.Contains(states, f.String()) {
				t.Visit(f.String())
			}
		}
		if runs++; *elleDir != "" {
			if err := os.WriteFile(filepath.Join(*elleDir, fmt.Sprintf("%s-%d.edn", l.name, runs)), []byte(history.Elle(h)), 0o644); err != nil {
				return err
			}
		}
		return history.Check(h)
	}
	return p
}

// A logger sends a history's log to the test, where a campaign would keep it for a failure.
type logger struct {
	testing.TB
	outer *testing.T
}

func (l logger) Logf(format string, args ...any) { l.outer.Logf(format, args...) }

func logTo(t *campaign.T, outer *testing.T) testing.TB {
	if *faultLog {
		return logger{t, outer}
	}
	return t
}

// TestOneScript is small enough for the race detector, which watches the children too.
func TestOneScript(t *testing.T) {
	t.Parallel()
	s := script{
		{fault: fault{"drop", "push", true}, Cache: shared, Hide: map[string]string{reader: "s"}},
		{fault: fault{"kill", "patch-commit", true}, Cache: shared},
	}
	h, struck := play(t, setup{}, s)
	if err := history.Check(h); err != nil || len(struck) != len(s) {
		t.Fatalf("%v struck: %v", struck, err)
	}
}
