package engine

import (
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/order"
	"amqp-supervisor/internal/message/selector"
)

// newOrder is the one place that chooses among the orders.
func newOrder(orderBy string) order.Order[*entry] {
	if orderBy == "" {
		return new(order.FIFO[*entry])
	}
	return order.NewByKey(func(m *entry) string { return m.key })
}

// admitInTurn takes up every message that its order lets go, whether or not a request can start now.
func (e *Engine) admitInTurn(now time.Time) {
	if e.ledger.count(queued) == 0 {
		return
	}
	// A filtered message may be the last of its subscription, which then leaves the list.
	for i := 0; i < len(e.subscriptions); i++ { //nolint:intrange // the length must be read anew
		s := e.subscriptions[i]
		for m, ok := s.order.Next(); ok; m, ok = s.order.Next() {
			e.admit(m, now)
		}
	}
}

// admit makes a message ready, unless it must not go to the handler, or not yet.
func (e *Engine) admit(m *entry, now time.Time) {
	unfinishedDelay := e.redeliveries.restore(m)
	m.Trouble.LastFailure = min(m.Trouble.LastFailure, now.UnixMilli()) // another replica's clock may be ahead
	if m.Undecodable != "" {
		result := delivery.Result{Outcome: delivery.Dead, Reason: "a message cannot be decoded", Excerpt: m.Undecodable}
		e.activity.failed(now, result.Reason, true)
		e.deadLetter(m, &result, lastFailure(&result, now))
		return
	}
	if m.PendingReject != nil {
		e.deadLetter(m, &delivery.Result{Status: m.PendingReject.Status, Reason: "its attempts had ended"}, *m.PendingReject)
		return
	}
	if m.verdict != selector.Wanted {
		e.settleFiltered(m, now)
		return
	}
	risk := m.sub.source.Risk(&m.Message.Message)
	if risk == RescueFirst {
		e.rescue(m, unfinishedDelay)
		return
	}
	m.needsRescue = risk == RescueIfItWaits
	e.resume(m, unfinishedDelay, now)
}

// A retry that comes back earlier than this waits out the rest. Replicas' clocks may differ by a little.
const earlyMargin = 500 * time.Millisecond

// resume makes a message ready. Most are at once; one that came back early from a delay waits out the rest.
func (e *Engine) resume(m *entry, unfinishedDelay *failure, now time.Time) {
	early := time.UnixMilli(m.DueAt).Sub(now)
	switch {
	case unfinishedDelay != nil && unfinishedDelay.due.After(now):
		e.delayInPlace(m, unfinishedDelay, now)
	case early > earlyMargin:
		e.activity.returnedEarly = now
		due := now.Add(min(early, slices.Max(e.Queue().Retry.Delays)))
		e.delayInPlace(m, &failure{due: due, result: delivery.Result{Reason: "its wait queue sent it back early"}}, now)
	default:
		e.readyIfDue(m, now)
	}
}

func (e *Engine) makeReady(m *entry, now time.Time) {
	m.failure = nil
	switch {
	case m.sub.isReleased:
		e.leaveUnacked(m)
		return
	case e.memory.neverFits(m):
		e.ledger.move(m, oversized)
		e.SignalChange()
	case e.isKeyPaused(m):
		e.ledger.move(m, keyPaused)
	case e.breaker.Holds(&m.Trouble):
		e.ledger.move(m, held)
	case m.history.Isolation == blame.Alone:
		m.aloneSince = now
		e.ledger.move(m, readyAlone)
	case e.breaker.Rations(&m.Trouble) && m.ticket == nil: // a key that hangs is slowed by itself
		e.ledger.move(m, rationed)
	default:
		e.ledger.move(m, ready)
	}
	e.rescueIfItWaits(m)
}

// releaseHeld is for after an accepted request, which shows that the handler works.
func (e *Engine) releaseHeld(now time.Time) {
	if e.ledger.count(held) == 0 {
		return
	}
	e.demand.lookahead = 0
	for _, m := range slices.Collect(e.ledger.in(held)) {
		if !e.breaker.Holds(&m.Trouble) {
			e.makeReady(m, now)
		}
	}
}

// releaseRationed is for when messages that have failed before no longer hang.
func (e *Engine) releaseRationed(now time.Time) {
	for m := e.ledger.first(rationed); m != nil && !e.breaker.Rations(&m.Trouble); m = e.ledger.first(rationed) {
		e.makeReady(m, now)
	}
}
