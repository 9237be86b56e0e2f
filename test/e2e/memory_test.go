package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// It leaves 7 MiB for one queue's waiting messages, and 16 MiB for requests.
const leastMemory = "memory_limit: 64MiB\n"

// largeBodies differ all through, so that a part of one cannot pass for a part of another.
func largeBodies(count, size int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = strings.Repeat(fmt.Sprintf("%07d ", i), size/8)
	}
	return bodies
}

// startParking has a burst of large messages meet the full prefetch, while no request can end.
func (s *scene) startParking(keys string, bodies []string) (d *rig.Daemon, release func(int)) {
	s.Helper()
	d = s.start(leastMemory + queue(keys))
	s.Send(s.q, "small")
	d.AwaitQueue(s.q, "done with the first", acked(1))
	s.awaitProbes(3)
	release = s.handler.Stall()
	s.Send(s.q, bodies...)
	rig.Await(s.T, "a parked body", func() bool { return d.Metric("supervisor_memory_parked_bytes") > 0 })
	return d, release
}

func (s *scene) awaitNothingHeld(d *rig.Daemon) {
	s.Helper()
	rig.Await(s.T, "all memory to be given back", func() bool {
		return d.Metric("supervisor_memory_held_bytes") == 0 && d.Metric("supervisor_memory_parked_bytes") == 0
	})
}

func TestParkedMessagesStayWholeThroughRetriesAndTheDeadQueue(t *testing.T) {
	s, bodies := newScene(t), largeBodies(9, 3<<19) // ten failures in a row would be held
	d, release := s.startParking("retry: {delays: [100ms], max_attempts: 2}", bodies)
	s.handler.Answer(func(r *rig.Request) int { return map[string]int{"1": 500, "2": 400}[r.Attempt()] })
	release(500)
	s.AwaitDepth(s.q+".dead", len(bodies))
	s.handler.Always(200)
	d.CLI("dead", "replay", s.q)
	s.handler.AwaitAccepted(bodies...)
	for _, r := range s.handler.Requests()[1:] {
		equal(t, "a request's body is one that was published", slices.Contains(bodies, r.Body), true)
	}
	s.awaitNothingHeld(d)
}

func TestParkedMessagesKeepTheirOrderAcrossALostConnection(t *testing.T) {
	s, bodies := newScene(t), largeBodies(12, 1<<20)
	d, release := s.startParking("order_by: queue, prefetch: 16", bodies)
	s.awaitResubscribed(s.proxy.Cut)
	s.handler.Always(200)
	release(200)
	s.handler.AwaitAccepted(bodies...)
	equal(t, "the order is kept", slices.Equal(slices.Compact(s.handler.Accepted()[1:]), bodies), true)
	s.awaitNothingHeld(d)
}

func TestParkedMessagesOfABatchedQueueArrive(t *testing.T) {
	s, bodies := newScene(t), largeBodies(40, 256<<10)
	d, release := s.startParking("concurrency: 1, prefetch: 64, batch: {size: 4, wait: 10ms}", bodies)
	s.handler.Always(200)
	release(200)
	d.AwaitQueue(s.q, "done", acked(1+uint64(len(bodies))))
	var arrived []string
	for _, r := range s.handler.Requests()[1:] {
		for _, member := range members(r) {
			arrived = append(arrived, string(member.Body))
		}
	}
	equal(t, "each arrived once", slices.Equal(slices.Sorted(slices.Values(arrived)), bodies), true)
	s.awaitNothingHeld(d)
}

func TestBacklogOfLargeMessagesIsTakenSparinglyBesideSmallOnes(t *testing.T) {
	s, bodies := newScene(t), largeBodies(12, 2<<20)
	large, small := s.handler, rig.NewHandler(t)
	s.quorumQueue(nil)
	s.Send(s.q, bodies...)
	release := large.Stall()
	d := s.start(leastMemory + "queues: [{name: <Q>, type: quorum, declare: false}, {name: <Q>-small, handler: {url: '" + small.URL() + "'}}]\n")
	equal(t, "it flows since no time", d.AwaitState(s.q, health.Flowing, "memory_limit keeps its prefetch at 3").Since.IsZero(), false)
	s.Send(s.q+"-small", rig.Numbers(100)...)
	small.AwaitAccepted(rig.Numbers(100)...)
	if taken := s.unsettled(); taken > 4 {
		t.Errorf("%d large messages were taken", taken)
	}
	large.Always(200)
	release(200)
	large.AwaitAccepted(bodies...)
	for _, r := range large.Requests() {
		equal(t, "redelivered", r.Header.Get("X-Amqp-Redelivered"), "false")
	}
}

