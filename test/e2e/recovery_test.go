package e2e

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// manyQueues names count queues, and gives their config.
func (s *scene) manyQueues(count int) (names []string, yaml string) {
	yaml = "queues:\n"
	for i := range count {
		names = append(names, fmt.Sprintf("%s.%d", s.q, i))
		yaml += "  - name: " + names[i] + "\n"
	}
	return names, yaml
}

func (s *scene) requireAllDeliver(names []string, round string) {
	s.Helper()
	var bodies []string
	for _, name := range names {
		bodies = append(bodies, round+name)
		s.Send(name, round+name)
	}
	s.handler.AwaitAccepted(bodies...)
	for _, name := range names {
		s.awaitReplicas(name, 1)
	}
}

func TestFiftyQueuesUnderOnePrefixComeBackFromACut(t *testing.T) {
	s := newScene(t)
	names, queues := s.manyQueues(50)
	d := s.start(queues + "health: {}\nbroker: {urls: ['<BROKER>'], tag_prefix: " + strings.Repeat("é", 120) + "}")
	// The queues are ok before the publisher has connected.
	rig.Await(t, "every connection", func() bool { return strings.Count(d.Output.String(), "connected to the broker") == 5 })
	s.proxy.Cut()
	rig.Await(t, "the new consumers", func() bool { return s.subscriptions() >= 100 })
	s.requireAllDeliver(names, "after")
	s.requireUniqueTags()
	if !s.isOnAStream() { // which may get a new cursor just before it loses the lead
		equal(t, "consumers so far", s.subscriptions(), 100)
	}
	rig.Await(t, "every reconnect", func() bool { return d.Metric("supervisor_broker_reconnects_total") == 5 })
	equal(t, "connections", len(s.proxy.LastingConnections()), 5)
}

func TestQueuesPastChannelMaxAreRefusedAndTheOthersGoOn(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	const channelMax, queueCount = 4, 7
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.ConnectionTune {
			binary.BigEndian.PutUint16(f.Payload[4:], channelMax)
		}
		return true
	})
	const oneConnection = "broker: {urls: ['<BROKER>'], max_connections: 1}\n"
	names, queues := s.manyQueues(queueCount)
	d := s.launch(oneConnection + queues)
	var served, refused []string
	rig.Await(t, "every channel but the spare to have a queue", func() bool {
		served, refused = nil, nil
		for _, name := range names {
			if report := d.Queue(name); report.State == health.Idle {
				served = append(served, name)
			} else if report.State == health.Refused && strings.Contains(report.Reason, "channel_max") {
				refused = append(refused, name)
			}
		}
		return len(served) == channelMax-1 && len(served)+len(refused) == queueCount
	})
	s.requireAllDeliver(served, "at the limit")
	equal(t, "consumers so far", s.subscriptions(), len(served))

	// The channels of removed queues go to those that wait.
	refused = refused[:len(served)]
	d.Reload(s.config(oneConnection + "queues: [{name: " + strings.Join(refused, "}, {name: ") + "}]"))
	d.AwaitOK()
	s.requireAllDeliver(refused, "after the reload")
}

func TestStartsWithoutABrokerAndNeverGivesUp(t *testing.T) {
	s := newScene(t)
	s.proxy.Refuse(true)
	d := s.launch("health: {max_outage: 3s}")
	d.AwaitState(s.q, health.Connecting, "cannot connect")
	equal(t, "/readyz", d.Status("/readyz"), 503)
	d.AwaitStatus("/healthz", 503)
	_, status := d.CLI("healthcheck")
	equal(t, "healthcheck", status, 1)
	equal(t, "log lines about it", strings.Count(d.Output.String(), "trying on"), 1)

	s.proxy.Refuse(false)
	d.AwaitOK()
	_, status = d.CLI("healthcheck")
	equal(t, "healthcheck", status, 0)
	s.requireAllDeliver([]string{s.q}, "")
	connection := bySource(s, "consumers 1", "consumers ") // a group has several
	contains(t, strings.Join(s.proxy.Consumers(s.q), ""), "supervisor@", connection)
}

