package sourcetest

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

func lacking(h Harness, c Capability, reason string) Harness {
	h.Lacks[c] = reason
	return h
}

func declaring(h Harness, c Capability) Harness {
	delete(h.Lacks, c)
	return h
}

func TestHostileAdaptersFailAtTheirCheckpoints(t *testing.T) {
	t.Parallel()
	eager := func(f flaw) Harness { return toyHarness(source.Eager, f) }
	onDemand := func(f flaw) Harness { return toyHarness(source.OnDemand, f) }
	cases := []struct {
		name       string
		harness    Harness
		law, scene string
		at         checkpoint
	}{
		{"settles without rows", onDemand(settlesWithoutRows), "AppliedSettlement", "overlapping loads", atReady},
		{"empty success in an early reset", onDemand(emptySuccessInReset), "AppliedSettlement", "a reset ahead of loads", atReady},
		{"swaps in an older whole set", toyHarness(source.Progressive, ignoresServed), "AppliedSettlement", "loads while buffering", atCommit},
		{"only claims ordered loading", declaring(onDemand(honest), OrderedLoading), "AppliedSettlement", "an ordered load", atLoad},
		{"ignores its context", onDemand(ignoresContext), "Cancellation", "cancelled while held", atCancel},
		{"swallows cancellation", onDemand(swallowsCancellation), "Cancellation", "cancelled while held", atCancel},
		{"only claims not to cancel", lacking(eager(honest), Cancellation, "untrue"), "Cancellation", "cancelled while held", atCancel},
		{"ready after one page", eager(readyAfterOnePage), "Readiness", "a first load", atReady},
		{"blocks on the server after a restart", eager(asksInDescribe), "Readiness", "a stored copy and a silent server", atWarmStart},
		{"changes its identity", eager(changesIdentity), "Readiness", "a stored copy and a silent server", atWarmStart},
		{"fetches, then subscribes", eager(subscribesLate), "Freshness", "a change between the listing and the stream", atFresh},
		{"overstays its window", eager(cachesTooLong), "Freshness", "changes that nobody asks for", atWindow},
		{"never resumes", eager(neverResumes), "Freshness", "resuming from a position", atResume},
		{"keeps half a reset", eager(keepsHalfAReset), "AtomicReset", "a server's reset that is cut off", atCommit},
		{"clears, then fills", eager(clearsThenFills), "AtomicReset", "a server's reset that is cut off", atCommit},
		{"ignores write errors", eager(ignoresWriteErrors), "AtomicReset", "a resync whose second write fails", atCommit},
		{"never unsubscribes", onDemand(neverUnsubscribes), "UnloadOwnership", "unloading everything", atUnload},
		{"unsubscribes twice", onDemand(unsubscribesTwice), "UnloadOwnership", "unloading everything", atUnload},
		{"unsubscribes other demands", onDemand(unsubscribesAll), "UnloadOwnership", "unloading beside other demands", atFresh},
		{"leaves a request open", eager(leavesARequest), "CleanRestart", "closed at rest", atClose},
		{"confirms early", eager(confirmsEarly), "ConfirmAfterApply", "a mutation", atConfirm},
		{"replays old rows", onDemand(replaysOldRows), "Freshness", "an effect on a quiet server", atEffect},
		{"fails when the server is full", onDemand(failsWhenFull), "SubsetsApart", "more subsets than the server follows", atRead},
		{"fails with a refused subset", onDemand(failsWithARefusedSubset), "SubsetsApart", "a subset refused later", atFresh},
		{"cuts a long list short", onDemand(cutsLongLists), "SubsetsApart", "a long list of values", atRead},
		{"caps a window", onDemand(capsWindows), "WholeWindow", "a window under pending mutations", atRead},
	}
	calibrated, controlled := map[string]bool{}, map[string]bool{}
	for _, c := range cases {
		if calibrated[c.law] && racetest.Short() {
			continue
		}
		calibrated[c.law] = true
		if name := "honest in " + c.scene; !controlled[name] && c.at != atLoad && !racetest.Short() {
			controlled[name] = true
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if report := playScene(t, toyHarness(c.harness.Mode, honest), c.law, c.scene); report != "" {
					t.Error(report)
				}
			})
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			report := playScene(t, c.harness, c.law, c.scene)
			want := fmt.Sprintf("law %s violated: in %q at checkpoint %q: ", c.law, c.scene, c.at)
			if lines := strings.Split(report, "\n"); len(lines) < 2 || !strings.Contains(lines[1], want) || strings.Contains(report, "timed out") {
				t.Errorf("want a first failure with %s\ngot: %s", want, report)
			}
		})
	}
	for _, l := range laws() {
		if !calibrated[l.name] {
			t.Errorf("no hostile adapter breaks %s", l.name)
		}
	}
}

