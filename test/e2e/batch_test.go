package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

type envelope struct {
	Body    []byte `json:"body_base64"`
	Attempt int    `json:"attempt"`
}

func members(r *rig.Request) (batch []envelope) {
	_ = json.Unmarshal([]byte(r.Body), &batch) // a malformed one is empty, and fails the test's count
	return batch
}

func acked(count uint64) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Totals.Ack == count }
}

func TestBatchesFillUpToTheirLimits(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("concurrency: 1, batch: {size: 10, wait: 1h, max_bytes: 4KiB}"))
	s.Send(s.q, slices.Concat(rig.Numbers(13), []string{strings.Repeat("x", 5000)}, rig.Numbers(10))...)
	d.AwaitQueue(s.q, "done", acked(24))
	var sizes []int
	for _, r := range s.handler.Requests() {
		sizes = append(sizes, len(members(r)))
	}
	equal(t, "batch sizes", slices.Equal(sizes, []int{10, 3, 1, 10}), true)
	s.awaitSettled()
}

func TestMultiStatusAnswersForEachMessage(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		var statuses []int
		for _, m := range members(r) {
			status := 200
			if m.Attempt == 1 {
				_ = json.Unmarshal(m.Body, &status)
			}
			statuses = append(statuses, status)
		}
		r.Writer.WriteHeader(http.StatusMultiStatus)
		_ = json.NewEncoder(r.Writer).Encode(map[string][]int{"statuses": statuses})
		return 0
	})
	d := s.start(queue("batch: {size: 3, wait: 1s}"))
	s.Send(s.q, "200", "500", "422")
	equal(t, "retries", d.AwaitQueue(s.q, "done", acked(2)).Totals.Retry, 1)
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "422")
}

func TestBadMessageTakesNoGoodOneAlong(t *testing.T) {
	for _, status := range []int{400, 500, 207} { // a 207 with no body is malformed
		t.Run(http.StatusText(status), func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(r *rig.Request) int {
				if slices.ContainsFunc(members(r), func(m envelope) bool { return string(m.Body) == "bad" }) {
					return status
				}
				return 200
			})
			d := s.start(queue("batch: {size: 10, wait: 500ms}, retry: {max_attempts: 2}"))
			s.Send(s.q, append(rig.Numbers(9), "bad")...)
			d.AwaitQueue(s.q, "done", func(q *health.QueueReport) bool { return q.Totals.Ack == 9 && q.Totals.Dead == 1 })
			equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "bad")
			s.awaitSettled()
		})
	}
}

func TestRateLimitSpacesRequests(t *testing.T) {
	s := newScene(t)
	s.start(queue("rate_limit: 20"))
	began := time.Now()
	s.Send(s.q, rig.Numbers(41)...)
	for i, r := range s.handler.AwaitRequests(41) {
		if early := time.Duration(i)*50*time.Millisecond - r.At.Sub(began); early > 0 {
			t.Fatalf("request %d came %s early", i, early)
		}
	}
}
