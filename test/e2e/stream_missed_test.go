package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const shortRetention = "arguments: {x-max-length-bytes: 20000, x-stream-max-segment-size-bytes: 5000}, "

// overrunRetention publishes until the stream has lost at least its first 20 messages, and returns how many it has published.
func (s *scene) overrunRetention(d *rig.Daemon) (count int64) {
	rig.Await(s.T, "retention", func() bool {
		s.Send(s.q, fmt.Sprintf("%2000d", count))
		count++
		first := d.Queue(s.q).Stream.FirstOffset
		return first != nil && *first >= 20
	})
	return count
}

func TestStreamRetentionThatPassesTheGroupIsCounted(t *testing.T) {
	for name, keys := range map[string]string{"paused": "paused: true", "slow": "concurrency: 1, prefetch: 1"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			release := s.handler.Stall()
			d := s.start(stream(shortRetention + keys))
			count := s.overrunRetention(d)
			release(200)
			s.must(d, "resume", s.q)
			s.handler.AwaitAccepted(fmt.Sprintf("%2000d", count-1))
			report := d.AwaitQueue(s.q, "able to account for each offset", func(q *health.QueueReport) bool {
				hasAckedAll := int(q.Totals.Ack) >= len(s.handler.Accepted())
				return hasAckedAll && q.Stream.Position != nil && *q.Stream.Position == int64(q.Totals.Ack)+q.Stream.Missed.Retention+q.Stream.Holes
			})
			if lost := count - int64(len(s.handler.Accepted())); lost == 0 || report.Stream.Missed.Retention < lost {
				t.Fatalf("%d messages were lost, and %+v counted", lost, report.Stream.StreamTotals)
			}
			contains(t, report.Reason, "retention has removed")
			equal(t, "the metric", d.Metric(`supervisor_stream_missed_messages_total{cause="retention",queue="`+s.q+`"}`), float64(report.Stream.Missed.Retention))
			d.AwaitLog("messages of the stream were missed")
		})
	}
}

func TestStreamRetentionBehindTheGroupRaisesNoAlarm(t *testing.T) {
	s := newScene(t)
	d := s.start(stream("arguments: {x-max-length-bytes: 8000, x-stream-max-segment-size-bytes: 1000}"))
	for _, number := range rig.Numbers(6) {
		body := number + strings.Repeat(" ", 2000)
		s.Send(s.q, body)
		s.handler.AwaitAccepted(body)
	}
	report := d.AwaitQueue(s.q, "able to account for each offset", func(q *health.QueueReport) bool {
		return q.Stream.FirstOffset != nil && *q.Stream.FirstOffset > 0 && *q.Stream.Position == 6+q.Stream.Missed.Retention+q.Stream.Holes
	})
	equal(t, "missed", report.Stream.Missed, health.Missed{})
}

func TestStreamMadeAnewIsReadFromItsStart(t *testing.T) {
	for name, anew := range map[string]struct {
		whileRunning bool
		bodies       []string
	}{
		"while it is read":      {true, []string{"x", "y"}},
		"shorter":               {false, []string{"x"}},
		"longer":                {false, []string{"w", "x", "y", "z"}},
		"longer, same at first": {false, []string{"a", "x", "y", "z"}},
		"shorter, and the same": {false, []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.declareStream()
			s.Send(s.q, "a", "b", "c")
			d := s.start(stream("declare: false"))
			s.awaitPosition(d, 3)
			if !anew.whileRunning {
				d.Stop()
			}
			s.Delete(s.q)
			if anew.whileRunning {
				d.AwaitState(s.q, health.Refused, "NOT_FOUND")
			}
			s.declareStream()
			s.Send(s.q, anew.bodies...)
			if !anew.whileRunning {
				d = s.launch(stream("declare: false"))
			}
			report := s.awaitPosition(d.AwaitOK(), int64(len(anew.bodies)))
			s.requireAccepted(append(anew.bodies, "a", "b", "c")...)
			equal(t, "totals", report.Stream.StreamTotals, health.StreamTotals{MadeAnew: 1})
			contains(t, report.Reason, "made anew")
		})
	}
}

