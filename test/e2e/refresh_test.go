package e2e

import (
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const quickRefresh = "health: {probe_interval: 100ms, stall_after: 200ms, fail_after: 1h}"

func TestLostConsumerIsReplacedThoughTheCountNeverFell(t *testing.T) {
	for _, keys := range []string{"type: classic", "type: quorum", "type: classic, order_by: 'header:key'"} {
		t.Run(keys, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("no other consumer takes its messages")
			s.handler.Answer(failing("waits", 500))
			d := s.start(queue("retry: {mode: memory, delays: [1h]}, "+keys) + quickRefresh)
			s.Publish(s.q, keyed("waits")...)
			d.AwaitQueue(s.q, "past the failure", retried(1))

			// No probe gets through between the loss and the other consumer's start.
			var probes sync.RWMutex
			s.proxy.Filter(func(*rig.Frame) bool {
				probes.RLock()
				defer probes.RUnlock()
				return true
			})
			other := s.Channel()
			defer other.Close()
			s.awaitResubscribed(func() {
				probes.Lock()
				defer probes.Unlock()
				s.proxy.LoseConsumers(s.q)
				rig.Must(other.Consume(s.q, "", false, false, false, false, amqp.Table{"x-priority": int64(-1)}))(t)
			})
			s.Publish(s.q, keyed("next")...)
			s.handler.AwaitAccepted("next")
			equal(t, "deliveries", s.proxy.Count(rig.BasicDeliver), 2)
		})
	}
}

func TestRefreshNeverLeavesAQueueWithoutAConsumer(t *testing.T) {
	for _, keys := range []string{"prefetch: 8", "order_by: queue", "order_by: queue, single_active_consumer: true"} {
		t.Run(keys, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it is never auto-delete")
			// The broker deletes this queue the moment that its last consumer goes.
			s.Do(func(ch *amqp.Channel) error {
				_, err := ch.QueueDeclare(s.q, true, true, false, false, amqp.Table{"x-single-active-consumer": strings.Contains(keys, "single")})
				return err
			})
			d := s.start(queue("declare: false, "+keys) + quickRefresh)
			d.AwaitQueue(s.q, "refreshed twice", func(q *health.QueueReport) bool { return q.Totals.Subscriptions >= 3 })
			s.requireAllDeliver([]string{s.q}, "")
			s.requireUniqueTags()
		})
	}
}
