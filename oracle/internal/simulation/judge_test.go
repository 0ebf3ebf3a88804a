package simulation

import (
	"slices"
	"testing"
)

// A run of another version keeps a mutation's effects, and on demand it may not store the row that one patches.
func TestAKeptPatchMayShowNothingOnlyInAPartialCopy(t *testing.T) {
	var rows table
	rows[0] = newRow("a", 2, 5, "b", 0)
	moved := effects{{key: "a", fields: map[string]int{"g": 0}}}
	m := &mutation{op: op{ID: 1, Verb: take, B: 2}, version: 1, runs: []effects{moved}}
	for world, want := range map[World]bool{PushPull: false, PushPullOnDemand: true} {
		l := &life{process: &process{sim: &sim{History: History{World: world}}}, file: &file{}}
		outcomes := l.outcomes(state{rows: rows}, m, rows, question{})
		if got := slices.Contains(outcomes, rows); got != want || !slices.Contains(outcomes, rows.with(moved)) {
			t.Errorf("%s: the unpatched row is allowed: %v, want %v; the outcomes are %v", world, got, want, outcomes)
		}
	}
}
