package e2e

import (
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// TestOnAStream runs tests of queues again, with a stream in the queue's place. They are those
// that judge by what the handler gets, and not by the broker's counts of the queue.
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
	} {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}

func (s *scene) isOnAStream() bool { return strings.HasPrefix(s.Name(), "TestOnAStream/") }

var (
	typeKey         = regexp.MustCompile(`([{ ])type: (classic|quorum)`)
	quorumArguments = regexp.MustCompile(`arguments: \{x-delivery-limit: \d+\}`)
	queueEntry      = regexp.MustCompile(`\{name: <Q>([,}])`)
)

// asStream makes s.q a stream, whose wait and dead queues keep their names.
func asStream(yaml string) string {
	yaml = typeKey.ReplaceAllString(yaml, "${1}type: stream")
	if !strings.Contains(yaml, "type: stream") {
		yaml = queueEntry.ReplaceAllString(yaml, "{name: <Q>, type: stream$1")
	}
	yaml = quorumArguments.ReplaceAllString(yaml, "arguments: {}")
	return queueEntry.ReplaceAllString(yaml, "{name: <Q>, stream: {group: g}, side_prefix: <Q>$1")
}

// awaitNoLag is awaitSettled for a stream.
func (s *scene) awaitNoLag() {
	s.Helper()
	rig.Await(s.T, "the group to be done with every message", func() bool {
		return slices.ContainsFunc(s.daemons, func(d *rig.Daemon) bool {
			if d.Exited() {
				return false
			}
			q := d.Queue(s.q)
			return q.Backlog != nil && *q.Backlog == 0 && q.Unacked == 0
		})
	})
}
