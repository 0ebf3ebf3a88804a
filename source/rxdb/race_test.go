package rxdb_test

import (
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
)

// rigPath returns the file for a rig. Under the race detector it skips all tests but these,
// which between them take each of the adapter's concurrent paths.
func rigPath(t testing.TB) string {
	t.Helper()
	racetest.Only(t,
		"TestProtocol/changes_come_unasked",
		"TestProtocol/an_offline_edit_loses_a_race",
		"TestStreamAppliesRecordedEventsWithoutAPull",
		"TestStreamLosesNoEventThatAnotherHasPassed",
		"TestStreamThatEndsIsPulledForAndOpenedAgain",
		"TestStreamWaitEndsWithItsContext",
	)
	return enginetest.Blank(t)
}
