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

// These tests are about queues that someone else has made.

// untyped leaves the type, and with it the queue's kind, for the daemon to find out.
const untyped = "defaults: {retry: {delays: [100ms]}, handler: {url: '<HANDLER>'}}\n"

func TestUntypedQueueOutlastsANewDefaultType(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue("the test is about the types of queues")
	s.start(untyped).Stop()
	suite.Broker.Manage(t, "PUT", "vhosts/"+s.vhost, `{"default_queue_type": "quorum"}`)
	d := s.start(untyped)
	s.requireAllDeliver([]string{s.q}, "")
	equal(t, "risks", len(d.Queue(s.q).Risks), 0)
}

func TestStreamIsRefused(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("the test is about the types of queues")
	s.Declare(s.q, amqp.Table{"x-queue-type": "stream"})
	config := queue("declare: false, retry: {mode: memory}, dead_letter: reject")
	for _, login := range []string{"", as(s.addUser("secret", "^$", "^$", ".*"))} {
		s.launch(config+login).AwaitState(s.q, health.Refused, "it is a stream")
		out, status := s.check(config+login, "--connect")
		equal(t, "exit status", status, 1)
		contains(t, out, "it is a stream")
	}
	equal(t, "requests", len(s.handler.Requests()), 0)
}

func TestAutoDeleteQueueOutlastsHoldsPausesAndReloads(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys     string
		readOnly bool
		channels int // the user's limit
	}{
		"plain":                     {"", false, -1},
		"ordered":                   {"order_by: queue, ", false, -1},
		"with one channel to spare": {"", false, 4},
		"read-only":                 {"retry: {mode: memory}, dead_letter: reject, ", true, -1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it is never auto-delete")
			s.Do(func(ch *amqp.Channel) error {
				_, err := ch.QueueDeclare(s.q, true, true, false, false, amqp.Table{"x-consumer-timeout": 4000})
				return err
			})
			bodies := rig.Numbers(50)
			s.Send(s.q, bodies...)
			login := s.limitedUser("max-channels", c.channels)
			if c.readOnly {
				s.addUser("secret", "^$", "^$", ".*")
			}
			config := func(more string) string {
				return untyped + login + queue(c.keys+"declare: false, arguments: {x-consumer-timeout: 4000}, "+more)
			}
			s.handler.Always(503)
			d := s.launch(config(""))
			d.AwaitState(s.q, health.Holding)
			s.awaitProbes(60) // a long hold, and past the consumer timeout
			d.CLI("pause", s.q)
			s.AwaitDepth(s.q, len(bodies)-1)
			s.awaitProbes(60)
			d.CLI("resume", s.q)
			d.AwaitState(s.q, health.Holding)
			s.awaitResubscribed(func() { d.Reload(s.config(config("prefetch: 5"))) })
			s.handler.Always(200)
			s.handler.AwaitAccepted(bodies...)
			s.AwaitConsumers(s.q, 1)
			if name == "ordered" {
				equal(t, "the order", fmt.Sprint(s.handler.Accepted()), fmt.Sprint(bodies))
			}
			isNamed := slices.ContainsFunc(d.Queue(s.q).Risks, func(r health.Risk) bool { return r.Loses && strings.Contains(r.Effect, "auto-delete") })
			equal(t, "the risk is named", isNamed, !c.readOnly)
		})
	}
}

func TestSingleActiveConsumerIsFoundWithoutTheConfig(t *testing.T) {
	s := newScene(t)
	s.declareSource(amqp.Table{"x-single-active-consumer": true})
	rig.Must(s.Channel().Consume(s.q, "", false, false, false, false, nil))(t)
	s.start(queue("declare: false")).AwaitState(s.q, health.Standby)
}

func TestFullQueueThatDropsItsHeadGetsNoCopies(t *testing.T) {
	s := newScene(t)
	s.declareSource(amqp.Table{"x-max-length": 10})
	bodies := rig.Numbers(14)
	release := s.handler.Stall()
	d := s.start(queue("declare: false, concurrency: 4, prefetch: 4"))
	s.Send(s.q, bodies[:4]...)
	s.handler.AwaitRequests(4)
	s.Send(s.q, bodies[4:]...)
	s.awaitProbes(3)
	release(503)
	s.handler.AwaitRequests(7) // each probe would have gone to the back of the queue
	d.CLI("pause", s.q)
	s.awaitProbes(5)
	d.CLI("resume", s.q)
	s.handler.Always(200)
	s.handler.AwaitAccepted(bodies...)
}

