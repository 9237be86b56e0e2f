package blame

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// After this many failovers, one after another, the remaining addresses are taken to be no better.
const maxFailovers = 3

// failovers counts the failures since the last answer at which another address was left to try.
// Without a bound on them, an outage of thirty instances would show only when each had failed.
type failovers struct {
	count    int
	latestAt time.Time
}

// add counts requests that overlap as one.
func (f *failovers) add(t Try, now time.Time) {
	if !t.Began.Before(f.latestAt) {
		f.count++
		f.latestAt = now
	}
}

// areExhausted allows an unanswered request only one failover, since each try may cost a timeout.
func (f *failovers) areExhausted(r *delivery.Result) bool {
	return f.count > maxFailovers || f.count > 1 && r.Reach == delivery.Unanswered
}
