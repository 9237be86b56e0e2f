package engine

import (
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
)

// Keys can take turns only among the messages that are here. So when some keys fill the prefetch, their excess
// is set aside in the source's lanes, and the messages behind it come in. Each lane is a subscription of its own.

const (
	// The prefetch is this much deeper than the requests need. That is room for the moves that are on their
	// way, and so it bounds how many messages a crash repeats.
	floodDepth = 700
	// Messages that the handler takes sooner than this are not worth a move.
	worthMovingAfter = 250 * time.Millisecond
	// Those that wait this long in a prefetch that is not full are moved too, or no other replica could have them.
	hoardingAfter  = 10 * time.Second
	floodSearchGap = 20 * time.Millisecond
)

func (e *Engine) floodDepth() int {
	if e.ledger.turns == nil || e.constraints.Lanes == NoLanes || !e.Queue().PrefetchIsDerived {
		return 0
	}
	return floodDepth
}

// mayMove reports whether moving messages can bring any nearer to the handler.
func (e *Engine) mayMove() bool {
	if e.pace.stopping || e.pace.paused {
		return false
	}
	needsProbe := e.ledger.count(keyPaused) > 0 && !e.ledger.hasReady() && e.breaker.InFlight() == 0
	return e.breaker.State() != blame.Down || e.mayBeHoldOfKeys() || needsProbe
}

// setAsideKeys moves the messages of paused keys, and what the keys that flood have beyond their share of the prefetch.
func (e *Engine) setAsideKeys(now time.Time) {
	turns := e.ledger.turns
	if turns == nil || e.constraints.Lanes == NoLanes || !e.mayMove() {
		return
	}
	keep := min(e.prefetchForRequests(), e.demand.subscribed/3)
	e.findFloods(keep, now)
	if !e.hasKeysToSetAside() {
		return
	}
	excess := turns.Excess(keep, now)
	if e.constraints.Lanes == LanesOnDemand {
		e.SignalChange()
		return
	}
	for _, m := range append(e.pausedOutsideLanes(), excess...) {
		if m.sub.hasRestedFromRefusal(now) {
			e.setAside(m)
		}
	}
}

func (e *Engine) hasKeysToSetAside() bool {
	return e.ledger.turns.HasFloods() || slices.ContainsFunc(e.subscriptions, (*Subscription).hasPausedOutsideLane)
}

func (e *Engine) findFloods(keep int, now time.Time) {
	turns := e.ledger.turns
	if turns.Movable() <= keep {
		return
	}
	room := keep
	patience := hoardingAfter
	crowd := e.demand.subscribed / 2
	if turns.HasFloods() {
		crowd = e.demand.subscribed / 4 // the moves need the rest
	}
	if turns.Movable() > crowd {
		room = e.demand.subscribed / 8
		patience = worthMovingAfter
	}
	due := e.ledger.first(ready).arrived.Add(patience)
	if again := e.searchedFloodsAt.Add(floodSearchGap); again.After(due) {
		due = again
	}
	if due.After(now) {
		e.pace.wakeAt(due, now)
		return
	}
	e.searchedFloodsAt = now
	turns.FindFloods(room, now)
}

// setAside moves a message to a lane. If the source cannot, the message goes on here.
func (e *Engine) setAside(m *entry) {
	ticket := m.ticket
	e.settleAtSource(m, SetAside{Key: ticket.Key()}, func(receipt Receipt, err error, now time.Time) {
		if err != nil {
			m.sub.lap.refusedAt = now
			e.makeReady(m, now)
			return
		}
		if receipt.InLane && m.ticket == ticket { // unless a reload has ended fair_by meanwhile
			e.ledger.turns.NoteSetAside(ticket)
		}
		e.finish(m, notCounted, now)
	})
}

// passSlowKey moves a message that its key will not take for long to the back of its lane, as part of a lap.
func (e *Engine) passSlowKey(m *entry, now time.Time) {
	s := m.sub
	if m.ticket == nil || m.state != ready || s.lap.movesLeft == 0 || !s.isCrowded() {
		return
	}
	if e.mayMove() && m.mayMoveBack(now) && e.ledger.turns.IsInTheWay(m.ticket, max(s.prefetch/4, 1), now) {
		s.lap.noteMove(now)
		e.moveBack(m, Requeue{WithoutPriority: m.Priority > 0})
	}
}

// moveWaitingKeys goes through the messages that wait for their key's turn.
func (e *Engine) moveWaitingKeys(now time.Time) {
	if e.ledger.turns == nil || !e.mayMove() {
		return
	}
	for _, m := range slices.Collect(e.ledger.in(ready)) {
		switch {
		case !e.hasWaitedTooLong(m, now):
			e.passSlowKey(m, now)
		case e.ledger.turns.IsInTheWay(m.ticket, 1, now) && m.mayMoveBack(now):
			e.moveBack(m, Requeue{})
		case m.sub.hasRestedFromRefusal(now) && !e.constraints.RetriesInPlace:
			e.requeue(m, Requeue{}) // from where it soon comes again, to be its key's probe
		}
	}
}

// hasWaitedTooLong reports whether a message should be swapped for a copy. That keeps it clear of the AckTimeout,
// gives another replica a turn at a held key, and lets a subscription that has been replaced come to its end.
func (e *Engine) hasWaitedTooLong(m *entry, now time.Time) bool {
	waited := now.Sub(m.arrived)
	if timeout := e.constraints.AckTimeout; timeout > 0 && waited >= timeout/2 {
		return true
	}
	return waited >= e.longHold() && (m.sub.hasEnded || m.ticket.IsHeld(now))
}

// NoteLaneBacklog takes the number of messages in all lanes.
func (e *Engine) NoteLaneBacklog(count int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if turns := e.ledger.turns; turns != nil && turns.NoteLaneBacklog(count) {
		for _, s := range e.subscriptions {
			s.lap.keyStarves = true
		}
	}
}

func (e *Engine) wantsLanes() bool {
	return e.ledger.turns != nil && (e.hasKeysToSetAside() || slices.ContainsFunc(e.subscriptions, (*Subscription).isClogged))
}