func TestCancelOnAnOpenChannelIsNotBlamedOnADeletion(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(ackedAsRead)
	release := s.handler.Stall()
	d := s.start(queue("handler: {timeout: 1m}"))
	s.Send(s.q, "m")
	s.handler.AwaitRequests(1)
	s.awaitResubscribed(func() { s.proxy.CancelConsumers(s.q) })
	d.AwaitLog("consumer timeout")
	lacks(t, d.Output.String(), "deleted")
	s.handler.Always(200)
	release(500)
	s.handler.AwaitAccepted("m")
	equal(t, "attempts", s.attempts("m"), "1 1")
	equal(t, "copies", s.proxy.Publishes(), 0)
}

func TestCancelOnAnOpenChannelKeepsTheOrder(t *testing.T) {
	s := newScene(t)
	release := s.handler.Stall()
	d := s.start(queue("order_by: queue, handler: {timeout: 3s}"))
	bodies := rig.Numbers(5)
	s.Send(s.q, bodies...)
	s.handler.AwaitRequests(1)
	s.awaitResubscribed(func() { s.proxy.CancelConsumers(s.q) })
	if !s.isOnAStream() { // whose messages outlast their cursor
		contains(t, d.Output.String(), "attempt failed") // the new consumer has waited for the request to end
	}
	release(200)
	s.handler.AwaitAccepted(bodies...)
	if accepted := s.handler.Accepted(); !slices.Equal(accepted, bodies) {
		t.Errorf("accepted in the order %v", accepted)
	}
}

func TestReloadThatTheBrokerRefusesStopsNoQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ config, shows string }{
		"a new argument":     {queue("arguments: {x-max-length: 5}"), "x-max-length"},
		"its true type":      {queue("type: classic"), ""},
		"a wrong type":       {queue("type: quorum"), "x-queue-type"},
		"a missing exchange": {queue("bindings: [{exchange: <Q>.missing}]"), "still consuming"},
		"an unknown plugin":  {"exchanges: [{name: <Q>.x, type: x-unknown}]\n" + queue("bindings: [{exchange: <Q>.x}]"), "still consuming"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			if strings.HasSuffix(name, "type") {
				s.needsAQueue("the test is about the types of queues")
			}
			goesOn := bySource(s, "still consuming", "still reading")
			c.shows = strings.Replace(c.shows, "still consuming", goesOn, 1)
			s.handler.Answer(failingOnce)
			d := s.start(untyped)
			d.Reload(s.config(untyped + c.config))
			d.AwaitLog("config reloaded")
			for _, body := range []string{"after the reload", "after a cut"} {
				s.awaitProbes(5)
				d.AwaitQueue(s.q, "showing "+c.shows, func(q *health.QueueReport) bool {
					return strings.Contains(q.Reason, c.shows) && (q.State == health.Refused) == (c.shows == goesOn)
				})
				s.Send(s.q, body)
				s.handler.AwaitAccepted(body)
				s.awaitResubscribed(s.proxy.Cut)
			}
			d.Reload(s.config(untyped))
			d.AwaitQueue(s.q, "as before", func(q *health.QueueReport) bool { return q.Status == health.OK && len(q.Risks) == 0 })
		})
	}
}

func TestQuorumQueueThatExpiresKeepsItsConsumerInAPause(t *testing.T) {
	s := newScene(t)
	s.quorumQueue(amqp.Table{"x-expires": 3000})
	d := s.start(queue("declare: false"))
	d.CLI("pause", s.q)
	d.AwaitState(s.q, health.Paused, "its consumer and messages stay here")
	s.Send(s.q, "m")
	s.awaitProbes(100) // past the expiry, which the broker looks for every 5 s
	equal(t, "requests in the pause", len(s.handler.Requests()), 0)
	d.CLI("resume", s.q)
	s.handler.AwaitAccepted("m")
	s.awaitRisk(d, s.q, "x-expires")
}

func TestAQueueWhoseNameTheBrokerCannotPutInARefusalIsConsumed(t *testing.T) {
	s := newScene(t)
	s.q += strings.Repeat("日", 60)
	s.declareSource(amqp.Table{"x-queue-type": "quorum", "x-max-length": 100})
	s.handler.Answer(failing("bad", 400))
	d := s.start(queue("declare: false"))
	s.Send(s.q, "bad", "good")
	s.handler.AwaitAccepted("good")
	s.AwaitDepth(s.q+".dead", 1)
	equal(t, "the letters", bodiesOf(s.listAll(d)), "bad")
	equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
}
