package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// lanePackages have the lanes that judge the whole system.
const lanePackages = "./oracle/differential ./oracle/faults ./oracle/zero"

// tryLanes returns a trial of a mutant against the fixed histories of every lane whose test matches a
// pattern. Its note lists the lanes that have caught the mutant.
func (t *tester) tryLanes(pattern string) func(context.Context, mutant) result {
	lanes := target{lanePackages, pattern}
	// Without -count, a package that the patch does not reach is not run again.
	run := func(ctx context.Context, goflags string) testRun {
		return t.test(ctx, lanes, []string{goflags, "ORACLE_FIXED_ONLY=1"})
	}
	var unpatched testRun
	var once sync.Once
	return func(ctx context.Context, m mutant) result {
		once.Do(func() { unpatched = run(ctx, t.goflags()) })
		if !unpatched.ok || len(unpatched.skips) > 0 {
			return result{verdict: setupError, note: "without the patch, a lane fails or is skipped", output: strings.Join(unpatched.skips, "\n") + unpatched.failures}
		}
		dir, err := os.MkdirTemp("", "mutant")
		if err != nil {
			return result{verdict: setupError, note: err.Error()}
		}
		defer os.RemoveAll(dir)
		goflags, failed := t.plant(m, dir)
		if failed != nil {
			return *failed
		}
		return judgeLanes(run(ctx, goflags))
	}
}

var propertyName = regexp.MustCompile(`(\w+)\.([\w-]+): fixed history \d+ of \d+ failed`)

// judgeLanes counts a lane only if it names a law. It goes by its property's name, or else by its test's.
func judgeLanes(run testRun) result {
	switch {
	case run.buildFailed:
		return result{verdict: buildError, output: run.output}
	case run.timedOut:
		return result{verdict: timedOut, output: run.output}
	}
	bySuite := map[string][]string{}
	for test, output := range run.failed {
		suite, lane := "tests", "`"+test+"`"
		if name := propertyName.FindStringSubmatch(output); name != nil {
			suite, lane = name[1], name[2]
		}
		if len(violatedLaws(output)) > 0 {
			bySuite[suite] = append(bySuite[suite], lane)
		}
	}
	if len(bySuite) == 0 {
		return result{verdict: survived}
	}
	var notes []string
	for _, suite := range slices.Sorted(maps.Keys(bySuite)) {
		notes = append(notes, "**"+suite+":** "+strings.Join(slices.Sorted(slices.Values(bySuite[suite])), ", "))
	}
	return result{verdict: caught, note: strings.Join(notes, ". ")}
}

// printMatrix prints a row of Markdown for each mutant, and reports whether each could be tried.
func printMatrix(w io.Writer, mutants []mutant, results []chan result) bool {
	fmt.Fprintln(w, "| mutant | bug | law | lanes that catch it |\n| --- | --- | --- | --- |")
	var faults strings.Builder
	for i, m := range mutants {
		r := <-results[i]
		if r.verdict == survived {
			r.note = "Only its own test, in `" + m.pkg + "`"
		} else if r.verdict != caught {
			fmt.Fprintf(&faults, "\n== %s: %s %s\n%s", m.name, r.verdict, r.note, r.output)
			r.note = string(r.verdict)
		}
		fmt.Fprintf(w, "| `%s` | %s | %s | %s |\n", m.name, m.bug, m.law, r.note)
	}
	fmt.Fprint(w, faults.String())
	return faults.Len() == 0
}
