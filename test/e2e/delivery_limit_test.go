package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// More than the 20 returns that RabbitMQ 4 allows by default.
const pastTheLimit = 25

// quorumQueue makes s.q with a delivery limit of 20 on any version.
func (s *scene) quorumQueue(more amqp.Table) {
	arguments := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20}
	maps.Copy(arguments, more)
	s.declareSource(arguments)
}

// interruptions each make a daemon give up its subscription, if it dares.
var interruptions = map[string]func(s *scene, d *rig.Daemon, config func(keys string) string) *rig.Daemon{
	"restarts": func(s *scene, d *rig.Daemon, config func(string) string) *rig.Daemon {
		for range pastTheLimit {
			s.awaitDelivery(func() {
				equal(s.T, "exit status", d.Stop(), 0)
				d = s.launch(config(""))
			})
		}
		return d
	},
	"pauses": func(s *scene, d *rig.Daemon, _ func(string) string) *rig.Daemon {
		for range pastTheLimit {
			for _, verb := range []string{"pause", "resume"} {
				d.Call("POST", "/api/v1/queues/"+s.q+"/"+verb, rig.AdminToken)
				s.awaitProbes(2)
			}
		}
		return d
	},
	"reloads": func(s *scene, d *rig.Daemon, config func(string) string) *rig.Daemon {
		for i := range 200 {
			d.Reload(s.config(config(fmt.Sprintf("prefetch: %d, paused: %t", 32-i%4, i%2 == 0))))
			time.Sleep(5 * time.Millisecond) // the pace of the fault, not a wait
		}
		return d
	},
}

// awaitDelivery runs fault, and waits until the broker has delivered to the consumer after it.
func (s *scene) awaitDelivery(fault func()) {
	s.Helper()
	s.awaitResubscribed(fault)
	rig.Await(s.T, "a delivery, or an empty queue", func() bool { return s.proxy.Unacked(s.q) > 0 || s.Inspect(s.q).Messages == 0 })
}

func theirs(keys string) func(string) string {
	return func(more string) string { return untyped + queue("declare: false, "+keys+more) }
}

func TestFullQuorumQueueKeepsItsMessages(t *testing.T) {
	t.Parallel()
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(noDeliveryLimit)
			s.quorumQueue(amqp.Table{"x-max-length": 30, "x-overflow": "reject-publish"})
			s.handler.Always(503)
			d := s.start(theirs("")(""))
			var bodies []string
			for _, body := range rig.Numbers(80) {
				if s.Route("", s.q, amqp.Publishing{Body: []byte(body)}) {
					bodies = append(bodies, body)
				}
			}
			if len(bodies) < 60 || len(bodies) == 80 {
				t.Fatalf("the queue took %d messages, so it is not full beside a full prefetch", len(bodies))
			}
			interrupt(s, d, theirs(""))
			s.handler.Always(200)
			s.handler.AwaitAccepted(bodies...)
		})
	}
}

func TestQuorumQueueKeepsItsMessagesUnderAnAlarm(t *testing.T) {
	scenes, bodies := map[string]*scene{}, rig.Numbers(40)
	for name := range interruptions {
		scenes[name] = newLoneScene(t)
		scenes[name].needsAQueue(noDeliveryLimit)
		scenes[name].quorumQueue(nil)
		scenes[name].Send(scenes[name].q, bodies...)
		scenes[name].handler.Always(503)
		scenes[name].start(theirs("")("paused: true")).Stop() // its wait and dead queues are made
	}
	rig.Check(t, suite.Broker.SetAlarm(true))
	t.Cleanup(func() { rig.Check(t, suite.Broker.SetAlarm(false)) })
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.T, s.Client, s.handler = t, rig.NewClient(t, suite.Broker.URL()), rig.NewHandler(t)
			s.handler.Always(503)
			d := s.launch(theirs("")(""))
			d.AwaitState(s.q, health.Holding)
			interruptions[name](s, d, theirs(""))
			s.handler.Always(200)
			s.handler.AwaitAccepted(bodies...)
		})
	}
}

func TestOrderedQuorumQueueLosesNothing(t *testing.T) {
	t.Parallel()
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(noDeliveryLimit)
			s.quorumQueue(nil)
			bodies := rig.Numbers(10)
			s.Send(s.q, bodies...)
			s.handler.Always(503)
			config := theirs("order_by: queue, ")
			d := s.launch(config(""))
			d.AwaitState(s.q, health.Holding)
			d = interrupt(s, d, config)
			s.handler.Always(200)
			if name == "restarts" { // which alone the daemon cannot put off
				s.AwaitDepth(s.q+".dead", len(bodies))
				letters, _ := d.CLI("dead", "list", s.q)
				contains(t, letters, "delivery limit of 20")
				d.CLI("dead", "replay", s.q)
			}
			s.handler.AwaitAccepted(bodies...)
			if accepted := s.handler.Accepted(); name != "restarts" && !slices.Equal(accepted, bodies) {
				t.Errorf("accepted in the order %v", accepted)
			}
		})
	}
}

func TestLowDeliveryLimitLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ keys, broker string }{
		"by a policy that cannot be seen": {"", ""},
		"on retries in memory":            {"retry: {mode: memory}, ", ""},
		"by a policy on an ordered queue": {"order_by: queue, ", withAPI},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(noDeliveryLimit)
			s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
			suite.Broker.SetPolicy(t, s.vhost, s.q, "^"+s.q+"$", `{"delivery-limit": 4}`)
			bodies := rig.Numbers(5)
			s.Send(s.q, bodies...)
			s.handler.Always(503)
			var d *rig.Daemon
			for range 8 {
				s.awaitDelivery(func() { d = s.launch(theirs(c.keys)("") + c.broker) })
				d.Stop()
			}
			s.handler.Always(200)
			d = s.start(theirs(c.keys)("") + c.broker)
			d.CLI("dead", "replay", s.q)
			s.handler.AwaitAccepted(bodies...)
		})
	}
}

func TestPauseOfASingleActiveConsumerMakesWayOrSaysWhyNot(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.quorumQueue(amqp.Table{"x-single-active-consumer": true})
	s.Send(s.q, "m")
	s.handler.Always(503)
	d := s.launch(theirs("order_by: queue")(""))
	for range 10 {
		d.AwaitState(s.q, health.Holding)
		d.CLI("pause", s.q)
		s.AwaitDepth(s.q, 1)
		s.awaitDelivery(func() { d.CLI("resume", s.q) })
	}
	d.CLI("pause", s.q)
	equal(t, "status", d.AwaitState(s.q, health.Paused, "stay here").Status, health.Degraded)
}

// A second consumer to widen the prefetch would wait behind any other, and hand the queue to it.
func TestFullQueueWithAStandbyIsSubscribedToOnce(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noDeliveryLimit)
	s.quorumQueue(amqp.Table{"x-single-active-consumer": true, "x-max-length": 10, "x-overflow": "reject-publish"})
	release := s.handler.Stall()
	config := theirs("concurrency: 1, prefetch: 2, handler: {timeout: 1m}")("")
	s.start(config)
	bodies := rig.Numbers(12)
	s.Send(s.q, bodies...)
	s.handler.AwaitRequests(1)
	s.launch(config).AwaitState(s.q, health.Standby)
	equal(t, "subscriptions of two replicas", len(s.proxy.QueueTags()), 2)
	s.handler.Always(200)
	release(200)
	s.handler.AwaitAccepted(bodies...)
}
