package engine

import (
	"io"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// A reload can change what a message's request takes of memory, as when it turns decompress on.

// isStale reports whether the message was measured under another config.
func (m *entry) isStale(setup *setup) bool { return m.measuredFor != nil && m.measuredFor != setup }

// measurement has a copy of what it needs, since its entry may be freed while it is being measured.
type measurement struct {
	entry   *entry
	message delivery.Message
	footprint
}

// remeasure has the ready messages measured for a new setup. That may mean unpacking them, so it is done outside the lock.
func (e *Engine) remeasure(setup *setup) {
	if e.memory.remeasuring {
		return
	}
	e.memory.remeasuring = true
	var stale []measurement
	for m := range e.ledger.in(readyStates...) {
		if m.isStale(setup) {
			stale = append(stale, measurement{entry: m, message: m.Message, footprint: m.footprint})
		}
	}
	go func() {
		for i := range stale {
			stale[i].take(setup)
		}
		e.update(func(now time.Time) {
			e.memory.remeasuring = false
			for i := range stale {
				e.applyMeasurement(stale[i].entry, stale[i].scratch, setup, now)
			}
		})
	}()
}

func (m *measurement) take(setup *setup) {
	_, _ = loadHeaders(&m.message.Message, m.parkedHeaders) // headers that cannot be read are not sent either
	m.scratch = setup.sender.Scratch(&m.message, m.size, func() io.Reader { return readBody(m.message.Body, m.body) })
	m.message = delivery.Message{} // lets go of the headers
}

func (e *Engine) applyMeasurement(m *entry, scratch int, setup *setup, now time.Time) {
	if !m.state.isIn(readyStates) {
		return
	}
	m.scratch = scratch
	m.measuredFor = setup
	if e.memory.neverFits(m) {
		e.makeReady(m, now) // which finds it oversized
	}
}

// readmitOversized gives messages another chance after a reload has changed their format, or the room for a request.
func (e *Engine) readmitOversized(now time.Time) {
	for m := e.ledger.first(oversized); m != nil && !e.memory.neverFits(m); m = e.ledger.first(oversized) {
		e.makeReady(m, now)
	}
}
