package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// How near the estimates come is tested in virtual time, and measured by make bench-estimates.

// withWorkers is a handler that takes a while over each message, and refuses those for which it has no worker.
func withWorkers(count int32) func(*rig.Request) int {
	var busy atomic.Int32
	return func(*rig.Request) int {
		defer busy.Add(-1)
		if busy.Add(1) > count {
			return http.StatusTooManyRequests
		}
		time.Sleep(300 * time.Millisecond)
		return http.StatusOK
	}
}

func TestEachLimitOfABacklogIsNamed(t *testing.T) {
	t.Parallel()
	small := rig.Numbers(600)
	for limit, c := range map[backlog.Limit]struct {
		config        string
		workers       int32
		bodies        []string
		bitsPerSecond int64
	}{
		backlog.Handler:     {queue("concurrency: 32"), 2, small, 0},
		backlog.Concurrency: {queue("concurrency: 2"), 99, small, 0},
		backlog.RateLimit:   {queue("total_rate_limit: 2"), 99, small, 0},
		backlog.Prefetch:    {queue("concurrency: 16, prefetch: 2"), 99, small, 0},
		backlog.Order:       {queue("order_by: routing_key"), 99, small, 0},
		backlog.Memory:      {leastMemory + queue("concurrency: 16"), 0, largeBodies(12, 4<<20), 0},
		backlog.Broker:      {queue("concurrency: 16"), 99, largeBodies(300, 32<<10), 2_000_000},
	} {
		t.Run(string(limit), func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(withWorkers(c.workers))
			if c.workers == 0 {
				s.handler.Stall()
			}
			d := s.start(c.config)
			if c.bitsPerSecond != 0 {
				s.proxy.Narrow(c.bitsPerSecond)
			}
			s.Send(s.q, c.bodies...)
			// By then it is more than a first impression.
			report := d.AwaitQueue(s.q, "limited by "+string(limit), func(q *health.QueueReport) bool {
				return q.AgeSeconds != nil && *q.AgeSeconds >= 2 && q.LimitedBy != nil && *q.LimitedBy == limit
			})
			equal(t, "the age is estimated", report.AgeEstimated, true)
			equal(t, "the metric", d.Metric(fmt.Sprintf(`supervisor_queue_limited_by{limit=%q,queue=%q}`, limit, s.q)), 1)
		})
	}
}

func TestABacklogIsDescribedByItsTimestampsUntilItIsGone(t *testing.T) {
	s := newScene(t)
	s.declareSource(nil)
	messages := make([]amqp.Publishing, 1000)
	for i := range messages {
		messages[i] = amqp.Publishing{Timestamp: time.Now().Add(-20 * time.Minute), Body: fmt.Append(nil, i)}
	}
	s.Publish(s.q, messages...)
	d := s.start(queue("rate_limit: 10"))
	report := d.AwaitQueue(s.q, "falling", func(q *health.QueueReport) bool { return q.EmptyInSeconds != nil })
	equal(t, "the age is estimated", report.AgeEstimated, false)
	equal(t, "the age in tens of minutes", *report.AgeSeconds/600, 2)
	equal(t, "the metric", int(d.Metric(fmt.Sprintf(`supervisor_queue_age_seconds{queue=%q}`, s.q)))/600, 2)
	out, _ := d.CLI("status")
	contains(t, out, s.q+": A rate limit sets the pace. The oldest has waited 2", " min; empty in about ")

	d.Reload(s.config(""))
	d.AwaitQueue(s.q, "without a backlog", func(q *health.QueueReport) bool { return q.Figures == backlog.Figures{} && q.Totals.Ack == 1000 })
	_, body := d.Get("/api/v1/queues")
	contains(t, strings.Join(strings.Fields(body), ""), `"limited_by":null,"empty_in_seconds":null,"age_seconds":null`)
}

func TestMessagesThatTheBrokerDropsDoNotAge(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("paused: true, arguments: {x-message-ttl: 2000}"))
	d.AwaitQueue(s.q, "as old as its TTL", func(q *health.QueueReport) bool {
		s.Send(s.q, "m")
		return q.AgeSeconds != nil && *q.AgeSeconds >= 2
	})
	for range 30 {
		s.Send(s.q, "m")
		s.awaitProbes(1)
	}
	age := d.Queue(s.q).AgeSeconds
	equal(t, "no older than that", age == nil || *age <= 3, true)
}