func TestStreamGoesOnAfterAnyConsumerOrQueueIsLost(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("type: stream, stream: {group: g, start: next}"))
	var sent []string
	for _, fault := range []func(){
		func() {},
		func() { s.proxy.LoseConsumers(s.q) },
		func() { s.proxy.CancelConsumers(s.q) },
		func() { s.proxy.CancelConsumers(s.q + ".g.position") },
		func() { s.Delete(s.q + ".g.position") },
		s.proxy.Cut,
	} {
		fault()
		sent = append(sent, fmt.Sprint(len(sent)))
		s.Send(s.q, sent[len(sent)-1])
		s.awaitPosition(d, int64(len(sent)))
		s.handler.AwaitAccepted(sent...)
	}
	report := d.AwaitOK().Queue(s.q)
	equal(t, "a repair was counted", report.Totals.ChannelRepairs > 0, true)
	equal(t, "totals", report.Stream.StreamTotals, health.StreamTotals{})
}

func TestStreamLeaderNoticesThatItHasLostTheLead(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	equal(t, "consumers", s.proxy.LoseConsumers(s.q+".g.position"), 1)
	d.AwaitQueue(s.q, "reading anew", func(q *health.QueueReport) bool { return q.Totals.Subscriptions > 2 })
	s.AwaitConsumers(s.q+".g.position", 1)
	s.Send(s.q, "a")
	s.awaitPosition(d, 1)
}

func TestStreamOfANativePublisherWithHoles(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	native := suite.Broker.OpenNativeStream(t, s.q)
	numbers := rig.Numbers(600)
	native.Publish(numbers[:300]...)
	for offset := range uint64(3) {
		native.StoreOffset("other", offset)
	}
	native.PublishSubBatch(false, numbers[300:]...)
	s.awaitPosition(d, 603)
	native.StoreOffset("other", 602)
	s.awaitProbesOf(s.q+".g.due", 3)
	report := d.AwaitQueue(s.q, "done counting", func(q *health.QueueReport) bool { return q.Stream.Holes == 3 })
	s.requireAccepted(numbers...)
	equal(t, "totals", report.Stream.StreamTotals, health.StreamTotals{Holes: 3})
	equal(t, "status", report.Status, health.OK)
	equal(t, "lag", *report.Backlog, 0)
}

// RabbitMQ 4 skips such a batch, and RabbitMQ 3 closes the connection.
func TestStreamWithACompressedSubBatch(t *testing.T) {
	s := newScene(t)
	s.declareStream()
	native := suite.Broker.OpenNativeStream(t, s.q)
	native.Publish("before")
	native.PublishSubBatch(true, "x", "y", "z")
	d := s.launch(stream(""))
	skips := !strings.Contains(d.AwaitState(s.q, health.Blocked, "compressed sub-batch").Reason, "closes the connection")
	if skips {
		s.handler.AwaitAccepted("before")
	}
	native.Publish("after")
	if skips {
		report := d.AwaitQueue(s.q, "done counting", func(q *health.QueueReport) bool { return q.Stream.Missed.Unreadable == 3 })
		contains(t, report.Reason, "skipped 3 messages")
	} else {
		s.handler.AwaitAccepted("before")
		s.must(d, "seek", s.q, "--to", "4", "--yes")
	}
	s.awaitPosition(d.AwaitOK(), 5)
	s.handler.AwaitAccepted("before", "after")
}

func TestStreamMessageWithUndecodableHeadersIsADeadLetter(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	s.Publish(s.q, amqp.Publishing{Body: []byte("bad"), Headers: amqp.Table{"x-many": slices.Repeat([]any{true}, 9000)}})
	s.Send(s.q, "good")
	s.awaitPosition(d, 2)
	s.AwaitDepth(s.q+".g.dead", 1)
	s.requireAccepted("good")
}
