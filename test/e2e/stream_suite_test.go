package e2e

import (
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// TestOnAStream runs a few tests of each feature again, with a stream in the queue's place.
// All would take too long for every change, and make test-streams runs them.
func TestOnAStream(t *testing.T) {
	t.Parallel()
	for _, test := range []func(*testing.T){
		TestBatchesFillUpToTheirLimits,
		TestMultiStatusAnswersForEachMessage,
		TestBadMessageTakesNoGoodOneAlong,
		TestRateLimitSpacesRequests,
		TestAFilteredMessageCostsNoRequestAndNoCopy,
		TestFailuresEndInTheDeadQueue,
		TestRetriesInPlaceGoOnCountingAfterAReconnect,
		TestRetryAfterIsKept,
		TestATenantThatMustWaitStopsNoOther,
		TestLaterIsGivenUpAndAReplayStartsAnew,
		TestOrderHoldsThroughRandomFailuresAndReconnects,
		TestFailingKeyHoldsUpOnlyItselfUntilItIsDead,
		TestNewConcurrencyDoesNotWaitForALongJob,
		TestAttemptsInPlaceCarryOverAReload,
		TestParkedMessagesKeepTheirOrderAcrossALostConnection,
		TestParkedMessagesOfABatchedQueueArrive,
		TestAFailingTenantIsHeldAloneAndOutlivesAKill,
		TestGoodMessagesPassARunOfBadOnes,
		TestExportAndImportGiveTheSameMessageAsAReplay,
		TestDecompressLeavesCopiesAsPublished,
		TestLongHoldLeavesTheMessagesToAReplicaThatWorks,
		TestConcurrencyIsBoundedAndConnectionsAreKept,
		TestRequestIsTheSameOnARetry,
		TestSlowMessageHoldsUpNoAck,
		TestWaitingMessageTakesNoWorkerAndOutlivesTheProcess,
		TestShutdownRepeatsNothing,
		TestOrderedQueueFinishesBeforeTheStandbyTakesOver,
		TestRefusalsLowerTheWindowAndItShows,
		TestAPauseReachesEveryReplicaAndOutlastsThem,
		TestAPausedKeyIsSetAsideAndOutlastsKills,
		TestBacklogOfLargeMessagesIsTakenSparinglyBesideSmallOnes,
		TestReloadTouchesOnlyWhatChanged,
		TestReplay,
		TestRetryEndsAlthoughItsMessagesFailAgain,
		TestALongJobIsAskedAboutAcrossARestart,
		TestStandbyTakesNoShareOfTotalRateLimit,
		TestDeliveriesThatAreNeverSettledAreNoProgress,
		TestDeclareThatClosesTheConnectionIsKeptApart,
		TestABacklogIsDescribedByItsTimestampsUntilItIsGone,
		TestKeyWhoseFollowersFillThePrefetchIsReported,
		TestIDFromAHeaderLastsOverRetriesAndAReplay,
		TestQueuesOfOneNameInTwoVirtualHostsStayApart,
		TestAPublishedMessageReachesItsHandler,
		TestQueueDeletedWithNoCancel,
		TestEachLimitOfABacklogIsNamed,
	} {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}
