// Package racetest fits the tests to the race detector, under which they are several times slower.
// Importing it makes -race imply -short. A short test takes fewer rows and rounds. It is skipped only
// if its size is its point, and never merely because the detector is on.
package racetest

import "testing"

// Short reports whether a test should use fewer rows and rounds: with -short, and under the detector.
func Short() bool { return testing.Short() }

// Size returns full, or short if [Short].
func Size[T any](full, short T) T {
	if Short() {
		return short
	}
	return full
}
