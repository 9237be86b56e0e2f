package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func postponed(count uint64) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Totals.Later >= count }
}

func TestALongJobIsAskedAboutAcrossARestart(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusAccepted)
	config := queue("type: quorum, retry: {max_attempts: 1}, handler: {on_status: {202: later}}")
	d := s.start(config)
	s.Publish(s.q, amqp.Publishing{MessageId: "job-1", Body: []byte("job"), Priority: 7})
	equal(t, "status", d.AwaitQueue(s.q, "asking again", postponed(3)).Status, health.OK)
	d.Kill()
	d = s.start(config)
	d.AwaitQueue(s.q, "asking again", postponed(3))
	s.handler.Always(http.StatusOK)
	d.AwaitQueue(s.q, "done", func(q *health.QueueReport) bool { return q.Totals.Ack > 0 })
	s.requireFirstAttemptsOnly()
	for _, r := range s.handler.Requests() {
		equal(t, "the id, priority and headers", r.Header.Get("Idempotency-Key")+r.Header.Get("X-Amqp-Priority")+s.headersOf(r), "job-17{}")
	}
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
}

func TestATenantThatMustWaitStopsNoOther(t *testing.T) {
	for name, keys := range map[string]string{"classic": "", "quorum": "type: quorum,", "in place": "retry: {mode: memory},"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			var asked atomic.Bool
			s.handler.Answer(func(r *rig.Request) int {
				if r.Body != "over" || asked.Swap(true) {
					return http.StatusOK
				}
				r.Writer.Header().Set("Retry-After", "2") // twenty times the longest delay
				return http.StatusTooManyRequests
			})
			d := s.start(queue(keys + " handler: {on_status: {429: later}}"))
			s.Send(s.q, "over")
			d.AwaitQueue(s.q, "with one postponed", postponed(1))
			s.Send(s.q, rig.Numbers(20)...)
			s.handler.AwaitAccepted(append(rig.Numbers(20), "over")...)
			equal(t, "attempts", s.attempts("over"), "1 1")
			requests := s.handler.Requests()
			for _, r := range requests[1:] {
				equal(t, "too early", r.Body == "over" && r.At.Sub(requests[0].At) < 1990*time.Millisecond, false)
			}
			equal(t, "holds", d.Queue(s.q).Totals.Hold, 0)
		})
	}
}

func TestLaterIsGivenUpAndAReplayStartsAnew(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusAccepted)
	d := s.start(queue("retry: {give_up_after: 500ms}, handler: {on_status: {202: later}}"))
	s.Send(s.q, "endless")
	first := d.AwaitQueue(s.q, "giving up", func(q *health.QueueReport) bool { return q.Totals.Dead == 1 })
	out, _ := d.CLI("dead", "list", s.q)
	contains(t, strings.Join(strings.Fields(out), " "), "202", "give_up_after (500ms)")

	_, status := d.CLI("dead", "replay", s.q)
	equal(t, "the replay's exit status", status, 0)
	again := d.AwaitQueue(s.q, "giving up again", func(q *health.QueueReport) bool { return q.Totals.Dead == 2 })
	equal(t, "postponed again", again.Totals.Later > first.Totals.Later, true)
	s.requireFirstAttemptsOnly()
}
