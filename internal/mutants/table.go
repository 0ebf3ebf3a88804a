package main

import (
	"fmt"
	"io"
	"strings"
)

// printTable prints each row as it arrives, and then the test output behind each unwanted verdict.
// It reports whether every verdict was the wanted one.
func printTable(w io.Writer, mutants []mutant, results []chan result, verbose bool) bool {
	nameWidth, lawWidth := len("MUTANT"), len("LAW")
	for _, m := range mutants {
		nameWidth, lawWidth = max(nameWidth, len(m.name)), max(lawWidth, len(m.law))
	}
	row := func(mark, name, law string, v verdict, note string) {
		line := fmt.Sprintf("%-4s  %-*s  %-*s  %-11s  %s", mark, nameWidth, name, lawWidth, law, v, note)
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
	row("", "MUTANT", "LAW", "VERDICT", "NOTE")

	var details strings.Builder
	good := 0
	for i, m := range mutants {
		r, mark := <-results[i], "FAIL"
		if r.verdict == m.wanted() {
			good++
			mark = "ok"
		}
		row(mark, m.name, m.law, r.verdict, r.note)
		if verbose || r.verdict != m.wanted() {
			fmt.Fprintf(&details, "\n== %s: %s\n%s", m.name, m.bug, r.output)
		}
	}
	fmt.Fprintf(w, "%s\n%d of %d mutants as expected\n", details.String(), good, len(mutants))
	return good == len(mutants)
}
