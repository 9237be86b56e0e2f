package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// paddedNumbers returns distinct bodies of about size bytes.
func paddedNumbers(count, size int) (bodies []string) {
	for _, number := range rig.Numbers(count) {
		bodies = append(bodies, number+strings.Repeat(".", size))
	}
	return bodies
}

// The prefetch takes 8 s to arrive, and the answer to a probe waits behind it.
func TestBacklogDrainsOverANarrowLink(t *testing.T) {
	t.Parallel()
	for name, queues := range map[string]int{"one queue": 1, "four queues on one connection": 4} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			var entries, all []string
			for i := range queues {
				name := fmt.Sprint(s.q, "-", i)
				s.Declare(name, s.sourceArguments(amqp.Table{"x-queue-type": "quorum"}))
				var bodies []string
				for _, body := range paddedNumbers(32/queues, 320_000) {
					bodies = append(bodies, name+" "+body)
				}
				s.Send(name, bodies...)
				entries = append(entries, "{name: "+name+", declare: false}")
				all = append(all, bodies...)
			}
			s.proxy.Narrow(10 * rig.Megabit)
			d := s.launch(untyped + "broker: {urls: ['<BROKER>'], max_connections: 1}\nqueues: [" + strings.Join(entries, ", ") + "]\n")
			s.handler.AwaitAccepted(all...)
			equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
			equal(t, "requests", len(s.handler.Requests()), len(all))
			lacks(t, d.Output.String(), "stall")
		})
	}
}

// returnAll has the broker count returns against every message of s.q.
func (s *scene) returnAll(count, times int) {
	for range times {
		s.Do(func(ch *amqp.Channel) error {
			deliveries, err := ch.Consume(s.q, "", false, false, false, false, nil)
			for range count {
				<-deliveries
			}
			return err
		})
		s.AwaitDepth(s.q, count)
	}
}

func TestReturnedMessagesThatTheHandlerCanTakeAreNotCopied(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.declareSource(amqp.Table{"x-queue-type": "quorum"})
	bodies := rig.Numbers(8)
	s.Send(s.q, bodies...)
	s.returnAll(len(bodies), 4)
	s.start(theirs("")(""))
	s.handler.AwaitAccepted(bodies...)
	equal(t, "copies", s.proxy.Publishes(), 0)
}

// Each process gets only the first two messages, whatever it asks for.
func TestMessagesThatNeverArriveOutlastRestarts(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.quorumQueue(amqp.Table{"x-delivery-limit": 5})
	bodies := rig.Numbers(32)
	s.Send(s.q, bodies...)
	var passed atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicDeliver {
			passed.Add(1)
		}
		isDelivery := f.FromBroker && (f.Method() == rig.BasicDeliver || f.IsContent())
		return !isDelivery || passed.Load() <= 2
	})
	s.handler.Always(503)
	for range 8 {
		passed.Store(0)
		d := s.launch(theirs("")(""))
		d.AwaitState(s.q, health.Holding)
		d.Kill()
		s.awaitReplicas(s.q, 0)
	}
	s.proxy.Filter(nil)
	s.handler.Always(200)
	s.start(theirs("")(""))
	s.handler.AwaitAccepted(bodies...)
}

func TestSlowStartDoesNotHoldLongJobsBack(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.declareSource(amqp.Table{"x-queue-type": "quorum"})
	s.Send(s.q, rig.Numbers(8)...)
	s.returnAll(8, 2)
	release := s.handler.Stall()
	defer release(200)
	s.launch(theirs("handler: {timeout: 5m}")(""))
	s.handler.AwaitRequests(8)
	peak, _ := s.handler.Load()
	equal(t, "requests at once", peak, 8)
}

const fatalBody = "this one ends its connection"

func TestMessageThatEndsItsConnectionCostsNoOther(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.quorumQueue(amqp.Table{"x-delivery-limit": 10})
	s.proxy.FailAtBody(fatalBody)
	bodies := rig.Numbers(50)
	s.Send(s.q, bodies[:5]...)
	s.Send(s.q, fatalBody)
	s.Send(s.q, bodies[5:]...)
	d := s.launch(theirs("")(""))
	s.handler.AwaitAccepted(bodies...)
	d.AwaitLog("cannot send by AMQP 0-9-1")
}

func TestMessageThatNothingCanPassIsAStallOfItsQueueAlone(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it is blocked, not stalled, as TestStreamWithACompressedSubBatch shows")
	neighbour := s.q + "-neighbour"
	s.declareSource(nil)
	s.proxy.FailAtBody(fatalBody)
	s.Send(s.q, "ahead", fatalBody, "behind")
	d := s.launch("broker: {urls: ['<BROKER>'], max_connections: 1}\nqueues: [{name: <Q>}, {name: " + neighbour + "}]\n")
	s.handler.AwaitAccepted("ahead")
	d.AwaitState(s.q, health.Stalled, "before a message is settled", "541", "AMQP 0-9-1")
	d.AwaitState(neighbour, health.Idle)
	subscriptions := d.Queue(neighbour).Totals.Subscriptions
	d.AwaitStatus("/healthz", 503)
	s.requireAllDeliver([]string{neighbour}, "beside the stall")
	// The first failure may have sent the neighbour to a connection of its own, from which it comes back.
	if since := d.Queue(neighbour).Totals.Subscriptions - subscriptions; since > 1 {
		t.Errorf("the neighbour has subscribed %d more times", since)
	}

	s.proxy.FailAtBody("")
	s.handler.AwaitAccepted("behind")
	d.AwaitOK()
}

func TestDeliveriesThatAreNeverSettledAreNoProgress(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		before := s.subscriptions()
		s.proxy.Cut()
		// The last of these requests may outlive the test, so it must not be able to fail it.
		rig.Poll(rig.Patience, func() bool {
			return s.subscriptions() > before && len(s.proxy.Consumers(s.q)) > 0 || r.Context().Err() != nil
		})
		return 200
	})
	d := s.start("")
	s.Send(s.q, "m")
	reason := d.AwaitState(s.q, health.Stalled, "before a message is settled").Reason
	if !s.isOnAStream() { // where it may be the loss of the lead that is noticed first
		contains(t, reason, "connection lost")
	}
	equal(t, "strict health", d.Status("/healthz?strict=true"), 503)
	s.handler.Always(200)
	d.AwaitOK()
	s.awaitSettled()
}
