package cache_test

import (
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
)

// rigPath returns the file for a rig. Under the race detector it skips all tests but these,
// which between them take each path on which goroutines share something.
func rigPath(t testing.TB) string {
	t.Helper()
	racetest.Only(t,
		// Leading, following and keeping a claim.
		"TestFollowerSeesItsLeadersStatusAndTakesOver",
		"TestAFollowerSeesHowMuchItsLeaderHasReceived",
		"TestPermanentFailureResignsAndKeepsRowsReadable",
		"TestRunRenewsItsClaim",
		"TestRunRecoversFromExpiryAndResumes",
		"TestWaitFreshIsNotAnsweredByAPullBegunBeforeIt",
		"TestIncompatibleTokenRotatesAndLoadsAgain",
		"TestWallClockJumpEndsALongPoll",
		"TestFollowMovesToTheNewestReadyHeadOfItsScope",
		"TestRouteByIDDropsNoticesReadBeforeARotation",

		// Live queries.
		"TestWatchFollowsAFilter/eager",
		"TestWindowRefillsAndMoves/on-demand",
		"TestReactGoesOnAfterAFailureOnlyIfItCanTellOfIt",
		"TestLiveQueryEnds",
		"TestDiffsTellWhatEachRowDid",
		"TestRelationsAcrossTablesAndCollections/eager",
		"TestJoinAsksLazilyByKey",

		// Demands.
		"TestEqualDemandsShareALoad",
		"TestCancellationEndsALoad",
		"TestFailedLoadIsRetriedDuringALongPoll",
		"TestChangeDuringALoadIsNotLost",
		"TestResetReloadsEachActiveDemandOnce",
		"TestIdleSubsetsAreEvictedOldestFirst",
		"TestInvalidateDuringALoadLoadsAgain",
		"TestRotationReloadsEachActiveDemandOnce",
		"TestProgressiveServesSubsetsWhileTheWholeSetFails",
		"TestTwoRunsThatWakeOfflineBothHaveTheirRows",

		// The outbox: shared commits, rebases and the sender.
		"TestOutboxConcurrentMutationsShareCommits",
		"TestOutboxConcurrentMutatorsOfOneRowLoseNothing",
		"TestOutboxOneCallersTroubleSparesTheOthersInItsCommit",
		"TestOutboxCommitThatFailsFailsEveryCallerInIt",
		"TestOutboxRebasesOnEachCommit",
		"TestOutboxMutatorHoldsNoLockAndRunsAgainIfRowsMove",
		"TestOutboxResendDuringARebaseGetsItsEffects",
		"TestOutboxNumbersHaveNoGapAcrossProcesses",
		"TestOutboxBacksOffAndSaysWhy",
		"TestWaitAllConfirmedLooksPastARolledBackMutation",
		"TestOutboxFollowerSendsForALeaderThatCannot",
		"TestOutboxRefusalArrivesByPullWhenItsReplyIsLost",
		"TestOutboxMatchIsNotShownARowThatOnlyAMutationTouched",

		// Hooks.
		"TestEventsOfARun",
		"TestAnEventLoopMayCallAnything",
		"TestEventsEndWithTheirContext",
		"TestLoadsAndPushesAreSpans",
		"TestATraceHookMayWriteToTheFile",
		"TestATraceHookThatWaitsForItsOwnRequestIsLeftBehind",

		// Cancelling and closing.
		"TestCancellationNeverLeavesTheWriteLockHeld",
		"TestFrozenWriterMakesOthersBusyButNotBlind",
		"TestSQLEndsWithItsContext",
		"TestBackupIsOneSnapshot",
		"TestDropEndsTheCollectionsRunsAndNoOthers",
		"TestCloseLeavesNoLoadAndTheNextRunAsksAgain",
		"TestCleanRestartLeavesNoGoroutineAndNothingReady",
	)
	return enginetest.Blank(t)
}
