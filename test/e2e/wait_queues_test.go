package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const seldomReconciling = "health: {probe_interval: 50ms, reconcile_interval: 1h}\n"

func (s *scene) awaitCounts(d *rig.Daemon, waiting, dead int) {
	s.Helper()
	d.AwaitQueue(s.q, fmt.Sprintf("with %d waiting and %d dead", waiting, dead), func(q *health.QueueReport) bool {
		return q.Waiting != nil && q.Dead != nil && *q.Waiting == waiting && *q.Dead == dead
	})
}

func (s *scene) exists(queue string) bool { return s.Inspect(queue).Messages >= 0 }

func TestWaitQueueIsMadeWhenFirstNeeded(t *testing.T) {
	s := newScene(t)
	first, second := s.q+".retry.1s", s.q+".retry.1h"
	d := s.start(queue("type: quorum, concurrency: 50, retry: {delays: [1s, 1h]}") + "health: {probe_interval: 50ms, reconcile_interval: 100ms}")
	s.requireAllDeliver([]string{s.q}, "healthy")
	s.awaitProbes(10)
	equal(t, "the dead queue and the wait queues exist", fmt.Sprint(s.exists(s.q+".dead"), s.exists(first), s.exists(second)), "true false false")

	release := s.handler.Stall()
	bodies := rig.Numbers(50)
	s.Send(s.q, bodies...)
	s.handler.AwaitRequests(1 + len(bodies))
	s.handler.Always(200)
	release(500)
	s.handler.AwaitAccepted(bodies...)
	s.awaitCounts(d, 0, 0)
	for _, body := range bodies {
		equal(t, "the attempts of "+body, s.attempts(body), "1 2")
	}
	equal(t, "the wait queues exist", fmt.Sprint(s.exists(first), s.exists(first+".high"), s.exists(second)), "true false false")
	equal(t, "questions about the one that is missing", s.proxy.Probes(second), int(s.firstSubscriptions()))
	equal(t, "risks", len(d.Queue(s.q).Risks), 0)
}

func TestWaitQueuesOfOtherProcessesAreCounted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config     string
		asksInVain bool
	}{"by AMQP alone": {"", true}, "as the API lists them": {withAPI, false}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Always(500)
			const keys = "type: quorum, retry: {delays: [1h, 2h]}"
			other := s.start(withAPI + queue(keys))
			config := c.config + queue(keys+", paused: true") + "health: {probe_interval: 50ms, reconcile_interval: 100ms}"
			earlier := s.start(config)
			s.Publish(s.q, urgent("urgent"), amqp.Publishing{})
			s.awaitCounts(other, 2, 0)
			s.awaitCounts(earlier, 2, 0)
			other.Stop()
			earlier.Stop()
			later := s.start(c.config + queue(keys) + seldomReconciling)
			s.awaitCounts(later, 2, 0)
			equal(t, "the waiting by delay", fmt.Sprint(later.Queue(s.q).WaitingByDelay), "[{1h 2} {2h 0}]")
			equal(t, "whether it asks about a missing one", s.proxy.Probes(s.q+".retry.2h") > 0, c.asksInVain)
		})
	}
}

func TestUnusedWaitQueueThatIsDeletedStaysAway(t *testing.T) {
	s := newScene(t)
	s.handler.Always(500)
	config, wait := queue("retry: {delays: [1h]}")+"health: {probe_interval: 50ms, reconcile_interval: 100ms}", s.q+".retry.1h"
	d := s.start(config)
	s.Send(s.q, "m")
	s.awaitCounts(d, 1, 0)
	d.Stop()
	d = s.start(config)
	s.awaitCounts(d, 1, 0)
	s.Delete(wait)
	s.awaitCounts(d, 0, 0)
	s.awaitProbes(6)
	equal(t, "it exists", s.exists(wait), false)
	equal(t, "risks", len(d.AwaitOK().Queue(s.q).Risks), 0)
}

func TestWaitQueueInUseIsMadeAgainAndIsARiskOnlyIfItKeepsVanishing(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failingOnce)
	d, wait := s.start(untyped), s.q+".retry.100ms"
	s.requireAllDeliver([]string{s.q}, "first")
	s.Delete(wait)
	s.requireAllDeliver([]string{s.q}, "second")
	s.awaitProbes(3)
	equal(t, "risks", len(d.Queue(s.q).Risks), 0)
	s.Delete(wait)
	s.awaitRisk(d, wait, "deleted again and again")
}