func TestAnAdapterThatCannotCancelPassesIfItSaysSo(t *testing.T) {
	t.Parallel()
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		h := lacking(toyHarness(mode, ignoresContext), Cancellation, "its client takes no context")
		for law, scene := range map[string]string{"Cancellation": "cancelled while held", "CleanRestart": "closed during the first load"} {
			if report := playScene(t, h, law, scene); report != "" {
				t.Error(report)
			}
		}
	}
}

func TestFalseDeclarationsAreRefused(t *testing.T) {
	t.Parallel()
	without := func(h Harness, edit func(*Backend)) Harness {
		start := h.Start
		h.Start = func(t testing.TB, gate *Gate) Backend {
			b := start(t, gate)
			edit(&b)
			return b
		}
		return h
	}
	eager := func() Harness { return toyHarness(source.Eager, honest) }
	wrongMode := eager()
	wrongMode.Mode = source.OnDemand
	for want, h := range map[string]Harness{
		"lacks holds, but":         lacking(eager(), Holds, "untrue"),
		"lacks resets, but":        lacking(eager(), Resets, "untrue"),
		"lacks transactions, but":  lacking(eager(), Transactions, "untrue"),
		"lacks buffering, but":     lacking(toyHarness(source.Progressive, honest), Buffering, "untrue"),
		"shows no resets":          without(eager(), func(b *Backend) { b.Reset = nil }),
		"shows no subscriptions":   without(toyHarness(source.OnDemand, honest), func(b *Backend) { b.Acquired = nil }),
		"needs Insert, Update and": without(eager(), func(b *Backend) { b.Delete = nil }),
		`and its source "eager"`:   wrongMode,
	} {
		if report := playScene(t, h, "CleanRestart", "closed at rest"); !strings.Contains(report, want) {
			t.Errorf("want a failure with %q, got: %s", want, report)
		}
	}
	idle := without(eager(), func(b *Backend) { b.Reset = func() error { return nil } })
	if report := playScene(t, idle, "AtomicReset", "a server's reset whose second write fails"); !strings.Contains(report, "did not start over") {
		t.Errorf("a Reset that does nothing gave: %s", report)
	}
	for want, h := range map[string]Harness{
		"without a reason": lacking(eager(), Resume, " "),
		"not a capability": lacking(eager(), "flight", "no wings"),
		"needs a Name":     {Mode: source.Eager},
		"use source.Eager": {Name: "toy", Start: eager().Start},
	} {
		if err := h.validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

// playScene runs the fixed histories of one scene as Run does, and returns the failures.
func playScene(t *testing.T, h Harness, lawName, sceneName string) string {
	l := laws()[slices.IndexFunc(laws(), func(l law) bool { return l.name == lawName })]
	l.scenes = slices.DeleteFunc(l.scenes, func(s scene) bool { return s.name != sceneName })
	p := l.property(h, false)
	p.Runs, p.Generate = 1, rapid.Just(p.Fixed[0]) // so that there is nothing to shrink
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { campaign.Run(r, p) })
	if running.Wait(); r.skipped {
		t.Skip("ORACLE_PROPERTY selects another property")
	}
	return strings.Join(r.failures, "\n")
}

// A recorder keeps failures to itself.
type recorder struct {
	testing.TB
	failures []string
	skipped  bool
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Skipf(string, ...any) {
	r.skipped = true
	runtime.Goexit()
}
