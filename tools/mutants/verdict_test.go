package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// stream is what go test -json prints for a test that writes output and ends with action.
func stream(test, action, output string) string {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	for line := range strings.Lines(output + "\n") {
		_ = enc.Encode(map[string]string{"Action": "output", "Test": test, "Output": line})
	}
	_ = enc.Encode(map[string]string{"Action": action, "Test": test})
	return b.String()
}

func TestJudge(t *testing.T) {
	intended := campaign.Violated("HalfOpen", "admitted").Error()
	other := campaign.Violated("HalfOpenToo", "admitted").Error()
	fixed := stream("A", "fail", failure("fixed history 1 of 2", "HalfOpen", "{}"))
	lucky := stream("B", "fail", failure("generated history 3 of 9 (random-seed campaign, seed 7, shrunk)", "HalfOpen", "{}"))
	for name, c := range map[string]struct {
		stream, expect string
		ok             bool
		want           verdict
	}{
		"the intended law":          {stream: stream("A", "fail", "  a_test.go:9: step 2: "+intended), want: caught},
		"beside another":            {stream: stream("A", "fail", other) + stream("B", "fail", intended), want: caught},
		"another law":               {stream: stream("A", "fail", other), want: wrongLaw},
		"only in cleanup":           {stream: stream("A", "fail", other+"\n  later: "+intended), want: wrongLaw},
		"only in a log":             {stream: stream("A", "fail", "  log: "+intended), want: setupError},
		"quoted by a setup error":   {stream: stream("A", "fail", "  setup error: "+intended), want: setupError},
		"logged by a passing test":  {stream: stream("A", "pass", intended) + stream("B", "fail", "oops"), want: setupError},
		"a panic":                   {stream: stream("A", "fail", "panic: boom"), want: setupError},
		"go itself fails":           {stream: "go: no such flag\n", want: setupError},
		"no test matches":           {stream: stream("", "pass", "no tests to run"), ok: true, want: setupError},
		"every test is skipped":     {stream: stream("A", "skip", ""), ok: true, expect: expectHarmless, want: skipped},
		"only its parent passes":    {stream: stream("A/b", "skip", "") + stream("A", "pass", ""), ok: true, want: skipped},
		"caught beside a skip":      {stream: stream("A", "skip", "") + stream("B", "fail", intended), want: caught},
		"the tests pass":            {stream: stream("A", "pass", ""), ok: true, want: survived},
		"it does not compile":       {stream: stream("", "build-fail", "undefined: x"), want: buildError},
		"a timeout after the law":   {stream: stream("A", "fail", intended) + stream("B", "output", "panic: test timed out after 1s"), want: timedOut},
		"at random":                 {stream: lucky, want: caught},
		"certain":                   {stream: fixed + lucky, expect: expectCertain, want: caught},
		"certain, but at random":    {stream: lucky, expect: expectCertain, want: byChance},
		"harmless":                  {stream: stream("A", "pass", ""), ok: true, expect: expectHarmless, want: passed},
		"harmless, but a law fails": {stream: stream("A", "fail", intended), expect: expectHarmless, want: falseAlarm},
	} {
		if got := judge(mutant{law: "HalfOpen", expect: c.expect}, parseRun(c.stream, c.ok)); got.verdict != c.want {
			t.Errorf("%s: got %q, want %q", name, got.verdict, c.want)
		}
	}
}

func failure(origin, law, history string) string {
	return "    a_test.go:9: p: " + origin + " failed\n        law " + law + " violated: x\n        history: " + history + "\n        replay: go " + history + "\n"
}

func TestShrunk(t *testing.T) {
	fixed := failure("fixed history 1 of 2", "L", "[9]")
	c, err := shrunk(fixed+failure("generated history 3 of 9 (seed 1, shrunk)", "L", "[1]"), "L")
	if err != nil || c.command != "go [1]" {
		t.Errorf("got %+v, %v; want the generated history", c, err)
	}
	for _, output := range []string{
		fixed,
		fixed + failure("generated history 3 of 9 (seed 1, shrunk)", "M", "[1]"),
		fixed + failure("generated history 3 of 9 (seed 1, flaky)", "L", "[1]"),
	} {
		if c, err := shrunk(output, "L"); err == nil {
			t.Errorf("took %+v from\n%s", c, output)
		}
	}
}

func TestCheckReplay(t *testing.T) {
	const one = "p: histories run: 1\n"
	same := failure("replayed history", "L", "[1]")
	for output, good := range map[string]bool{
		same + one:                      true,
		"PASS\n":                        false,
		same + same + one:               false,
		same + "p: histories run: 12\n": false,
		failure("replayed history", "L", "[2]") + one: false,
		failure("replayed history", "M", "[1]") + one: false,
	} {
		if err := checkReplay(counterexample{law: "L", history: "[1]"}, output); (err == nil) != good {
			t.Errorf("got %v for\n%s", err, output)
		}
	}
}
