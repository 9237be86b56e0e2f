package engine

import (
	"cmp"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// This file gives the breaker its evidence.

func (e *Engine) endRequest(r *request, now time.Time) {
	result := &r.result
	r.stateBefore = e.breaker.State()
	r.sharesResult = result.Each == nil && len(r.entries) > 1
	e.endTurns(r, now)
	e.breaker.End(r.try, result, r.ended)
	e.activity.lastActive = now
	e.log.errorOutput(r.entries[0], result, now)
}

// observe takes one message's result, and returns what is known of whose fault it is.
func (e *Engine) observe(r *request, m *entry, result *delivery.Result, now time.Time) blame.Finding {
	m.request = nil
	m.Redelivered = m.Redelivered || result.Reach != delivery.NotSent
	m.lastTry = lastTry{attempt: m.Attempts + 1, took: r.ended.Sub(r.try.Began)}
	e.activity.noteResult(now, result)
	retry := &e.Queue().Retry
	situation := blame.Situation{
		AttemptsLeft: retry.MaxAttempts - m.Attempts,
		Batched:      r.sharesResult,
		ChannelLost:  m.sub.isLostFor(result),
		Stopping:     e.pace.stopping,
		PrefetchFull: !m.retriesInPlace() && e.isPrefetchFull(),
		GivenUp:      m.isGivenUp(result, retry, now),
		KnownBad:     m.Attempts > 0 && m.Trouble.FailingSince != 0,
	}
	if m.ticket != nil && result.IsRefusal() && m.ticket.IsDown() {
		situation.KeyIsDown = true
		situation.ProbesItsKey = e.ledger.turns.Held() <= mostHeldKeys
	}
	return e.breaker.Observe(r.try, &m.history, &m.Trouble, result, situation, now)
}

// afterRequest follows up on what a request's end has changed for the whole queue.
func (e *Engine) afterRequest(r *request, now time.Time) {
	for _, m := range r.entries {
		m.sub.releaseIfRetired(now)
	}
	if e.ledger.count(undecided) == 0 {
		e.breaker.CloseIncident()
	}
	state := e.breaker.State()
	if r.stateBefore == blame.Down && state != blame.Down {
		e.afterHold()
	}
	if e.breaker.Run().Since.IsZero() || r.result.Each != nil {
		e.releaseHeld(now)
	}
	e.releaseRationed(now)
	windowOutgrewDemand := e.breaker.Window().Size() > float64(e.demand.requests)
	quietIsAwaited := e.pace.paused || now.Before(e.pace.quiet.until)
	if state != r.stateBefore || windowOutgrewDemand || quietIsAwaited && e.breaker.InFlight() == 0 {
		e.SignalChange()
	}
}

// afterHold puts the ready messages back in the order of their arrival. Those that drew the
// hold go first: whether they draw it again tells whose fault it was.
func (e *Engine) afterHold() {
	e.demand.lookahead = 0
	rank := func(m *entry) int {
		if m.history.Tried() {
			return 0
		}
		return 1
	}
	triedFirst := func(a, b *entry) int {
		return cmp.Or(rank(a)-rank(b), a.arrived.Compare(b.arrived), cmp.Compare(a.tag, b.tag))
	}
	for _, m := range slices.SortedStableFunc(e.ledger.in(ready), triedFirst) {
		e.ledger.move(m, ready)
	}
}

// judgeUndecided takes up the unanswered messages, once other requests have shown how the handler is.
func (e *Engine) judgeUndecided(now time.Time) {
	at, known := e.breaker.EvidenceAt(e.expectsEvidence())
	if !known {
		return
	}
	if at.After(now) {
		e.pace.wakeAt(at, now)
		return
	}
	for e.ledger.count(undecided) > 0 {
		m := e.ledger.first(undecided)
		f := m.failure
		e.breaker.Conclude(&f.finding, &m.history)
		f.finding.ChannelLost = m.sub.isLostFor(&f.result)
		f.finding.Stopping = e.pace.stopping
		e.judgeAndAct(m, &f.result, &f.finding, now)
	}
	e.breaker.CloseIncident()
}

// expectsEvidence reports whether a request that is later than the undecided ones is in flight, or can start.
func (e *Engine) expectsEvidence() bool {
	unanswered := e.ledger.first(undecided).failure.finding.Try()
	if latest := e.ledger.last(sending); latest != nil && latest.request.try.Number > unanswered.Number {
		return true
	}
	return e.firstInTurn() != nil || e.ledger.count(rationed) > 0 || e.breaker.State() == blame.Down && e.ledger.hasReady()
}

// judgeWithoutEvidence is for an undecided message that must go back to the broker now.
func (e *Engine) judgeWithoutEvidence(m *entry, now time.Time) {
	m.failure.finding.Stopping = true // the rule for a shutdown fits: it costs no attempt
	e.judgeAndAct(m, &m.failure.result, &m.failure.finding, now)
	if e.ledger.count(undecided) == 0 {
		e.breaker.CloseIncident()
	}
}
