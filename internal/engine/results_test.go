package engine_test

import (
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/fake"
)

// refusing answers one message with code, and accepts the others.
func refusing(code int) func(fake.Attempt) delivery.Result {
	return func(a fake.Attempt) delivery.Result {
		if a.Body == "refused" {
			return fake.Status(code)
		}
		return fake.Status(200)
	}
}

// deliverAmidOthers keeps the handler evidently at work, so that a hold answer comes to be the message's own.
func (f *fixture) deliverAmidOthers() {
	f.deliver(fresh, "before", "refused")
	for range 100 {
		f.deliver(fresh, "other")
		f.after(100 * time.Millisecond)
	}
}

func TestATryIsCountedUnderOneOutcome(t *testing.T) {
	for code, charged := range map[int]int{301: 1, 403: 1, 404: 1, 405: 1, 502: 1, 500: 1, 503: 0} {
		withFixture(t, "retry: {mode: memory, max_attempts: 2, delays: [1s]}", refusing(code), func(f *fixture) {
			f.deliverAmidOthers()
			tries := f.after(0)
			counts := map[delivery.Outcome]int{}
			for _, outcome := range f.handler.Outcomes() {
				counts[outcome]++
			}
			expect.Equal(f.t, []int{code, counts[delivery.Retry], counts[delivery.Dead], len(f.handler.Outcomes())}, []int{code, charged, charged, len(tries)})
		})
	}
}
