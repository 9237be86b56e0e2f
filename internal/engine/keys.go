package engine

import (
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/fair"
	"amqp-supervisor/internal/observe/health"
)

// This file tells package fair about requests and their results. set_aside.go acts on what it finds.

// With more held keys than this here, their probes have to wait with the broker.
const mostHeldKeys = 100

func (e *Engine) configureTurns(q *config.Queue, sameHandler bool, now time.Time) {
	switch {
	case !q.IsFair() && e.ledger.turns != nil:
		e.ledger.setTurns(nil)
	case !q.IsFair():
	case e.ledger.turns == nil:
		e.ledger.setTurns(fair.New[*entry]())
	case !sameHandler:
		e.ledger.turns.ForgetFailures(now)
	}
	if q.IsFair() {
		limits := fair.Limits{Concurrency: q.PerKey.Concurrency, RateLimit: q.PerKey.RateLimit, Delayed: max(q.Prefetch/2, 1)}
		e.ledger.turns.SetLimits(limits, now)
	}
	if len(e.pausedKeys) > 0 {
		e.sortByPause(now)
	}
}

// keyAllows is for a message that goes out of turn. If only time is in the way, it sets the timer.
func (e *Engine) keyAllows(m *entry, now time.Time) bool {
	if m.ticket == nil {
		return true
	}
	allowed, notBefore := e.ledger.turns.Allows(m.ticket)
	if allowed && notBefore.After(now) {
		e.pace.wakeAt(notBefore, now)
		return false
	}
	return allowed
}

func (e *Engine) startTurns(r *request, now time.Time) {
	r.turns = e.ledger.turns
	if r.turns == nil {
		return
	}
	for _, m := range r.entries {
		r.turns.Start(m.ticket, r.try.Number, now)
	}
}

func (e *Engine) endTurns(r *request, now time.Time) {
	if r.turns == nil || r.turns != e.ledger.turns {
		return
	}
	r.try.ByKey = true
	r.try.KeyIsFailing = r.entries[0].ticket.IsFailing()
	share := r.ended.Sub(r.try.Began) / time.Duration(len(r.entries))
	for i, m := range r.entries {
		result := r.resultFor(i)
		forKey := fair.Result{
			Verdict: verdictOf(result), Reason: result.Reason, Took: share, RetryAfter: result.CappedRetryAfter(),
			Window: int(e.breaker.Window().Size()),
		}
		r.turns.End(m.ticket, r.try.Number, forKey, now)
	}
}

func verdictOf(result *delivery.Result) fair.Verdict {
	switch {
	case result.Outcome == delivery.Ack || result.Outcome == delivery.Later:
		return fair.Accepted
	case result.Reach == delivery.NotSent || result.Outcome == delivery.Dead:
		return fair.Neutral
	case result.IsRefusal():
		return fair.Refused
	case result.TimedOut:
		return fair.TimedOut
	default:
		return fair.Failed
	}
}

// mayBeHoldOfKeys reports whether the queue's hold may only be that of all the keys that are here. Others must then still get in.
func (e *Engine) mayBeHoldOfKeys() bool {
	return e.ledger.turns != nil && e.breaker.State() == blame.Down && e.breaker.Hold().HasStatus
}

// Keys lists the paused keys of fair_by, up to most of the failing ones, and as many of the busiest others.
func (e *Engine) Keys(most int) []health.Key {
	e.mu.Lock()
	defer e.mu.Unlock()
	keys := []health.Key{}
	if turns := e.ledger.turns; turns != nil {
		keys = append(keys, turns.Report(most, e.pausedKeys, time.Now())...)
	}
	return keys
}