func TestFailsOverPastDeadAndSilentNodes(t *testing.T) {
	s := newScene(t)
	silent := rig.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	second := rig.NewProxy(t, suite.Broker.Addr)
	second.Refuse(true)
	s.start(fmt.Sprintf("broker: {urls: ['amqp://%s', 'amqp://%s', '<BROKER>', '%s']}", silent.Addr(), rig.Loopback(rig.FreePort()), second.URL()))
	second.Refuse(false)
	s.proxy.Refuse(true)
	s.proxy.Cut()
	s.requireAllDeliver([]string{s.q}, "")
	rig.Await(t, "one consumer on the other node", func() bool { return len(second.Consumers(s.q)) == 1 })
}

func TestFrozenLinkIsReplaced(t *testing.T) {
	for name, config := range map[string]string{
		"by the heartbeat":      "broker: {urls: ['<BROKER>'], heartbeat: 2s}\nhealth: {probe_interval: 1h}",
		"by a probe's deadline": "broker: {urls: ['<BROKER>'], heartbeat: 1h}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			if name != "by the heartbeat" {
				s.needsAQueue("the frozen connection keeps the lead until the broker misses its heartbeats")
			}
			s.start(config)
			s.awaitResubscribed(s.proxy.Freeze)
			// The broker may still count the old consumer, which takes every other message.
			s.Send(s.q, "a", "b")
			s.handler.AwaitRequests(1)
		})
	}
}

func (s *scene) hasExchange(name, kind string) bool {
	return s.Try(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, kind, true, false, false, false, nil)
	}) == nil
}

func (s *scene) awaitRouted(key string) {
	s.Helper()
	rig.Await(s.T, "a route for "+key, func() bool {
		return s.hasExchange(s.q+".x", "topic") && s.Route(s.q+".x", key, amqp.Publishing{Body: []byte(key)})
	})
	s.handler.AwaitAccepted(key)
}

func TestDeletedTopologyIsRestored(t *testing.T) {
	s := newScene(t)
	s.start(strings.Replace(boundQueue, "exchanges: [", "exchanges: [{name: <Q>.unbound, type: fanout}, ", 1))
	s.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind(s.q, "order.*", s.q+".x", nil) })
	s.awaitRouted("order.binding")
	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.q+".x", false, false) })
	s.awaitRouted("order.exchange")
	equal(t, "consumers so far", s.subscriptions(), 1)

	s.awaitResubscribed(func() { s.Delete(s.q) })
	s.awaitRouted("order.queue")

	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.q+".unbound", false, false) })
	rig.Await(t, "the exchange that no queue binds to", func() bool { return s.hasExchange(s.q+".unbound", "fanout") })
}

func TestQueueDeletedWithNoCancel(t *testing.T) {
	for _, reconcile := range []string{"100ms", "1h"} {
		t.Run("reconcile "+reconcile, func(t *testing.T) {
			s := newScene(t)
			s.proxy.Filter(func(f *rig.Frame) bool { return !f.FromBroker || f.Method() != rig.BasicCancel })
			s.start(boundQueue + "\nhealth: {probe_interval: 100ms, reconcile_interval: " + reconcile + "}")
			s.awaitResubscribed(func() { s.Delete(s.q) })
			s.awaitRouted("order.again")
		})
	}
}

func TestDeletedWaitAndDeadQueuesLoseNothing(t *testing.T) {
	s := newScene(t)
	s.handler.Always(500)
	s.start(queue("type: quorum, retry: {max_attempts: 2}") + "health: {probe_interval: 1h, reconcile_interval: 1h}")
	s.Send(s.q, "makes the wait queue")
	s.AwaitDepth(s.q+".dead", 1)
	s.Delete(s.q + ".retry.100ms")
	s.Delete(s.q + ".dead")
	s.Send(s.q, "m")
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "m")
	equal(t, "attempts", s.attempts("m"), "1 2")
}

func TestDeadQueueThatRefusesLeavesTheOriginalUnacked(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("its dead queue is never a classic one")
	s.handler.Answer(failing("bad", 400))
	d := s.start("")
	rig.Check(t, suite.Broker.Ctl("set_policy", s.q, "^"+s.q+`\.dead$`, `{"max-length": 0, "overflow": "reject-publish"}`))
	s.Send(s.q, "bad", "good")
	d.AwaitState(s.q, health.Blocked, s.q+".dead")
	s.handler.AwaitAccepted("good")
	rig.Await(t, "only the bad message to be unacked", func() bool { return s.unsettled() == 1 })
	equal(t, "/healthz", d.Status("/healthz"), 200)

	rig.Check(t, suite.Broker.Ctl("clear_policy", s.q))
	s.AwaitDepth(s.q+".dead", 1)
	s.awaitSettled()
	equal(t, "attempts", s.attempts("bad"), "1")
}

