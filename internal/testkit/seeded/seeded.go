// Package seeded runs properties on the same cases every time, so that a run of the tests passes or
// fails by the code alone. To look for new failures, give -rapid.seed=0 and a high -rapid.checks.
package seeded

import (
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// A flag is the only way to seed rapid. This runs before the command line is parsed, which so overrides it.
func init() {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1") // rapid has defined the flag, and this is a number
	}
}

// Check is [rapid.Check] from the fixed seed.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