func TestMessageThatCanNeverFitIsNamedAndOutlastsItsDeliveryLimit(t *testing.T) {
	s, huge := newScene(t), largeBodies(1, 8<<20)[0]
	s.quorumQueue(amqp.Table{"x-delivery-limit": 2})
	s.Publish(s.q, amqp.Publishing{MessageId: "huge-1", Body: []byte(huge)})
	config := queue("type: quorum, declare: false, handler: {format: json}")
	for i := range 3 {
		d := s.launch(leastMemory + config)
		d.AwaitState(s.q, health.Blocked, "8.0 MiB", "can never fit", "64 MiB")
		contains(t, d.ReasonWithToken(s.q), `"huge-1"`)
		s.Send(s.q, "behind it")
		s.handler.AwaitRequests(i + 1)
		equal(t, "exit status", d.Stop(), 0)
	}
	s.start("memory_limit: 128MiB\n" + config)
	rig.Await(t, "the large message", func() bool {
		return slices.ContainsFunc(s.handler.Requests(), func(r *rig.Request) bool {
			var one envelope
			return json.Unmarshal([]byte(r.Body), &one) == nil && string(one.Body) == huge
		})
	})
}

func TestParkedCopyThatAnAlarmHoldsUpStopsNoOtherQueue(t *testing.T) {
	s, bodies := newLoneScene(t), largeBodies(3, 9<<20)
	s.needsAQueue(noDeliveryLimit)
	failed, healthy, returned := s.q+"-failed", s.q+"-healthy", s.q+"-returned"
	s.handler.Answer(failing(bodies[0], 500))
	d := s.start(leastMemory + "queues: [{name: <Q>-failed, paused: true}, {name: <Q>-healthy, paused: true}, {name: <Q>-returned, type: quorum, paused: true}]")
	for i, name := range []string{failed, healthy, returned} {
		s.Send(name, bodies[i])
	}
	for range 2 { // after which it is to be swapped for a copy
		s.AwaitDepth(returned, 1)
		s.Do(func(ch *amqp.Channel) error {
			_, _, err := ch.Get(returned, false)
			return err
		})
	}
	raiseAlarm(t)
	d.CLI("resume", failed)
	d.AwaitState(failed, health.Blocked, "blocks publishing")
	d.CLI("resume", healthy)
	d.CLI("resume", returned)
	s.handler.AwaitAccepted(bodies[1:]...)
}

func TestMessageThatCanNeverFitIsSavedWithNoFolderToParkIn(t *testing.T) {
	s, huge := newScene(t), largeBodies(1, 16<<20-1024)[0]
	s.quorumQueue(amqp.Table{"x-delivery-limit": 2})
	s.Send(s.q, huge)
	for range 3 {
		d := s.launch(leastMemory+queue("type: quorum, declare: false"), "TMPDIR=/nonexistent")
		d.AwaitLog("cannot park messages")
		d.AwaitState(s.q, health.Blocked, "can never fit")
		d.Stop()
	}
	s.start(queue("type: quorum, declare: false"))
	s.handler.AwaitAccepted(huge)
}

func TestOrderedQuorumQueueKeepsItsPrefetchAndParks(t *testing.T) {
	s, bodies := newScene(t), largeBodies(12, 1<<20)
	s.needsAQueue("its order does not depend on the prefetch")
	s.quorumQueue(nil)
	s.Send(s.q, bodies...)
	release := s.handler.Stall()
	s.start(leastMemory + queue("type: quorum, declare: false, order_by: queue"))
	rig.Await(t, "every message to be taken", func() bool { return s.unsettled() == len(bodies) })
	s.handler.Always(200)
	release(200)
	s.handler.AwaitAccepted(bodies...)
	equal(t, "the order is kept", slices.Equal(s.handler.Accepted(), bodies), true)
}
