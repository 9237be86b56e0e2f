package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// keyed makes a message of each "key/number".
func keyed(bodies ...string) []amqp.Publishing {
	messages := make([]amqp.Publishing, len(bodies))
	for i, body := range bodies {
		key, _, _ := strings.Cut(body, "/")
		messages[i] = amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"key": key}}
	}
	return messages
}

// requireOrder allows repeats, since delivery is at least once, but no message before its
// predecessor has been accepted.
func requireOrder(t *testing.T, accepted []string) {
	t.Helper()
	next := map[string]int{}
	for _, body := range accepted {
		key, text, _ := strings.Cut(body, "/")
		var number int
		rig.Must(fmt.Sscan(text, &number))(t)
		if number > next[key] {
			t.Fatalf("%s was accepted before %s/%d", body, key, next[key])
		}
		next[key] = max(next[key], number+1)
	}
}

func TestOrderHoldsThroughRandomFailuresAndReconnects(t *testing.T) {
	for seed, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			var bodies []string
			counts := map[int]int{}
			for range 600 {
				key := random.IntN(8)
				bodies = append(bodies, fmt.Sprintf("k%d/%d", key, counts[key]))
				counts[key]++
			}
			s.handler.Answer(func(*rig.Request) int {
				mu.Lock()
				draw := random.IntN(200)
				mu.Unlock()
				switch {
				case draw < 2:
					s.proxy.Cut()
				case draw < 3:
					s.proxy.LoseConsumers(s.q)
				case draw < 5:
					return 503
				}
				return map[bool]int{true: 500, false: 200}[draw%6 == 0]
			})
			s.start(queue("order_by: 'header:key', retry: {delays: [5ms], max_attempts: 100}, type: " + kind +
				map[string]string{"quorum": ", arguments: {x-delivery-limit: 2147483647}"}[kind]))
			s.Publish(s.q, keyed(bodies...)...)
			s.handler.AwaitAccepted(bodies...)
			requireOrder(t, s.handler.Accepted())
		})
	}
}

func TestFailingKeyHoldsUpOnlyItselfUntilItIsDead(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failing("a/0", 500))
	s.start(queue("order_by: 'header:key', retry: {delays: [2s], max_attempts: 2}"))
	s.Publish(s.q, keyed("a/0", "a/1", "b/0", "b/1")...)
	s.handler.AwaitAccepted("a/1")
	equal(t, "order", strings.Join(s.handler.Accepted(), " "), "b/0 b/1 a/1")
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "a/0")
	equal(t, "a wait queue", s.Inspect(s.q+".retry.2s").Messages, -1)
}

func TestOrderHoldsWhileTheBrokerHasNotNoticedAFrozenLink(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("order_by: queue, prefetch: 2") + "broker: {urls: ['<BROKER>'], heartbeat: 2s}")
	s.proxy.Freeze()
	bodies := []string{"k/0", "k/1", "k/2", "k/3"}
	s.Publish(s.q, keyed(bodies...)...)
	if !s.isOnAStream() { // where it stands by behind its own old connection
		d.AwaitState(s.q, health.Connecting, "previous consumer")
	}
	s.handler.AwaitAccepted(bodies...)
	requireOrder(t, s.handler.Accepted())
}

func TestOrderedQueueFinishesBeforeTheStandbyTakesOver(t *testing.T) {
	s := newScene(t)
	release := s.handler.Stall()
	config := queue("order_by: queue, single_active_consumer: true")
	active := s.start(config)
	s.start(config).AwaitState(s.q, health.Standby)
	s.Publish(s.q, keyed("k/0", "k/1", "k/2")...)
	s.handler.AwaitRequests(1)
	active.Signal(syscall.SIGTERM)
	active.AwaitStatus("/readyz", 503)
	s.awaitProbes(5)
	equal(t, "requests while the first is unanswered", len(s.handler.Requests()), 1)
	release(200)
	s.handler.AwaitAccepted("k/2")
	equal(t, "order", strings.Join(s.handler.Accepted(), " "), "k/0 k/1 k/2")
}

func TestQuorumOrderSurvivesASmallerPrefetch(t *testing.T) {
	for name, interrupt := range map[string]func(*scene, *rig.Daemon){
		"a long hold": func(*scene, *rig.Daemon) {},
		"a cut":       func(s *scene, _ *rig.Daemon) { s.awaitResubscribed(s.proxy.Cut) },
		"a pause": func(s *scene, d *rig.Daemon) {
			d.CLI("pause", s.q)
			s.awaitBacklog(40)
			d.CLI("resume", s.q)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.declareSource(amqp.Table{"x-queue-type": "quorum"})
			s.handler.Always(503)
			// The hold is a long one after half the timeout, which the broker knows nothing of.
			const keys = "type: quorum, order_by: queue, declare: false, arguments: {x-consumer-timeout: 8000}"
			d := s.start(queue(keys))
			s.Send(s.q, rig.Numbers(40)...)
			since := d.AwaitState(s.q, health.Holding).Since
			d.AwaitQueue(s.q, "full", unacked(32))
			d.Reload(s.config(queue(keys + ", prefetch: 8")))
			if !s.isOnAStream() { // which keeps the messages that it has taken
				d.AwaitQueue(s.q, "at the new prefetch", unacked(8))
			}
			interrupt(s, d)
			rig.Await(t, "probes in a long hold", func() bool {
				requests := s.handler.Requests()
				return requests[len(requests)-1].At.Sub(since) > 6*time.Second
			})
			s.handler.Always(200)
			s.handler.AwaitAccepted(rig.Numbers(40)...)
			equal(t, "order", strings.Join(s.handler.Accepted(), " "), strings.Join(rig.Numbers(40), " "))

			defer s.handler.Stall()(200)
			s.awaitProbes(5)
			s.Send(s.q, rig.Numbers(40)...)
			d.AwaitQueue(s.q, "at the new prefetch for good", func(q *health.QueueReport) bool { return q.Unacked == 8 && q.Backlog != nil && *q.Backlog == 32 })
		})
	}
}
