package engine

import (
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/limits"
)

// nextRequest takes the messages for one request, or returns nil if none may start now.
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
		return nil
	}
	if admits, retryAt := e.breaker.Admits(now); !admits {
		e.pace.wakeAt(retryAt, now)
		return nil
	}
	setup := e.setup.Load()
	first, count, notBefore := e.pick(setup, now)
	if first == nil {
		return nil
	}
	if e.pace.quiet.until.After(notBefore) {
		notBefore = e.pace.quiet.until
	}
	if notBefore.After(now) {
		e.pace.wakeAt(notBefore, now)
		return nil
	}
	permit, messageMemory, granted := e.acquire(setup, first, count, now)
	if !granted {
		return nil
	}

	r := newRequest(setup, first, count)
	r.permit = permit
	r.messageMemory = messageMemory
	r.try, r.caution = e.breaker.Start(&first.history, &first.Trouble, now)
	for _, m := range r.entries {
		m.request = r
		e.ledger.move(m, sending)
	}
	return r
}

// acquire gets memory, a descriptor and a token of the rate limit for a request, or none of them.
// In that case the engine is woken when it is worth trying again.
func (e *Engine) acquire(setup *setup, first *entry, count int, now time.Time) (_ limits.Permit, messageMemory int, granted bool) {
	messageMemory, known := requestMemory(setup, first, count)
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
	if !e.pace.takeToken(now) {
		permit.Release()
		return limits.Permit{}, 0, false
	}
	return permit, messageMemory, true
}

// pick says which of the ready messages go next, and when: first, and those after it in its state.
func (e *Engine) pick(setup *setup, now time.Time) (first *entry, count int, notBefore time.Time) {
	if e.breaker.State() == blame.Down {
		first, notBefore = blame.NextProbe(&e.breaker, e.probeCandidates)
		return first, 1, notBefore
	}
	first = e.ledger.first(ready)
	if alone := e.ledger.first(readyAlone); alone != nil && e.ledger.count(undecided) == 0 {
		aloneAt := e.breaker.NextAloneAt()
		switch {
		case first != nil && aloneAt.After(now):
			e.pace.wakeAt(aloneAt, now)
		case e.breaker.InFlight() == 0:
			return alone, 1, now
		case e.drainsFor(alone, setup, now):
			return nil, 0, now
		}
	}
	if slow := e.ledger.first(rationed); slow != nil && e.breaker.AdmitsRationed() {
		if first == nil || !e.breaker.NextAloneAt().After(now) {
			return slow, 1, now
		}
	}
	if first == nil {
		first, notBefore = e.pickHeld()
		return first, 1, notBefore
	}
	if !setup.Batched() {
		return first, 1, now
	}
	count, notBefore = e.nextBatch(setup, now)
	return first, count, notBefore
}

// pickHeld chooses the probe for when there is no untried message to show whether the handler works.
func (e *Engine) pickHeld() (_ *entry, notBefore time.Time) {
	probe := e.ledger.first(held)
	at, allowed := e.breaker.HeldProbeAt()
	if probe == nil || !allowed || probe.history.Isolation == blame.Alone && e.breaker.InFlight() > 0 {
		return nil, time.Time{}
	}
	return probe, at
}

// A request that is older than this may well go on for minutes.
const longJob = 5 * time.Second

// drainsFor reports whether new requests are held back, so that those in flight end and a message can
// go alone. Beside a long job they are not, until that message has waited for a whole timeout.
func (e *Engine) drainsFor(alone *entry, setup *setup, now time.Time) (holdBack bool) {
	oldest := e.ledger.first(sending).request
	if longAt := oldest.try.Began.Add(longJob); longAt.After(now) {
		e.pace.wakeAt(longAt, now)
		return true
	}
	return now.Sub(alone.aloneSince) >= setup.Handler.Timeout
}

func (e *Engine) probeCandidates(yield func(*entry, *blame.History) bool) {
	candidates := e.ledger.in(readyStates...)
	if e.breaker.ProbesNewestFirst() {
		candidates = e.ledger.newestFirst(readyAlone, ready, rationed, held)
	}
	for m := range candidates {
		if !yield(m, &m.history) {
			return
		}
	}
}

// nextBatch says how many ready messages go together, and when.
func (e *Engine) nextBatch(setup *setup, now time.Time) (count int, notBefore time.Time) {
	first := e.ledger.first(ready)
	bytesLeft := e.memory.batchBytes(setup)
	for m := first; m != nil; m = m.next {
		bytesLeft -= m.batchSize(setup)
		if m.history.Isolation != blame.Together || bytesLeft < 0 {
			return max(count, 1), now
		}
		count++
		if count == setup.Batch.Size {
			return count, now
		}
	}
	noMoreCanCome := count >= first.sub.prefetch
	if noMoreCanCome || e.ledger.count(undecided) > 0 {
		return count, now
	}
	return count, first.arrived.Add(setup.Batch.Wait)
}
