package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

type verdict string

const (
	caught     verdict = "caught"      // the intended law failed
	passed     verdict = "passed"      // a harmless change did no harm
	skipped    verdict = "skipped"     // a test lacked what it needs, so nothing is known
	survived   verdict = "survived"    // the tests passed
	wrongLaw   verdict = "wrong law"   // only other laws failed
	falseAlarm verdict = "false alarm" // a law failed on a harmless change
	buildError verdict = "build error"
	setupError verdict = "setup error" // no law failed, no test ran, or the tests fail without the patch
	timedOut   verdict = "timeout"
	stalePatch verdict = "stale patch"
	badReplay  verdict = "bad replay" // caught, but the printed command did not do its job
	byChance   verdict = "by chance"  // said to be certain, but only a random seed caught it
)

type result struct {
	verdict      verdict
	note, output string
	took         time.Duration
}

// A testRun is what one go test -json said.
type testRun struct {
	ok, buildFailed, timedOut bool
	testsPassed               int
	skips                     []string          // why each test that skipped did so
	failures                  string            // the output of the tests that failed
	output                    string            // all but the output of the tests that passed
	failed                    map[string]string // the output of each test that failed, by its name
}

func parseRun(stream string, ok bool) testRun {
	run := testRun{ok: ok, failed: map[string]string{}}
	type test struct{ Package, Test string }
	type event struct {
		test
		Action, Output string
	}
	var events []event
	ended, lastLog := map[test]string{}, map[test]string{}
	for line := range strings.Lines(stream) {
		var e event
		if json.Unmarshal([]byte(line), &e) != nil {
			e = event{Output: line} // go's own complaints are plain text.
		}
		events = append(events, e)
		run.buildFailed = run.buildFailed || e.Action == "build-fail"
		run.timedOut = run.timedOut || strings.HasPrefix(e.Output, "panic: test timed out")
		if m := logLine.FindStringSubmatch(e.Output); m != nil {
			lastLog[e.test] = m[1]
		}
		switch {
		case e.Test == "":
		case e.Action == "pass":
			ended[e.test] = e.Action
			run.testsPassed++
		case e.Action == "fail":
			ended[e.test] = e.Action
		case e.Action == "skip":
			run.skips = append(run.skips, cmp.Or(lastLog[e.test], e.Test+" gave no reason"))
		}
	}
	var failures, output strings.Builder
	for _, e := range events {
		if ended[e.test] == "fail" {
			failures.WriteString(e.Output)
			run.failed[e.Test] += e.Output
		}
		if ended[e.test] != "pass" && !strings.HasPrefix(e.Output, "=== ") {
			output.WriteString(e.Output)
		}
	}
	run.failures, run.output = failures.String(), output.String()
	return run
}

var (
	logLine   = regexp.MustCompile(`^\s+\S+\.go:\d+: (.*)`)
	violation = regexp.MustCompile(`\blaw (\w+) violated: `)
	// notTheCause matches the lines of a campaign's report that may quote a violation without being one.
	notTheCause = regexp.MustCompile(`^\s*(later|log|history): |setup error: `)
)

func violatedLaws(output string) (laws []string) {
	for line := range strings.Lines(output) {
		m := violation.FindStringSubmatchIndex(line)
		if m != nil && !notTheCause.MatchString(line[:m[0]]) {
			laws = append(laws, line[m[2]:m[3]])
		}
	}
	slices.Sort(laws)
	return slices.Compact(laws)
}

func judge(m mutant, run testRun) result {
	laws := violatedLaws(run.failures)
	r := result{output: run.output}
	switch {
	case run.buildFailed:
		r.verdict = buildError
	case run.timedOut:
		r.verdict = timedOut
	case run.ok && len(run.skips) > 0: // even beside a pass, which may be that of its parent
		r.verdict, r.note = skipped, run.skips[0]
	case run.ok && run.testsPassed == 0:
		r.verdict, r.note = setupError, "no test ran"
	case run.ok && m.expect == expectHarmless:
		r.verdict, r.note = passed, "harmless"
	case run.ok:
		r.verdict = survived
	case m.law == noLaw:
		r.verdict = caught
	case len(laws) == 0:
		r.verdict, r.note = setupError, "it failed, but named no law"
	case m.expect == expectHarmless:
		r.verdict, r.note = falseAlarm, strings.Join(laws, ", ")
	case m.expect == expectCertain && onlyAtRandom(run.failures, m.law):
		r.verdict = byChance
	case slices.Contains(laws, m.law):
		r.verdict = caught
	default:
		r.verdict, r.note = wrongLaw, strings.Join(laws, ", ")
	}
	return r
}

// A counterexample is one failure report of a campaign.
type counterexample struct{ origin, law, history, command string }

var report = regexp.MustCompile(`(?s): ((?:fixed|generated|replayed) history[^\n]*) failed\n(.*?)\n *history: ([^\n]*)\n *replay: ([^\n]*)`)

func counterexamples(output string) (found []counterexample) {
	for _, m := range report.FindAllStringSubmatch(output, -1) {
		law := strings.Join(violatedLaws(m[2]), ", ")
		found = append(found, counterexample{origin: m[1], law: law, history: m[3], command: m[4]})
	}
	return found
}

// onlyAtRandom reports whether law has counterexamples, and all of them came from a random seed.
func onlyAtRandom(output, law string) bool {
	found := slices.DeleteFunc(counterexamples(output), func(c counterexample) bool { return c.law != law })
	seeded := func(c counterexample) bool { return !strings.Contains(c.origin, "(random-seed campaign") }
	return len(found) > 0 && !slices.ContainsFunc(found, seeded)
}

// shrunk returns the generated, shrunk counterexample to law.
func shrunk(output, law string) (counterexample, error) {
	for _, c := range counterexamples(output) {
		if c.law == law && strings.HasSuffix(c.origin, ", shrunk)") {
			return c, nil
		}
	}
	return counterexample{}, fmt.Errorf("no shrunk generated history broke %s", law)
}

// checkReplay judges the output of want's command.
func checkReplay(want counterexample, output string) error {
	got := counterexamples(output)
	switch {
	case len(got) != 1:
		return fmt.Errorf("the replay reported %d failures, not one", len(got))
	case got[0].history != want.history:
		return fmt.Errorf("the replay ran %s, not %s", got[0].history, want.history)
	case got[0].law != want.law:
		return fmt.Errorf("the replay did not break %s", want.law)
	case !strings.Contains(output, ": histories run: 1\n"):
		return fmt.Errorf("the replay of %s took more than one run", want.history)
	}
	return nil
}
