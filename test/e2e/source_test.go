package e2e

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// A test's source is the queue or stream that its daemon consumes. A test that uses these helpers,
// and not the broker's counts, runs on both.

var onStreams = flag.Bool("streams", false, "put a stream in the place of every consumed queue")

func (s *scene) isOnAStream() bool {
	return *onStreams || strings.HasPrefix(s.Name(), "TestOnAStream/")
}

// bySource picks what a test expects.
func bySource[T any](s *scene, onAQueue, onAStream T) T {
	if s.isOnAStream() {
		return onAStream
	}
	return onAQueue
}

// Reasons that several tests have to need a queue.
const (
	noDeliveryLimit = "it has no delivery limit"
	noLengthLimit   = "it has no length limit"
	ackedAsRead     = "its messages are acked as they are read"
	moreChannels    = "a group takes more channels and queues than the test allows"
	needsConfirms   = "it is not read while its position cannot be saved"
	dropsHeaders    = "it drops headers that are tables"
	readsNoMessage  = "the test reads no message"
	aboutPolicies   = "the test is about the arguments and policies of a queue"
	oneReader       = "only one replica reads it"
)

// needsAQueue leaves out a test that has no meaning on a stream.
func (s *scene) needsAQueue(why string) {
	s.Helper()
	if s.isOnAStream() {
		s.Skip("not on a stream: " + why)
	}
}

// sourceArguments are those of a queue, or of the stream in its place.
func (s *scene) sourceArguments(ofQueue amqp.Table) amqp.Table {
	s.Helper()
	if !s.isOnAStream() {
		return ofQueue
	}
	for name := range ofQueue {
		s.requireNoQueueArgument(name)
	}
	return amqp.Table{"x-queue-type": "stream"}
}

// declareSource makes s.q as its owner would.
func (s *scene) declareSource(arguments amqp.Table) {
	s.Helper()
	s.Declare(s.q, s.sourceArguments(arguments))
}

// workQueue is where the retries and replays of s.q go.
func (s *scene) workQueue() string { return s.workQueueOf(s.q) }

func (s *scene) workQueueOf(source string) string {
	return bySource(s, source, source+config.WorkSuffix)
}

// awaitReplicas waits until so many replicas consume a source, or stand by to do so.
func (s *scene) awaitReplicas(source string, count int) {
	s.Helper()
	switch {
	case !s.isOnAStream():
		s.AwaitConsumers(source, count)
	case count == 0: // a paused replica keeps its place in the group
		s.AwaitConsumers(s.workQueueOf(source), 0)
		rig.Await(s.T, "the stream's consumer to end", func() bool { return len(s.proxy.Consumers(source)) == 0 })
	default:
		s.AwaitConsumers(s.workQueueOf(source), 1)
		rig.Await(s.T, "the others to stand by", func() bool {
			standbys := 0
			for _, d := range s.daemons {
				if !d.Exited() && d.Queue(source).State == health.Standby {
					standbys++
				}
			}
			return standbys == count-1
		})
	}
}

// subscriptions counts the consumers so far, without those of a group's own queues.
func (s *scene) subscriptions() int { return bySource(s, len(s.proxy.QueueTags()), s.proxy.Cursors()) }

// firstSubscriptions is how many a daemon counts for a source once it reads it. A group also has its work queue.
func (s *scene) firstSubscriptions() uint64 { return bySource[uint64](s, 1, 2) }

// awaitCursors is for a test's faults to meet a consumer, since a stream is ok a moment before it has one.
func (s *scene) awaitCursors(d *rig.Daemon) {
	s.Helper()
	rig.Await(s.T, "every stream to be read", func() bool {
		return !slices.ContainsFunc(d.Overview().Queues, func(q health.QueueReport) bool {
			return q.Stream.Reading && q.State != health.Paused && q.Totals.Subscriptions < s.firstSubscriptions()
		})
	})
}

var offsetHeader = regexp.MustCompile(`,?"x-stream-offset":\d+`)

// headersOf is X-Amqp-Headers, without the offset that a stream adds.
func (s *scene) headersOf(r *rig.Request) string {
	headers := r.Header.Get("X-Amqp-Headers")
	if s.isOnAStream() {
		return offsetHeader.ReplaceAllString(headers, "")
	}
	return headers
}

// reader is the daemon that knows the position in the stream s.q, if one does.
func (s *scene) reader() (report health.QueueReport, found bool) {
	s.Helper()
	for _, d := range s.daemons {
		if d.Exited() {
			continue
		}
		if report = d.Queue(s.q); report.Stream != nil && report.Stream.Position != nil && report.Backlog != nil {
			return report, true
		}
	}
	return report, false
}

// unsettled counts the messages of s.q that daemons have taken and are not done with.
func (s *scene) unsettled() int {
	s.Helper()
	if !s.isOnAStream() {
		return s.proxy.Unacked(s.q)
	}
	report, _ := s.reader() // on the wire, a stream's messages are acked as they are read
	return report.Unacked
}

// awaitBacklog waits until s.q has so many messages that no daemon has taken.
func (s *scene) awaitBacklog(count int) {
	s.Helper()
	if !s.isOnAStream() {
		s.AwaitDepth(s.q, count)
		return
	}
	if last := s.daemons[len(s.daemons)-1]; last.Exited() {
		// The broker does not know a group's lag, and a paused replica tells it.
		paused := suite.Binary.Start(s.T, last.Path, "SUPERVISOR_DEFAULTS__PAUSED=true")
		defer paused.Stop()
		s.daemons = append(s.daemons, paused)
	}
	rig.Await(s.T, fmt.Sprint("a lag of ", count), func() bool {
		report, found := s.reader()
		return found && *report.Backlog == count
	})
}

// awaitSettled waits until s.q is empty, with nothing unacked.
func (s *scene) awaitSettled() {
	s.Helper()
	rig.Await(s.T, "every message to be settled", func() bool {
		return s.Inspect(s.workQueue()).Messages == 0 && s.proxy.Unacked(s.workQueue()) == 0 && (!s.isOnAStream() || s.isAtTheEnd())
	})
}

func (s *scene) isAtTheEnd() bool {
	s.Helper()
	report, found := s.reader()
	return found && report.Stream.LastOffset != nil && *report.Stream.Position > *report.Stream.LastOffset
}

// awaitStored waits until what the daemon has settled would outlast its death.
func (s *scene) awaitStored() {
	s.Helper()
	if !s.isOnAStream() {
		return // its acks have passed the proxy
	}
	// The first may have been on its way already.
	want := s.proxy.Deliveries(s.q+config.PositionSuffix) + 3
	rig.Await(s.T, "a newer position", func() bool { return s.proxy.Deliveries(s.q+config.PositionSuffix) >= want })
}

// awaitResubscribed runs fault, and waits for the new consumer that follows it.
func (s *scene) awaitResubscribed(fault func()) {
	s.Helper()
	before := s.subscriptions()
	fault()
	rig.Await(s.T, "a new consumer", func() bool { return s.subscriptions() > before && len(s.proxy.Consumers(s.q)) > 0 })
}

// awaitProbes lets the daemon ask the broker about s.q count more times.
func (s *scene) awaitProbes(count int) {
	s.Helper()
	s.awaitProbesOf(s.workQueue(), count)
}