func TestConsumerTimeoutGivesANewChannel(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(ackedAsRead)
	release := s.handler.Stall()
	d := s.start(queue("type: quorum, arguments: {x-consumer-timeout: 1000}"))
	s.awaitResubscribed(func() { s.Send(s.q, "m") })
	equal(t, "X-Amqp-Redelivered", s.handler.AwaitRequests(2)[1].Header.Get("X-Amqp-Redelivered"), "true")
	release(200)
	s.awaitSettled()
	s.handler.AwaitAccepted("m")
	equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
}

func TestConsumeThatIsNeverAnsweredIsTriedAgain(t *testing.T) {
	s := newScene(t)
	var swallowed atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		return f.Method() != rig.BasicConsumeOk || f.ConsumedQueue() != s.q || f.IsOfSurvey() || swallowed.Swap(true)
	})
	s.start("")
	s.requireAllDeliver([]string{s.q}, "")
	equal(t, "consumers so far", s.subscriptions(), 2)
}

func TestPrefetchSurvivesAReconnect(t *testing.T) {
	s := newScene(t)
	defer s.handler.Stall()(200)
	s.start(queue("prefetch: 2"))
	s.Send(s.q, rig.Numbers(10)...)
	s.handler.AwaitRequests(2)
	s.awaitResubscribed(s.proxy.Cut)
	s.handler.AwaitRequests(4)
	s.awaitProbes(2)
	if !s.isOnAStream() { // whose count has the requests from before the cut
		equal(t, "unacked", s.unsettled(), 2)
	}
	s.awaitBacklog(8)
}

func TestLateAnswerAcksNothingOnTheNewChannel(t *testing.T) {
	s := newScene(t)
	releaseFirst := s.handler.Stall()
	d := s.start("")
	s.Send(s.q, "m")
	s.handler.AwaitRequests(1)
	defer s.handler.Stall()(200)
	s.proxy.Cut()
	s.handler.AwaitRequests(2)
	releaseFirst(200)
	d.AwaitQueue(s.q, "left with one request", func(q *health.QueueReport) bool { return q.InFlight == 1 })
	s.awaitProbes(2)
	if !s.isOnAStream() {
		equal(t, "acks", s.proxy.Count(rig.BasicAck), 0)
	}
	equal(t, "unacked", s.unsettled(), 1)
}

func TestDeliveryLimitIsNeverUsedUp(t *testing.T) {
	const returns = 25
	for name, interrupt := range map[string]func(s *scene, d *rig.Daemon) *rig.Daemon{
		"reconnects": func(s *scene, d *rig.Daemon) *rig.Daemon { s.proxy.Cut(); return d },
		"crashes":    func(s *scene, d *rig.Daemon) *rig.Daemon { d.Kill(); return suite.Binary.Start(s.T, d.Path) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			release := s.handler.Stall()
			d := s.start(queue("type: quorum, concurrency: 100, prefetch: 3, handler: {timeout: 10m}"))
			s.Send(s.q, rig.Numbers(3)...)
			for round := range returns {
				s.handler.AwaitRequests(3 * (round + 1))
				d = interrupt(s, d)
			}
			s.handler.AwaitRequests(3 * (returns + 1))
			release(200)
			s.handler.AwaitAccepted(rig.Numbers(3)...)
			s.requireFirstAttemptsOnly()
		})
	}
}

