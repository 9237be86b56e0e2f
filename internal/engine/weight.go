package engine

import (
	"bytes"
	"io"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
)

// What an entry takes, besides its body and headers.
const entryCost = 1 << 10

// weight is what one message takes of memory.
type weight struct {
	body          *memlimit.Body // nil for a small one, which came in its delivery
	parked        bool           // Message.Body is set only during a request
	size          int            // of the body
	headerSize    int            // in memory
	charged       int            // to the share, besides body
	parkedHeaders *memlimit.Body // nil while Message.Headers has them all
	// scratch is what a request for it takes on top, as measuredFor would make it.
	scratch     int
	measuredFor *setup
}

// weigh takes up a message's body, outside the lock.
func (d *Engine) weigh(e *entry, body *memlimit.Body, setup *setup) {
	e.size, e.charged = len(e.Body), entryCost+len(e.Body)
	e.headerSize = e.Headers.MemorySize()
	if body != nil {
		e.body, e.size, e.Body = body, body.Size(), body.InMemory()
		e.parked = e.Body == nil
	}
	e.scratch, e.measuredFor = setup.sender.Scratch(&e.Message, e.size, e.readBody), setup
	d.room.share.Charge(e.charged)
	d.keepHeaders(e, setup)
}

func (e *entry) weighs() int {
	weight := e.charged
	if e.body != nil {
		weight += e.size
	}
	if e.parkedHeaders != nil {
		weight += e.headerSize
	}
	return weight
}

// batchSize has a message go alone if working its size out would take memory that is not there.
func (s *setup) batchSize(e *entry) int {
	if most := e.sub.d.room.batchBytes(s); e.parked || e.parkedHeaders != nil || e.isStale(s) || e.scratch > 3*most {
		return most + 1
	}
	return s.sender.BatchSize(&e.Message)
}

func (e *entry) readBody() io.Reader {
	if e.body != nil {
		return e.body.Reader()
	}
	return bytes.NewReader(e.Body)
}

// charge counts memory that stays with a message.
func (e *entry) charge(size int) {
	e.charged += size
	e.sub.d.room.share.Charge(size)
}

// free also lets go of the body, since an idle worker may still point to the entry.
func (e *entry) free() {
	e.sub.d.room.share.Free(e.charged)
	e.body.Free()
	e.parkedHeaders.Free()
	e.charged, e.Body, e.Encoded = 0, nil, delivery.Encoded{}
}

// need is what a request must borrow for the message. Its headers are written out as JSON.
func (e *entry) need() int {
	need := e.scratch + e.headerSize
	if e.parked {
		need += e.size
	}
	if e.parkedHeaders != nil {
		need += 2 * e.headerSize // they are read, and then decoded
	}
	return need
}
