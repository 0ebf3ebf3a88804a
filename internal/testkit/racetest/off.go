//go:build !race

package racetest

// Detector is whether the race detector is built in.
const Detector = false
