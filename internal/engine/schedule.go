package engine

import (
	"time"

	"amqp-supervisor/internal/limits"
)

// nextRequest takes the messages for one request, or returns nil if none may start now and notes why.
// If only time stands in the way, it sets the timer.
func (e *Engine) nextRequest(now time.Time) *request {
	e.admitInTurn(now)
	if e.ledger.count(undecided) > 0 {
		e.judgeUndecided(now)
		e.admitInTurn(now) // that may have ended a key's turn
	}
	e.readmitOversized(now)
	if !e.ledger.hasReady() || e.pace.stopping || e.pace.paused {
		e.pace.noteShortage(limits.None, now)
		e.backlog.waits.Switch(e.limitOfMessages(), now)
		return nil
	}
	if admits, retryAt := e.breaker.Admits(now); !admits {
		e.pace.wakeAt(retryAt, now)
		e.backlog.waits.Switch(e.limitOfWindow(), now)
		return nil
	}
	setup := e.setup.Load()
	picked, notBefore := e.pick(setup, now)
	defer clear(picked)
	if len(picked) == 0 {
		e.backlog.waits.Switch(e.limitOfPick(picked), now)
		return nil
	}
	if e.pace.quiet.until.After(notBefore) {
		notBefore = e.pace.quiet.until
	}
	if notBefore.After(now) {
		e.pace.wakeAt(notBefore, now)
		e.backlog.waits.Switch(e.limitOfPick(picked), now)
		return nil
	}
	permit, messageMemory, granted := e.acquire(setup, picked, now)
	if !granted {
		e.backlog.waits.Switch(e.limitOfShortage(), now)
		return nil
	}

	r := newRequest(setup, picked)
	r.permit = permit
	r.messageMemory = messageMemory
	r.try, r.caution = e.breaker.Start(&picked[0].history, &picked[0].Trouble, now)
	for _, m := range r.entries {
		m.request = r
		e.ledger.move(m, sending)
	}
	e.startTurns(r, now)
	return r
}

// acquire gets memory, a descriptor and a token of the rate limit for a request, or none of them.
// In that case the engine is woken when it is worth trying again.
func (e *Engine) acquire(setup *setup, picked []*entry, now time.Time) (_ limits.Permit, messageMemory int, granted bool) {
	messageMemory, known := requestMemory(setup, picked)
	if !known {
		e.remeasure(setup)
		return limits.Permit{}, 0, false
	}
	memory := messageMemory
	// The cost of one request is set aside for each queue, so that other queues' requests cannot stop it.
	if e.breaker.InFlight() > 0 {
		memory += setup.requestCost
	}
	permit, shortage := e.gate.TryAcquire(memory)
	e.pace.noteShortage(shortage, now)
	if shortage == limits.Descriptors {
		e.log.shortOfDescriptors(e.breaker.InFlight(), now)
	}
	if shortage != limits.None {
		return limits.Permit{}, 0, false
	}
	if !e.pace.takeTokens(setup.Queue, now) {
		permit.Release()
		return limits.Permit{}, 0, false
	}
	return permit, messageMemory, true
}
