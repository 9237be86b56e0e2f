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
		return e.pickOne(blame.NextProbe(&e.breaker, e.probeCandidates))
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
		return e.pickOne(e.heldProbe(now))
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
func (e *Engine) heldProbe(now time.Time) (_ *entry, notBefore time.Time) {
	at, allowed := e.breaker.HeldProbeAt()
	if !allowed {
		return nil, at
	}
	probe := e.firstAllowed(held, now)
	if probe != nil && probe.history.Isolation == blame.Alone && e.breaker.InFlight() > 0 {
		return nil, at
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
	now := time.Now()
	for m := range candidates {
		if e.keyAllows(m, now) && !yield(m, &m.history) {
			return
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
	if noMoreCanCome || e.ledger.count(undecided) > 0 {
		return e.picked, now
	}
	return e.picked, oldest.Add(setup.Batch.Wait)
}
