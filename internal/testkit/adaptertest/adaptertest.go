// Package adaptertest runs the conformance suite on this module's own adapters.
package adaptertest

import (
	"testing"

	"github.com/claimcache/claimcache/source/sourcetest"
)

// Conform checks the harnesses against every law, and against their rows in the manual. It makes t parallel.
func Conform(t *testing.T, harnesses ...sourcetest.Harness) {
	t.Helper()
	t.Parallel()
	sourcetest.CheckTable(t, "../../docs/sources/adapters.md", harnesses...)
	sourcetest.Run(t, harnesses...)
}
