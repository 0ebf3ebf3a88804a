//go:build race

package racetest

import (
	"flag"
	"testing"
)

// Detector is whether the race detector is built in.
const Detector = true

// This runs before the command line is parsed, so -short=false still asks for the full sizes.
func init() {
	testing.Init()
	_ = flag.Set("test.short", "true") // Init has defined the flag, and this is a boolean
}
