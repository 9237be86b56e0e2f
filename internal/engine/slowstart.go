package engine

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/rabbit/stored"
)

// When a subscription ends, the broker counts a return against every message of its prefetch, also
// those that never got here. No copy can save a message that the process does not see. So after a sign
// of trouble a subscription starts with a prefetch of 1, which grows as its messages arrive and are
// settled. The broker sends returned messages first, so the first new one ends the slow start.

// With nothing settled, as during long jobs, the prefetch grows once it has been full for this long.
// Each subscription in a row that has ended with messages missing makes that four times as long, since
// the growth may be what ends them.
const firstGrowthDelay = 250 * time.Millisecond

// A small prefetch can cost an ordered queue its order, so it takes this many subscriptions in a row
// that end with messages missing.
const shortfallsToSlowOrder = 2

type slowStart struct {
	limit      int // on the prefetch; 0 while there is no slow start
	settled    int // under the present limit
	timer      *time.Timer
	uncopied   bool // a message near the delivery limit could not be copied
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

// Interruption describes a subscription that ended by no choice of ours, while messages waited.
type Interruption struct {
	NothingSettled bool
	Shortfall      bool // fewer messages arrived than the broker had for it
}

// NoteInterruption has the next subscription start slowly, if this one's end calls for that.
func (d *Engine) NoteInterruption(ended Interruption) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.slowStart
	if ended.NothingSettled {
		s.fruitless++
	}
	if ended.Shortfall {
		s.shortfalls++
	} else {
		s.shortfalls = 0
	}
	slow := ended.NothingSettled && (ended.Shortfall || d.traits.CountsReturns())
	if d.queue().Ordered() {
		slow = s.shortfalls >= shortfallsToSlowOrder
	}
	if slow {
		s.setLimit(1)
	}
}

// BeginWith takes the first delivery of a backlog, or nil if that is slow to come, before the prefetch is chosen.
func (d *Engine) BeginWith(first *amqp.Delivery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case first != nil && !first.Redelivered:
		d.slowStart.setLimit(0)
	case d.queue().Ordered():
		if first != nil && d.danger(true, stored.ReturnsOf(first)).NeedsRescue() {
			d.slowStart.setLimit(1)
		}
	case d.traits.CountsReturns() && (first == nil || stored.ReturnsOf(first) > 0):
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
	if s.unacked >= start.limit && start.timer == nil {
		d.growAfterDelay()
	}
}

// growAfterDelay tries again and again, for as long as messages are here.
func (d *Engine) growAfterDelay() {
	s := &d.slowStart
	var timer *time.Timer
	timer = time.AfterFunc(firstGrowthDelay<<(2*min(s.shortfalls, 5)), func() {
		d.update(func(time.Time) {
			if s.timer != timer {
				return
			}
			s.timer = nil
			if d.ledger.total > 0 && !d.growSlowStart() {
				d.growAfterDelay()
			}
		})
	})
	s.timer = timer
}

// noteSettled is for each message that has been acked or rejected.
func (s *Subscription) noteSettled() {
	start := &s.d.slowStart
	start.uncopied = false
	start.fruitless = 0
	if s.deliveries >= uint64(s.prefetch) {
		start.shortfalls = 0
	}
	if start.limit == 0 {
		return
	}
	start.settled++
	if start.settled >= start.limit {
		s.d.growSlowStart()
	}
}

func (d *Engine) growSlowStart() (grown bool) {
	s := &d.slowStart
	limit := s.limit * prefetchStep
	switch {
	case d.breaker.State() == blame.Down && (s.uncopied || d.prefetch.rescues > 0):
		return false // more messages could be neither posted nor copied
	case d.queue().Ordered() && d.ledger.count(delayed) == 0:
		// An ordered queue gets a new prefetch only by returning what it holds, which upsets the
		// order. So it stays at 1, unless that message's delay would hold up all other keys.
		return false
	case d.queue().Ordered(), limit >= d.queue().Prefetch:
		limit = 0
	}
	s.setLimit(limit)
	d.signalChange()
	return true
}
