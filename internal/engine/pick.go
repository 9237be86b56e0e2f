package engine

import (
	"iter"
	"time"

	"amqp-supervisor/internal/engine/blame"
)

// pick says which of the ready messages go next, and when. The list is valid until the next call.
func (e *Engine) pick(setup *setup, now time.Time) (_ []*entry, notBefore time.Time) {
	if turns := e.ledger.turns; turns != nil {
		e.pace.wakeAt(turns.Tick(now), now)
	}
	if e.breaker.State() == blame.Down {
		return e.pickOne(e.holdProbe(now))
	}
	first := e.firstInTurn()
	if alone := e.firstAllowed(readyAlone, now); alone != nil && e.ledger.count(undecided) == 0 {
		aloneAt := e.breaker.NextAloneAt()
		switch {
		case first != nil && aloneAt.After(now):
			e.pace.wakeAt(aloneAt, now)
		case e.breaker.InFlight() == 0:
			return e.pickOne(alone, now)
		case e.drainsFor(alone, setup, now):
			return nil, now
		}
	}
	if slow := e.ledger.first(rationed); slow != nil && e.breaker.AdmitsRationed() {
		if first == nil || !e.breaker.NextAloneAt().After(now) {
			return e.pickOne(slow, now)
		}
	}
	switch {
	case first == nil:
		return e.pickOne(e.heldProbe(now), now)
	case setup.Batched():
		return e.pickBatch(setup, now)
	default:
		return e.pickOne(first, now)
	}
}

func (e *Engine) pickOne(m *entry, notBefore time.Time) ([]*entry, time.Time) {
	if m == nil {
		return nil, notBefore
	}
	e.picked = append(e.picked[:0], m)
	return e.picked, notBefore
}

// inTurn yields the messages in the state ready that may go now, the next first.
func (e *Engine) inTurn() iter.Seq[*entry] {
	if turns := e.ledger.turns; turns != nil {
		return turns.Next()
	}
	return e.ledger.in(ready)
}

func (e *Engine) firstInTurn() *entry {
	if turns := e.ledger.turns; turns != nil {
		return turns.First()
	}
	return e.ledger.first(ready)
}

// firstAllowed is the first message in a state that per_key, and its key's failures, allow a request.
func (e *Engine) firstAllowed(s state, now time.Time) *entry {
	m := e.ledger.first(s)
	for m != nil && !e.keyAllows(m, now) {
		m = m.next
	}
	return m
}

// heldProbe is for when there is no untried message to show whether the handler works.
func (e *Engine) heldProbe(now time.Time) *entry {
	at, allowed := e.breaker.HeldProbeAt()
	if !allowed || e.ledger.count(held) == 0 {
		return nil
	}
	if at.After(now) {
		e.pace.wakeAt(at, now)
		return nil
	}
	probe := e.firstAllowed(held, now)
	if probe != nil && e.breaker.ProbesNewestHeld() {
		for m := range e.ledger.in(held) {
			if m.Trouble.LastFailure > probe.Trouble.LastFailure && e.keyAllows(m, now) {
				probe = m
			}
		}
	}
	if probe != nil && probe.history.Isolation == blame.Alone && e.breaker.InFlight() > 0 {
		return nil
	}
	return probe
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

// holdProbe chooses the next probe of a hold. Keys that are failing already have a pace of their own, so they delay no other key's.
func (e *Engine) holdProbe(now time.Time) (_ *entry, notBefore time.Time) {
	probe, at := blame.NextProbe(&e.breaker, e.probeCandidates(false, now))
	if !e.mayBeHoldOfKeys() || probe != nil && !at.After(now) {
		return probe, at
	}
	ofFailingKey, _ := blame.NextProbe(&e.breaker, e.probeCandidates(true, now))
	keyAt := e.breaker.Hold().NextKeyProbe
	if ofFailingKey != nil && (probe == nil || keyAt.Before(at)) {
		return ofFailingKey, keyAt
	}
	return probe, at
}

func (e *Engine) probeCandidates(ofFailingKeys bool, now time.Time) iter.Seq2[*entry, *blame.History] {
	candidates := e.ledger.in(readyStates...)
	if e.breaker.ProbesNewestFirst() {
		candidates = e.ledger.newestFirst(readyAlone, ready, rationed, held)
	}
	return func(yield func(*entry, *blame.History) bool) {
		for m := range candidates {
			isOfFailingKey := e.mayBeHoldOfKeys() && m.ticket.IsFailing()
			if isOfFailingKey == ofFailingKeys && e.keyAllows(m, now) && !yield(m, &m.history) {
				return
			}
		}
	}
}

// pickBatch takes as many messages in turn as go together.
func (e *Engine) pickBatch(setup *setup, now time.Time) (_ []*entry, notBefore time.Time) {
	e.picked = e.picked[:0]
	bytesLeft := e.memory.batchBytes(setup)
	oldest := now
	for m := range e.inTurn() {
		bytesLeft -= m.batchSize(setup)
		fits := m.history.Isolation == blame.Together && bytesLeft >= 0
		if fits || len(e.picked) == 0 {
			e.picked = append(e.picked, m)
		}
		if !fits || len(e.picked) == setup.Batch.Size {
			return e.picked, now
		}
		if m.arrived.Before(oldest) {
			oldest = m.arrived
		}
	}
	noMoreCanCome := len(e.picked) >= e.picked[0].sub.prefetch
	// A failing key has its batch to itself, and the other keys must not wait for that to fill.
	goesApart := e.picked[0].ticket != nil && e.picked[0].ticket.IsFailing()
	if noMoreCanCome || goesApart || e.ledger.count(undecided) > 0 {
		return e.picked, now
	}
	return e.picked, oldest.Add(setup.Batch.Wait)
}
