package dispatch

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// When a subscription ends, the broker counts a return against every message of its prefetch, also
// those that never got here. No copy can save a message that the process does not see. So after a sign
// of trouble a subscription starts with a prefetch of 1, which grows as its messages arrive and are
// settled. The broker sends returned messages first, so the first new one ends the slow start.

// With nothing settled, as during long jobs, the prefetch grows once it has been full for this long.
// Each subscription in a row that has ended with nothing settled makes that four times as long.
const firstGrowthDelay = 250 * time.Millisecond

// A small prefetch can cost an ordered queue its order, so it takes this many subscriptions in a row
// that end with messages missing.
const shortfallsToSlowOrder = 2

type slowStart struct {
	limit      int // on the prefetch; 0 while there is no slow start
	settled    int // under the present limit
	timer      *time.Timer
	uncopied   bool // a message near the delivery limit could not be copied, so no more are taken for now
	fruitless  int  // subscriptions in a row that ended with nothing settled
	shortfalls int  // subscriptions in a row that ended before their messages had all arrived
}

func (s *slowStart) setLimit(limit int) {
	s.limit = limit
	s.settled = 0
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// Loss describes a subscription that ended by no choice of ours, while messages waited.
type Loss struct {
	NothingSettled bool
	Shortfall      bool // fewer messages arrived than the broker had for it
}

// NoteLoss has the next subscription start slowly, if this one's end calls for that.
func (d *Dispatcher) NoteLoss(loss Loss) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.slowStart
	if loss.NothingSettled {
		s.fruitless++
	}
	if loss.Shortfall {
		s.shortfalls++
	} else {
		s.shortfalls = 0
	}
	if d.queue().Ordered() && s.shortfalls >= shortfallsToSlowOrder || !d.queue().Ordered() && loss.NothingSettled {
		s.setLimit(1)
	}
}

// BeginWith takes the first delivery of a backlog, or nil if that is slow to come, before the prefetch is chosen.
func (d *Dispatcher) BeginWith(first *amqp.Delivery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case first != nil && !first.Redelivered:
		d.slowStart.setLimit(0)
	case d.queue().Ordered():
		if first != nil && d.danger(true, message.ReturnsOf(first)).NeedsRescue() {
			d.slowStart.setLimit(1)
		}
	case d.traits.CountsReturns() && (first == nil || message.ReturnsOf(first) > 0):
		d.slowStart.setLimit(1)
	}
}

// noteArrival is for each delivery during a slow start.
func (s *Subscription) noteArrival(redelivered bool) {
	d, start := s.d, &s.d.slowStart
	if !redelivered {
		start.setLimit(0)
		d.signalChange()
		return
	}
	if s.unacked < start.limit || start.timer != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(firstGrowthDelay<<(2*min(start.fruitless, 5)), func() {
		d.update(func(time.Time) {
			if start.timer != timer {
				return
			}
			start.timer = nil
			if !s.isReleased && !start.uncopied && d.prefetch.rescues == 0 {
				d.growSlowStart()
			}
		})
	})
	start.timer = timer
}

// noteSettled is for each message that has been acked or rejected.
func (d *Dispatcher) noteSettled() {
	s := &d.slowStart
	s.uncopied = false
	s.fruitless = 0
	if s.limit == 0 {
		return
	}
	s.settled++
	if s.settled >= s.limit {
		d.growSlowStart()
	}
}

// growSlowStart leaves out an ordered queue, which gets a new prefetch only by returning what it holds.
func (d *Dispatcher) growSlowStart() {
	if d.queue().Ordered() {
		return
	}
	limit := min(d.slowStart.limit*prefetchStep, math.MaxUint16)
	if limit >= d.queue().Prefetch {
		limit = 0
	}
	d.slowStart.setLimit(limit)
	d.signalChange()
}
