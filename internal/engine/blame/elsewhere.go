package blame

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// Once so many tries, one after another, have been refused at different addresses, the others are taken to be no better.
const refusalsElsewhere = 3

// elsewhere counts the tries at other addresses since the last answer. Without it, an outage of
// thirty instances would show only when each had failed.
type elsewhere struct {
	tries  int
	latest time.Time
}

func (e *elsewhere) add(t Try, now time.Time) {
	if !t.Began.Before(e.latest) {
		e.tries, e.latest = e.tries+1, now
	}
}

// hasFailed allows an unanswered request only one other address, since each try may cost a timeout.
func (e *elsewhere) hasFailed(r *delivery.Result) bool {
	return e.tries > refusalsElsewhere || e.tries > 1 && r.Reach == delivery.Unanswered
}
