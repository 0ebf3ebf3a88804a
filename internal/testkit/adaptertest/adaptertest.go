// Package adaptertest runs the conformance suite on this module's own adapters.
package adaptertest

import (
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// unasked is the replay path of one history of the scene "changes that nobody asks for": a filter
// and a window are watched while the server changes a row and deletes another.
const unasked = "eNotjDELwkAMhXd_xZH5ENRB6Cy4ieAoHc427RVrUpIcRUr_u1Gc8sj73qdcpMFtJ6iZUHWzwK1BQqigyYl61GA5WSB-cPs" +
	"OSZ8aOhaIcMtpQoXqDt0wGn5f80Atz1B7aal3xyHCqchAvWMLXMoLql2Es3CZfunKLtj7TYJkzq_xjx19iSOaS0wKrvX6AUjuN98"

// Conform checks the harnesses against every law, and against their rows in the manual. It makes t
// parallel, except where [racetest.Sparing] has it play only one history for each harness.
func Conform(t *testing.T, harnesses ...sourcetest.Harness) {
	t.Helper()
	if racetest.Sparing() {
		t.Setenv("ORACLE_PROPERTY", "source.freshness")
		t.Setenv("ORACLE_PATH", unasked)
	} else {
		t.Parallel()
	}
	sourcetest.CheckTable(t, "../../docs/sources/adapters.md", harnesses...)
	sourcetest.Run(t, harnesses...)
}
