package engine

import (
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// What looks like an outage may be a run of bad messages that fills the prefetch. Only a different
// message can tell the two apart. To get one, the engine moves a failed message to the back of its
// queue. Where that is not possible or does not help, it asks for a larger prefetch: the lookahead.
// make_way.go does the same for the messages that have come round again.

// resend has a message go again at no cost.
func (e *Engine) resend(m *entry, result *delivery.Result, f *blame.Finding, now time.Time) {
	// In a hold, it is the probes that heed Retry-After.
	if result.Reach == delivery.Unanswered && result.RetryAfter > 0 && e.breaker.State() != blame.Down {
		e.delayAfterFailure(m, result, 0, notCounted, now)
		return
	}
	isHeld := e.breaker.Holds(&m.Trouble) && e.breaker.State() != blame.Down
	if isHeld && !f.TriedBefore {
		m.sub.lap.movesLeft++ // untried messages may end up behind it
	}
	if isHeld && m.sub.isCrowded() && m.mayMoveBack(now) {
		e.moveBack(m, Requeue{})
		return
	}
	q := e.Queue()
	longHold := !e.longHoldSince(now).IsZero()
	mayBlockOthers := e.isPrefetchFull() && f.Reach != delivery.NotSent
	isUntried := func(m *entry) bool { return !m.history.Tried() }
	allTried := longHold && mayBlockOthers && f.TriedBefore && !e.ledger.contains(isUntried, ready)
	if m.retriesInPlace() {
		if allTried && f.Outage && !result.IsRefusal() && q.OrderBy != config.OrderByQueue {
			e.lookAhead(2 * q.Prefetch)
		}
		e.makeReady(m, now)
		return
	}
	// In a long hold, the back of the queue also gives other replicas a turn at the message.
	toTheBack := f.Try().Probe && (longHold || mayBlockOthers) || f.NeedsComparison
	if !toTheBack || m.sub.isReleased {
		e.makeReady(m, now)
		return
	}
	var requeue Requeue
	// A message with a priority comes first again. If no prefetch reaches past it, it loses that priority.
	if allTried && m.Priority > 0 {
		if prefetch := e.usefulPrefetch(now); prefetch < q.Prefetch {
			e.lookAhead(2 * prefetch)
		} else {
			requeue.WithoutPriority = true
		}
	}
	e.requeue(m, requeue)
}

// requeue moves a message to the back of its queue. If the source cannot, the message goes on here.
func (e *Engine) requeue(m *entry, how Requeue) {
	e.settleAtSource(m, how, func(_ Receipt, err error, now time.Time) {
		if err == nil {
			e.finish(m, notCounted, now)
			return
		}
		m.sub.lap.refusedAt = now
		if e.breaker.Hold().Reached {
			e.lookAhead(e.Queue().Prefetch)
		}
		e.makeReady(m, now)
	})
}
