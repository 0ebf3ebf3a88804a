package electric_test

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
		"TestTransactionsBecomeVisible",
		"TestASilentServerIsGivenUp",
		"TestAFirstLoadGoesOnFromItsLastChunk",
		"TestOnlyDemandedRowsAreFetchedAndFollowed",
		"TestMustRefetchShowsOldRowsAndThenNew",
		"TestAShapeThatIsGoneDuringALoadIsFollowedAgain",
		"TestProgressiveWaitsForALaggingLog",
	)
	return enginetest.Blank(t)
}