func TestRefusedQueueDisturbsNoOther(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".theirs", amqp.Table{"x-max-length": int64(5)})
	d := s.launch(`
broker: {urls: ['<BROKER>'], max_connections: 1}
queues: [{name: <Q>}, {name: <Q>.theirs}, {name: <Q>.missing, declare: false}, {name: <Q>.unbindable, bindings: [{exchange: <Q>.none}]}]`)
	d.AwaitState(s.q+".theirs", health.Refused, bySource(s, []string{"x-max-length", "declare: false"}, []string{"it is not a stream"})...)
	d.AwaitState(s.q+".missing", health.Refused, "NOT_FOUND")
	d.AwaitState(s.q+".unbindable", health.Refused, s.q+".none")
	d.AwaitStatus("/readyz", 200)
	s.requireAllDeliver([]string{s.q}, "")
	for path, want := range map[string]int{"": 200, "?strict=true": 503, "?queue=" + s.q: 200, "?queue=" + s.q + ".theirs": 503, "?queue=nope": 404} {
		equal(t, "/healthz"+path, d.Status("/healthz"+path), want)
	}
	equal(t, "consumers so far", s.subscriptions(), 1)

	s.Declare(s.q+".missing", s.sourceArguments(nil))
	s.requireAllDeliver([]string{s.q + ".missing"}, "")
}

func TestDeclareThatClosesTheConnectionIsKeptApart(t *testing.T) {
	s := newScene(t)
	// An unknown method draws a connection exception on every version.
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.QueueDeclare && f.Queue() == s.q+".fatal" {
			f.Payload = []byte{0, 60, 0, 110, 0} // basic.recover without requeue: not implemented
		}
		return true
	})
	d := s.launch("broker: {urls: ['<BROKER>'], max_connections: 1}\nqueues: [{name: <Q>}, {name: <Q>.fatal}]")
	d.AwaitState(s.q+".fatal", health.Refused, "540")
	d.AwaitState(s.q, health.Idle)
	rig.Await(t, "its consumer", func() bool { return len(s.proxy.Consumers(s.q)) > 0 })
	tags, reconnects := s.subscriptions(), d.Overview().Broker.Reconnects
	rig.Await(t, "more refusals", func() bool { return d.Overview().Broker.Reconnects >= reconnects+2 })
	equal(t, "consumers so far", s.subscriptions(), tags)
}

func TestUndecodableMessageStopsNobody(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(dropsHeaders)
	d := s.start("broker: {urls: ['<BROKER>'], max_connections: 1}\nqueues: [{name: <Q>}, {name: <Q>.other}]")
	nested := amqp.Table{"bottom": "needle"}
	for range 40 {
		nested = amqp.Table{"n": nested}
	}
	s.Publish(s.q, amqp.Publishing{Body: []byte("deep"), Headers: nested, MessageId: "kept"})
	d.AwaitState(s.q, health.Failing, "cannot be decoded")
	letter := s.Take(s.q + ".dead")
	contains(t, letter.Headers["x-supervisor-error"].(string), "nested more than 32 deep")
	equal(t, "body and id", string(letter.Body)+" "+letter.MessageId, "deep kept")
	contains(t, string(letter.Headers["x-supervisor-raw-headers"].([]byte)), "needle")

	// What the broker adds on the way out of a queue can push headers past frame_max.
	s.Declare(s.q+".hop", amqp.Table{"x-message-ttl": int64(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.q})
	pad := strings.Repeat("h", 131000)
	s.Publish(s.q+".hop", amqp.Publishing{Body: []byte("wide"), Headers: amqp.Table{"pad": pad}})
	letter = s.Take(s.q + ".dead")
	contains(t, letter.Headers["x-supervisor-error"].(string), "frame_max")
	equal(t, "headers, then the body", strings.Contains(string(letter.Body), pad) && strings.HasSuffix(string(letter.Body), "wide"), true)

	s.requireAllDeliver([]string{s.q, s.q + ".other"}, "")
	equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
}

func TestArgumentsReachTheBrokerAsWritten(t *testing.T) {
	s := newScene(t)
	name := s.q + ".With.Dots"
	s.start(`queues: [{name: <Q>.With.Dots, arguments: {x-message-ttl: 2592000000, x-max-length: "${MOST}", My.Key: 1.10}}]`,
		"MOST=7", "SUPERVISOR_DEFAULTS__CONCURRENCY=2", "SUPERVISOR_PORT=tcp://192.0.2.1:8080")
	listing := rig.Must(suite.Broker.Run("rabbitmqctl", "list_queues", "name", "arguments"))(t)
	lines := strings.Split(listing, "\n")
	line := lines[slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+"\t") })]
	contains(t, line, `{"x-message-ttl",2592000000}`, `{"x-max-length",7}`, `{"My.Key",1.1}`)
}
