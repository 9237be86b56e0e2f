package engine

import (
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
)

// refusing answers one message with code, and accepts the others.
func refusing(code int) func(attempt) delivery.Result {
	return func(a attempt) delivery.Result {
		if a.body == "refused" {
			return status(code)
		}
		return status(200)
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
			tries, _ := f.after(0)
			f.records.Lock()
			defer f.records.Unlock()
			counts := map[delivery.Outcome]int{}
			for _, outcome := range f.counted {
				counts[outcome]++
			}
			expect.Equal(f.t, []int{code, counts[delivery.Retry], counts[delivery.Dead], len(f.counted)}, []int{code, charged, charged, len(tries)})
		})
	}
}
