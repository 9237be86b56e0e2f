package engine

import (
	"bytes"
	"io"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
)

// measurement is a message as it was under the lock, since the entry may be freed while it is measured.
type measurement struct {
	entry   *entry
	message delivery.Message
	body    *memlimit.Body
	headers *memlimit.Body // if they are parked
	size    int
	scratch int
}

func (m *measurement) readBody() io.Reader {
	if m.body != nil {
		return m.body.Reader()
	}
	return bytes.NewReader(m.message.Body)
}

// isStale reports whether a reload may have changed what the message's request takes.
func (e *entry) isStale(setup *setup) bool { return e.measuredFor != nil && e.measuredFor != setup }

// measureAgain has the waiting messages measured for a new setup. That may mean unpacking them, so it is done outside the lock.
func (d *Engine) measureAgain(setup *setup) {
	if d.room.measuring {
		return
	}
	d.room.measuring = true
	var stale []measurement
	for e := range d.ledger.in(ready, readyAlone) {
		if e.isStale(setup) {
			stale = append(stale, measurement{entry: e, message: e.Message, body: e.body, headers: e.parkedHeaders, size: e.size})
		}
	}
	go func() {
		for i := range stale {
			m := &stale[i]
			_, _ = loadHeaders(&m.message.Message, m.headers) // headers that cannot be read are not sent either
			m.scratch = setup.sender.Scratch(&m.message, m.size, m.readBody)
			m.message = delivery.Message{}
		}
		d.update(func(now time.Time) {
			d.room.measuring = false
			for i := range stale {
				d.noteMeasurement(&stale[i], setup, now)
			}
		})
	}()
}

func (d *Engine) noteMeasurement(m *measurement, setup *setup, now time.Time) {
	e := m.entry
	if e.state != ready && e.state != readyAlone {
		return
	}
	e.scratch = m.scratch
	e.measuredFor = setup
	if d.room.neverFits(e) {
		d.makeReady(e, now)
	}
}

// readmitOversized gives messages another chance after a reload has changed their format, or the room for a request.
func (d *Engine) readmitOversized(now time.Time) {
	for e := d.ledger.first(oversized); e != nil && !d.room.neverFits(e); e = d.ledger.first(oversized) {
		d.makeReady(e, now)
	}
}