func TestRefusedWaitQueueShowsAndCostsNoMessage(t *testing.T) {
	t.Parallel()
	// Each cause gives the config that meets it, and the way to end it.
	for words, cause := range map[string]func(*scene) (config string, mend func()){
		"ACCESS_REFUSED": func(s *scene) (string, func()) {
			allowed := "^" + s.q + `(|\.dead|\.due|\.position)$`
			return as(s.addUser("secret", allowed, ".*", ".*")), func() { s.addUser("secret", ".*", ".*", ".*") }
		},
		"inequivalent arg": func(s *scene) (string, func()) {
			s.Declare(s.q+".retry.100ms", nil) // a copy would never come back from it
			return "", func() { s.Delete(s.q + ".retry.100ms") }
		},
		"max-queues": func(s *scene) (string, func()) {
			s.needsAQueue(moreChannels)
			s.inOwnVHost().limitQueues(2)
			s.declareSource(nil)
			s.Declare(s.q+".dead", nil)
			return withAPI, func() { s.limitQueues(3) }
		},
	} {
		t.Run(words, func(t *testing.T) {
			s := newScene(t)
			config, mend := cause(s)
			out, status := s.check(config, "--connect")
			equal(t, out, status, 1)
			contains(t, out, words)

			s.handler.Answer(failingOnce)
			d := s.launch(config)
			d.AwaitStatus("/readyz", 200)
			s.Send(s.q, "m")
			s.handler.AwaitAccepted("m")
			equal(t, "attempts", s.attempts("m"), "1 2")
			d.AwaitState(s.q, health.Refused, "still consuming", s.q+".retry.100ms", words)
			mend()
			d.AwaitOK()
			equal(t, "subscriptions", d.Queue(s.q).Totals.Subscriptions, s.firstSubscriptions())
		})
	}
}

func TestCountsFollowThisProcessAndCostNothingAtRest(t *testing.T) {
	s := newScene(t)
	var declares atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.QueueDeclare && !slices.Contains([]string{s.q, s.workQueue(), config.PauseQueue}, f.Queue()) {
			declares.Add(1)
		}
		return true
	})
	s.handler.Always(500)
	d := s.start(untyped + queue("retry: {delays: [1s], max_attempts: 2}") + seldomReconciling)
	s.Send(s.q, rig.Numbers(3)...)
	s.awaitCounts(d, 3, 0)
	s.awaitCounts(d, 0, 3)
	s.handler.Always(200)
	s.dead(d, "replay", "--limit", "1")
	s.awaitCounts(d, 0, 2)
	s.dead(d, "drop", "--limit", "1", "--yes")
	s.awaitCounts(d, 0, 1)
	rig.Await(t, "ten probes with no declare beside them", func() bool {
		before := declares.Load()
		s.awaitProbes(10)
		return declares.Load() == before
	})
}

func TestClassicDeadQueueThatWouldExpireIsKeptAlive(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("its dead queue is never a classic one")
	suite.Broker.SetPolicy(t, s.vhost, s.q, "^"+s.q+`\.dead$`, `{"expires": 2000}`)
	s.handler.Always(400)
	d := s.start(withAPI + "health: {probe_interval: 100ms, reconcile_interval: 1h}")
	s.Send(s.q, "m")
	s.awaitCounts(d, 0, 1)
	s.awaitProbes(30)
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 1)
}

// The broker would close the connection over its own "no queue".
func TestLongNameThatIsNotASCIICostsNoConnection(t *testing.T) {
	s := newScene(t)
	s.q += strings.Repeat("я", 110)
	s.handler.Answer(failingOnce)
	d := s.start(queue("type: quorum"))
	s.Publish(s.q, urgent("urgent"))
	s.handler.AwaitAccepted("urgent")
	s.awaitProbes(3)
	equal(t, "reconnects", d.AwaitOK().Overview().Broker.Reconnects, 0)
}

func TestARetryGoesOnWhenItsWaitQueueConfirmsNothing(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(needsConfirms)
	s.handler.Answer(failingOnce)
	s.proxy.Filter(func(f *rig.Frame) bool { return !f.FromBroker || f.Method() != rig.BasicAck })
	d := s.start(queue("retry: {delays: [3s]}"))
	s.Publish(s.q, amqp.Publishing{Body: []byte("m")})
	d.AwaitState(s.q, health.Blocked, "not confirmed")
	s.awaitSettled()
	contains(t, d.Output.String(), "retries wait in place")
}
