package queue

import (
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/stored"
)

// When a subscription ends, the broker counts a return against every message of its prefetch, also
// those that never got here. No copy can save a message that the process does not see. So after a sign
// of trouble a subscription starts with a prefetch of 1, which grows as its messages arrive and are
// settled. The broker sends returned messages first, so the first new one ends the slow start.

const (
	slowStartFactor = 4
	// With nothing settled, as during long jobs, the prefetch grows once it has been full for this long.
	// Each subscription in a row that has ended with messages missing makes that four times as long, since
	// the growth may be what ends them.
	firstGrowthDelay = 250 * time.Millisecond
	// A small prefetch can cost an ordered queue its order, so it takes this many subscriptions in a row
	// that end with messages missing.
	shortfallsToSlowOrder = 2
)

// interruption describes a subscription that ended by no choice of ours, while messages waited.
type interruption struct {
	nothingSettled bool
	shortfall      bool // fewer messages arrived than the broker had for it
}

// noteInterruption has the next subscription start slowly, if this one's end calls for that.
func (s *subscriber) noteInterruption(ended interruption) {
	shortfalls := s.slowStart.countInterruption(ended)
	slow := ended.nothingSettled && (ended.shortfall || s.traits.Load().CountsReturns())
	if s.engine.Queue().Ordered() {
		slow = shortfalls >= shortfallsToSlowOrder
	}
	if slow {
		s.slowStart.reset(1)
	}
}

// noteFirstReturns takes the first delivery of a backlog, or nil if that is slow to come, before the prefetch is chosen.
func (s *subscriber) noteFirstReturns(first *amqp.Delivery) {
	switch {
	case first != nil && !first.Redelivered:
		s.slowStart.reset(0)
	case s.engine.Queue().Ordered():
		if first != nil && s.riskOf(stored.ReturnsOf(first), true).needsCopy() {
			s.slowStart.reset(1)
		}
	case s.traits.Load().CountsReturns() && (first == nil || stored.ReturnsOf(first) > 0):
		s.slowStart.reset(1)
	}
}

// slowStart is a limit on the prefetch. Deliveries and settlements earn it growth, and the loop applies that in update.
// It is safe for concurrent use, also under the engine's lock.
type slowStart struct {
	wake func() // has the loop call update

	mu             sync.Mutex
	limit          int  // 0 while there is no slow start
	settled        int  // under the present limit
	earned         bool // enough messages have been settled
	waited         bool // the prefetch has been full for long enough
	timer          *time.Timer
	rescueFailed   bool // since the last settlement
	settledNothing bool // the last subscription ended so, and no message has been settled since
	shortfalls     int  // subscriptions in a row that ended before their messages had all arrived
}

// update returns the limit, or 0 if there is none, after any growth that is due.
func (s *slowStart) update(q *config.Queue, status engine.Status) (limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waited := s.waited && status.Unacked > 0
	due := s.earned || waited
	s.earned = false
	s.waited = false
	// More messages could be neither posted nor copied.
	cannotCope := status.Holding && (s.rescueFailed || status.Rescues > 0)
	// An ordered queue gets a new prefetch only by returning what it holds, which upsets the
	// order. So it stays at 1, unless that message's delay would hold up all other keys.
	mustKeepOrder := q.Ordered() && status.Delayed == 0
	switch {
	case !due:
	case cannotCope, mustKeepOrder:
		if waited {
			s.startTimer()
		}
	case q.Ordered(), s.limit*slowStartFactor >= q.Prefetch:
		s.setLimit(0)
	default:
		s.setLimit(s.limit * slowStartFactor)
	}
	return s.limit
}

func (s *slowStart) currentLimit() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit
}

func (s *slowStart) reset(limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLimit(limit)
}

func (s *slowStart) countInterruption(ended interruption) (shortfalls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settledNothing = s.settledNothing || ended.nothingSettled
	if ended.shortfall {
		s.shortfalls++
	} else {
		s.shortfalls = 0
	}
	return s.shortfalls
}

func (s *slowStart) lastSettledNothing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settledNothing
}

func (s *slowStart) noteFailedRescue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rescueFailed = true
}

func (s *slowStart) noteDelivery(requeued bool, channel *acker.Acker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.limit == 0:
	case !requeued:
		s.setLimit(0)
		s.wake()
	case channel.Unacked() >= s.limit:
		s.startTimer()
	}
}

// noteSettled is for each message that has been acked or rejected. wasFilled says that its subscription has had a whole prefetch.
func (s *slowStart) noteSettled(wasFilled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rescueFailed = false
	s.settledNothing = false
	if wasFilled {
		s.shortfalls = 0
	}
	if s.limit == 0 {
		return
	}
	s.settled++
	if s.settled >= s.limit {
		s.earned = true
		s.wake()
	}
}

// setLimit and startTimer are called with mu held.

func (s *slowStart) setLimit(limit int) {
	s.limit = limit
	s.settled = 0
	s.earned = false
	s.waited = false
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (s *slowStart) startTimer() {
	if s.timer != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(firstGrowthDelay<<(2*min(s.shortfalls, 5)), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer == timer {
			s.timer = nil
			s.waited = true
			s.wake()
		}
	})
	s.timer = timer
}
