package e2e

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// How much of a handler's capacity is used is measured in virtual time, and by make bench-handlers.

func TestJobsThatWaitForAWorkerPayNothing(t *testing.T) {
	s := newScene(t)
	workers := make(chan struct{}, 2)
	s.handler.Answer(func(*rig.Request) int {
		workers <- struct{}{}
		time.Sleep(50 * time.Millisecond)
		<-workers
		return http.StatusOK
	})
	d := s.start(queue("type: quorum, concurrency: 48, retry: {max_attempts: 1}, handler: {timeout: 600ms}"))
	s.Send(s.q, rig.Numbers(200)...)
	report := d.AwaitQueue(s.q, "with all settled", func(q *health.QueueReport) bool { return q.Totals.Ack+q.Totals.Dead == 200 })
	equal(t, "dead letters", report.Totals.Dead, 0)
	equal(t, "a smaller window", report.Window.Size < 48, true)
	equal(t, "timeouts were counted", d.Metric(fmt.Sprintf(`supervisor_handler_responses_total{queue=%q,status="timeout"}`, s.q)) > 0, true)
	s.requireFirstAttemptsOnly()
}

func TestRefusalsLowerTheWindowAndItShows(t *testing.T) {
	s := newScene(t)
	var busy atomic.Int32
	s.handler.Answer(func(*rig.Request) int {
		defer busy.Add(-1)
		if busy.Add(1) > 4 {
			return http.StatusTooManyRequests
		}
		time.Sleep(40 * time.Millisecond)
		return http.StatusOK
	})
	d := s.start(queue("concurrency: 64, retry: {max_attempts: 1}"))
	s.Send(s.q, rig.Numbers(300)...)
	report := d.AwaitQueue(s.q, "with all accepted", func(q *health.QueueReport) bool { return q.Totals.Ack == 300 })
	equal(t, "a smaller window", report.Window.Size < 64, true)
	s.requireFirstAttemptsOnly()

	series := func(name, more string) float64 {
		return d.Metric(fmt.Sprintf(`supervisor_%s{%squeue=%q}`, name, more, s.q))
	}
	equal(t, "the window", series("concurrency_window", ""), report.Window.Size)
	equal(t, "the ceiling", series("concurrency_ceiling", ""), 64)
	equal(t, "its cause", series("concurrency_window_changed_timestamp_seconds", `cause="`+report.Window.Cause+`",`) > 0, true)
	equal(t, "refusals", d.Metric(fmt.Sprintf(`supervisor_handler_responses_total{queue=%q,status="429"}`, s.q)), float64(report.Totals.Hold))
	out, _ := d.CLI("status")
	contains(t, out, fmt.Sprintf("%s: window %v of 64, %s", s.q, report.Window.Size, report.Window.Reason))
}

func TestAutoOutgrowsItsFirstPrefetchAndRepeatsNothing(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(*rig.Request) int {
				time.Sleep(200 * time.Millisecond)
				return http.StatusOK
			})
			d := s.start(queue("concurrency: auto, max_concurrency: 48, type: " + kind))
			sent := 0
			rig.Await(t, "the ceiling to be reached", func() bool {
				if sent-len(s.handler.Accepted()) < 300 {
					s.Send(s.q, rig.Numbers(sent + 300)[sent:]...)
					sent += 300
				}
				peak, _ := s.handler.Load()
				return peak >= 48
			})
			s.handler.AwaitAccepted(rig.Numbers(sent)...)
			s.awaitSettled()
			peak, _ := s.handler.Load()
			equal(t, "the most in flight", peak, 48)
			equal(t, "requests", len(s.handler.Requests()), sent)
			equal(t, "few consumers", d.Queue(s.q).Totals.Subscriptions <= 4*s.firstSubscriptions(), true)
			s.requireUniqueTags()
		})
	}
}
