package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func held(count uint64) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Totals.Hold >= count }
}

func retried(count uint64) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Totals.Retry == count }
}

func unacked(count int) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Unacked == count }
}

func TestHandlerOutageUsesNoAttempts(t *testing.T) {
	for _, status := range []int{0, 302, 404, 502, 503} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(r *rig.Request) int {
				if r.URL.Path == "/login" {
					return 200
				}
				r.Writer.Header().Set("Location", "/login")
				return status
			})
			if status == 0 {
				s.handler.Stop()
			}
			d := s.start(queue("type: quorum, concurrency: 4, retry: {max_attempts: 1}"))
			began := time.Now()
			s.Send(s.q, rig.Numbers(100)...)
			tries := uint64(9)
			if delivery.TurnsAway(status) {
				tries = 105 // each message gets one before the probes
			}
			report := d.AwaitQueue(s.q, "probing", held(tries))
			equal(t, "state", report.State, health.Holding)
			equal(t, "gaps between probes", time.Since(began) >= time.Second, true)
			equal(t, "/healthz", d.Status("/healthz"), 200)
			equal(t, "/readyz", d.Status("/readyz"), 200)
			equal(t, "strict /healthz", d.Status("/healthz?strict=true"), 503)
			equal(t, "accepted", len(s.handler.Accepted()), 0)

			s.handler.Always(200)
			if status == 0 {
				s.handler.Start()
			}
			s.handler.AwaitAccepted(rig.Numbers(100)...)
			s.awaitSettled()
			s.requireFirstAttemptsOnly()
			equal(t, "accepted", len(s.handler.Accepted()), 100)
			equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
			equal(t, "log lines about it", strings.Count(d.Output.String(), "queue is holding"), 1)
		})
	}
}

func TestRetryAfterIsKept(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if len(s.handler.Requests()) > 1 {
			return 200
		}
		r.Writer.Header().Set("Retry-After", "2")
		return http.StatusTooManyRequests
	})
	s.start(queue("concurrency: 1"))
	s.Send(s.q, "a", "b")
	requests := s.handler.AwaitRequests(2)
	equal(t, "a full pause", requests[1].At.Sub(requests[0].At) >= 2*time.Second, true)
}

func TestMessageThatAlwaysDrawsAHoldBlocksNobody(t *testing.T) {
	for _, c := range []struct {
		status int
		keys   string
	}{{404, "concurrency: 2"}, {404, "concurrency: 1, prefetch: 1"}, {503, "concurrency: 2"}, {404, "retry: {mode: memory}"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(failing("poison", c.status))
			d := s.start("defaults: {retry: {delays: [50ms], max_attempts: 2}, handler: {url: '<HANDLER>'}}\n" + queue(c.keys))
			s.Send(s.q, "poison")
			d.AwaitState(s.q, health.Holding)
			sent := 0
			rig.Await(t, "the message to step aside for good", func() bool {
				sent++
				s.Send(s.q, fmt.Sprint(sent))
				s.handler.AwaitAccepted(fmt.Sprint(sent))
				if c.status == 503 {
					return len(strings.Fields(s.attempts("poison"))) > 8
				}
				return s.Inspect(s.q+".dead").Messages == 1
			})
			if c.status == 503 {
				s.requireFirstAttemptsOnly()
				equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
			}
		})
	}
}

func TestLongHoldHandsBackOnceAndOutlastsTheConsumerTimeout(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(ackedAsRead)
	s.handler.Always(503)
	// Four returns would drop a message.
	d := s.start(queue("type: quorum, retry: {max_attempts: 1}, arguments: {x-consumer-timeout: 2000, x-delivery-limit: 3}"))
	s.Send(s.q, rig.Numbers(20)...)
	began := d.AwaitState(s.q, health.Holding).Since
	d.AwaitQueue(s.q, "down to one message", func(q *health.QueueReport) bool { return q.Unacked <= 1 && q.Backlog != nil && *q.Backlog >= 19 })
	rig.Await(t, "probes long after the timeout", func() bool {
		requests := s.handler.Requests()
		return requests[len(requests)-1].At.Sub(began) > 7*time.Second
	})
	s.handler.Always(200)
	s.handler.AwaitAccepted(rig.Numbers(20)...)
	s.requireFirstAttemptsOnly()

	release := s.handler.Stall()
	defer release(200)
	s.Send(s.q, rig.Numbers(50)...)
	d.AwaitQueue(s.q, "at its full prefetch again", func(q *health.QueueReport) bool { return q.Unacked >= 32 })
}

func TestLongHoldLeavesTheMessagesToAReplicaThatWorks(t *testing.T) {
	s := newScene(t)
	s.handler.Stop()
	const keys = "arguments: {x-consumer-timeout: 4000}, type: quorum"
	d := s.start(queue(keys))
	s.Send(s.q, rig.Numbers(20)...)
	d.AwaitState(s.q, health.Holding, "handler refuses connections")
	working := rig.NewHandler(t)
	s.launch(queue(keys + ", handler: {url: '" + working.URL() + "'}"))
	working.AwaitAccepted(rig.Numbers(20)...)
}
