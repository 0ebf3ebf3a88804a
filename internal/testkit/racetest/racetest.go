// Package racetest fits the tests to the race detector, under which SQLite in Go is ten to
// twenty times slower. There a test first shrinks, and is skipped only if it gives the
// detector nothing new to see. Nothing is skipped once -run is given, so -run . runs them all.
package racetest

import (
	"flag"
	"slices"
	"strings"
	"testing"
)

// Short reports whether a test should use fewer rows and rounds: with -short, and under the detector.
func Short() bool { return Detector || testing.Short() }

// Size returns full, or short if [Short].
func Size[T any](full, short T) T {
	if Short() {
		return short
	}
	return full
}

// Sparing reports whether slow tests are left out: under the detector, unless -run was given.
func Sparing() bool { return Detector && flag.Lookup("test.run").Value.String() == "" }

// Skip skips t if [Sparing].
func Skip(t testing.TB, why string) {
	t.Helper()
	if Sparing() {
		t.Skipf("slow under the race detector, and %s; name it with -run to run it", why)
	}
}

// Only is [Skip] for all but the named tests, their parents and their subtests. A rig calls it
// with the tests that between them take each of a package's concurrent paths.
func Only(t testing.TB, names ...string) {
	t.Helper()
	own := t.Name() + "/"
	related := func(name string) bool { return strings.HasPrefix(own, name+"/") || strings.HasPrefix(name, own) }
	if !slices.ContainsFunc(names, related) {
		Skip(t, "other tests take its concurrent paths")
	}
}
