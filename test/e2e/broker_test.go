package e2e

import (
	"strings"
	"syscall"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// The incident: after a broker restart, applications whose consumers shared a tag looked
// healthy and consumed nothing.
func TestEveryQueueDeliversAfterABrokerRestartUnderLoad(t *testing.T) {
	s := newLoneScene(t)
	names, queues := s.manyQueues(30)
	release := s.handler.Stall()
	d := s.start(queues + "  - {name: <Q>, type: quorum}\nhealth: {}\nbroker: {urls: ['<BROKER>'], tag_prefix: app}")
	s.Send(s.q, rig.Numbers(2000)...)
	s.Send(names[0], "in flight")
	s.handler.AwaitRequests(9)

	suite.Broker.Stop()
	d.AwaitStatus("/readyz", 503)
	equal(t, "/healthz during the outage", d.Status("/healthz"), 200)
	release(200)
	rig.Check(t, suite.Broker.Start())
	d.AwaitOK()
	s.requireAllDeliver(append(names, s.q), "after")
	s.handler.AwaitAccepted(append(rig.Numbers(2000), "in flight")...)
	s.requireUniqueTags()
	equal(t, "a tag's start", strings.HasPrefix(s.proxy.Tags()[0], "app."), true)
}

func TestBrokerComesBackEmpty(t *testing.T) {
	s := newLoneScene(t)
	s.start(strings.Replace(boundQueue, "bindings: [", "bindings: [{exchange: <Q>.x, routing_key: second}, ", 1) + "\nhealth: {reconcile_interval: 1h}")
	s.awaitResubscribed(func() {
		suite.Broker.Kill()
		rig.Check(t, suite.Broker.Wipe())
		rig.Check(t, suite.Broker.Start())
	})
	s.awaitRouted("order.first")
	s.awaitRouted("second")
}

// raiseAlarm raises a memory alarm that ends with the test at the latest.
func raiseAlarm(t *testing.T) {
	t.Helper()
	rig.Check(t, suite.Broker.SetAlarm(true))
	t.Cleanup(func() { rig.Check(t, suite.Broker.SetAlarm(false)) })
}

func TestAlarmBlocksOnlyTheFailingMessage(t *testing.T) {
	s := newLoneScene(t)
	s.needsAQueue(needsConfirms)
	s.handler.Answer(failing("bad", 500))
	config := queue("paused: true, retry: {max_attempts: 2}") + "shutdown_timeout: 10m"
	d := s.start(config)
	s.Send(s.q, append([]string{"bad"}, rig.Numbers(200)...)...)
	raiseAlarm(t)
	d.CLI("resume", s.q)
	s.handler.AwaitAccepted(rig.Numbers(200)...)
	d.AwaitState(s.q, health.Blocked, "low on memory")
	rig.Await(t, "only the bad message to be unacked", func() bool { return s.unsettled() == 1 })
	equal(t, "/healthz", d.Status("/healthz"), 200)

	d.Signal(syscall.SIGTERM)
	equal(t, "exit status", d.Wait(), 0)
	rig.Await(t, "the bad message to be back", func() bool {
		return strings.Contains(rig.Must(suite.Broker.Run("rabbitmqctl", "list_queues", "name", "messages_ready"))(t), s.q+"\t1\n")
	})
}

func TestPublisherComesBackFromALinkThatDiesDuringAnAlarm(t *testing.T) {
	s := newLoneScene(t)
	s.needsAQueue(needsConfirms)
	s.handler.Always(400)
	d := s.start(queue("paused: true") + "broker: {urls: ['<BROKER>'], heartbeat: 2s}")
	s.Send(s.q, strings.Repeat("x", 15<<20)) // more than the sockets buffer, so its copy sticks in a write
	raiseAlarm(t)
	d.CLI("resume", s.q)
	d.AwaitState(s.q, health.Blocked, "low on memory")
	s.proxy.Freeze()
	d.AwaitLog(`publisher","error":"the broker stopped answering`)
	rig.Check(t, suite.Broker.SetAlarm(false))
	d.AwaitQueue(s.q, "done", func(q *health.QueueReport) bool { return q.Totals.Dead == 1 })
}
