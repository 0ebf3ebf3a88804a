package main

import (
	"fmt"
	"io"
	"strings"
)

// printTable prints each row as it arrives, and then the test output behind each unwanted verdict.
// It reports whether every mutant was skipped or got the wanted verdict.
func printTable(w io.Writer, mutants []mutant, results []chan result, verbose bool) bool {
	nameWidth, lawWidth := len("MUTANT"), len("LAW")
	for _, m := range mutants {
		nameWidth, lawWidth = max(nameWidth, len(m.name)), max(lawWidth, len(m.law))
	}
	row := func(mark, name, law string, v verdict, took, note string) {
		line := fmt.Sprintf("%-4s  %-*s  %-*s  %-11s  %4s  %s", mark, nameWidth, name, lawWidth, law, v, took, note)
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
	row("", "MUTANT", "LAW", "VERDICT", "TIME", "NOTE")

	var details strings.Builder
	marks := map[string]int{}
	for i, m := range mutants {
		r, mark := <-results[i], "FAIL"
		switch r.verdict {
		case m.wanted():
			mark = "ok"
		case skipped:
			mark = "skip"
		}
		marks[mark]++
		row(mark, m.name, m.law, r.verdict, fmt.Sprintf("%.0fs", r.took.Seconds()), r.note)
		if verbose || mark == "FAIL" {
			fmt.Fprintf(&details, "\n== %s: %s\n%s", m.name, m.bug, r.output)
		}
	}
	fmt.Fprintf(w, "%s\n%d of %d mutants as expected, %d skipped\n", details.String(), marks["ok"], len(mutants), marks["skip"])
	return marks["FAIL"] == 0
}
