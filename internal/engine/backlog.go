package engine

import (
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/observe/backlog"
)

// This file tells package backlog what waits in the process, and for what.

// backlogRecord is what the ledger does not keep of that.
type backlogRecord struct {
	waits             backlog.Stopwatch
	latest            backlog.Stamp
	finished          int
	finishedFromLanes int
}

func (r *backlogRecord) noteArrival(m *entry) {
	if m.isDueSinceTimestamp {
		r.latest = backlog.Stamp{Published: m.Timestamp, Arrived: m.arrived}
	}
}

func (r *backlogRecord) noteFinished(m *entry) {
	r.finished++
	if m.sub.isLane {
		r.finishedFromLanes++
	}
}

// isDueSinceTimestamp reports whether a message's timestamp says how long it has waited. After a retry, a delay or a replay it does not.
func (s *Subscription) isDueSinceTimestamp(d *Delivery) bool {
	m := &d.Message
	if m.Timestamp.IsZero() || m.Attempts+m.Deferrals > 0 || m.Replay != 0 || m.Headers["x-death"] != nil {
		return false
	}
	isCopy := m.Redelivered && !d.Requeued
	return !isCopy || s.isLane
}

// Backlog describes the messages that wait in the process. It goes through all of them.
func (e *Engine) Backlog() backlog.Local {
	e.mu.Lock()
	defer e.mu.Unlock()
	record := &e.backlog
	local := backlog.Local{Waits: record.waits, Latest: record.latest}
	local.All.Taken = record.finished + e.ledger.count(sending)
	local.Lanes.Taken = record.finishedFromLanes
	for _, s := range e.subscriptions {
		if s.isLane {
			local.Lanes.Taken += s.inFlight
		}
	}
	for m := range e.ledger.in(allStatesBut(held, sending, undecided, delayed, settling)...) {
		local.All.Waiting++
		if m.sub.isLane {
			local.Lanes.Waiting++
		}
		if m.Attempts+m.Deferrals > 0 {
			continue // it may have spent its time here in a delay
		}
		local.NoteArrival(m.arrived)
		if m.isDueSinceTimestamp {
			local.NoteTimestamp(m.Timestamp)
		}
	}
	return local
}

// limitOfMessages says why no message is ready for a request.
func (e *Engine) limitOfMessages() backlog.Limit {
	failed := e.ledger.count(delayed) + e.ledger.count(held) + e.ledger.count(undecided)
	window := int(e.breaker.Window().Size())
	// The prefetch can be to blame although it is not full, in the moment between an ack and the next delivery.
	isPrefetchShort := e.demand.subscribed <= window*e.Queue().Batch.Size
	switch {
	case e.breaker.State() == blame.Down, 2*failed > e.ledger.total && e.isPrefetchFull():
		return backlog.Handler
	case e.orderBy == config.OrderByQueue && e.ledger.total > 0:
		return backlog.Order
	case e.breaker.InFlight() >= max(window, 1):
		return e.limitOfWindow()
	case e.ledger.count(queued) > 0:
		return backlog.Order
	case e.ledger.count(keyPaused) > 0:
		return backlog.PausedKeys
	case 2*e.ledger.count(settling) > e.ledger.total, !isPrefetchShort && !e.isPrefetchFull():
		return backlog.Broker
	case e.memory.maxPrefetch != 0:
		return backlog.Memory
	default:
		return backlog.Prefetch
	}
}

// limitOfWindow says why the breaker admits no request. Only the handler makes it admit fewer than the config would.
func (e *Engine) limitOfWindow() backlog.Limit {
	switch {
	case e.breaker.InFlight() < e.Queue().Ceiling():
		return backlog.Handler
	case e.orderBy == config.OrderByQueue:
		return backlog.Order
	default:
		return backlog.Concurrency
	}
}

// limitOfPick says why none of the ready messages may go yet.
func (e *Engine) limitOfPick(picked []*entry) backlog.Limit {
	turns := e.ledger.turns
	switch {
	case e.breaker.State() == blame.Down:
		return backlog.Handler
	case len(picked) > 0 || e.ledger.count(ready) == 0: // a batch waits to fill, or only messages that have failed are here
		return e.limitOfMessages()
	case turns != nil && turns.First() == nil:
		return turns.Limit()
	default:
		return backlog.Handler
	}
}

// limitOfShortage says why acquire has granted nothing.
func (e *Engine) limitOfShortage() backlog.Limit {
	switch {
	case e.pace.shortage == limits.Memory || e.memory.remeasuring:
		return backlog.Memory
	case e.pace.shortage == limits.Descriptors:
		return backlog.Concurrency
	default:
		return backlog.RateLimit
	}
}
