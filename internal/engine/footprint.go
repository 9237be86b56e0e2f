package engine

import (
	"bytes"
	"io"
	"strings"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
)

const (
	// What an entry takes, besides its body and headers.
	entryCost = 1 << 10
	// Smaller headers are not worth a file.
	leastParkedHeaders = 8 << 10
	// Messages that need less than this are covered by the cost of any request.
	leastMessageMemory = 4 << 10
)

// footprint is what one message takes of memory. It is zero with no memory_limit. To park a body or
// headers is to keep them in a temporary file, for lack of room.
type footprint struct {
	body          *memlimit.Body // nil for a small one, which came in its delivery
	parked        bool           // the body is, so Message.Body is set only during a request
	parkedHeaders *memlimit.Body // nil while Message.Headers has them all
	size          int            // of the body
	headerSize    int            // in memory
	charged       int            // to the queue's share, besides body
	// scratch is what a request for it takes on top, with the sender of measuredFor.
	scratch     int
	measuredFor *setup
}

// weigh charges a new message to its queue's share. It needs no lock.
func (m *entry) weigh(share *memlimit.Share, body *memlimit.Body, setup *setup) {
	m.chargeMemory(entryCost + len(m.Body) + len(m.key))
	for _, value := range m.BodyValues {
		m.chargeMemory(len(value.Text))
	}
	m.size = len(m.Body)
	m.headerSize = m.Headers.MemorySize()
	if body != nil {
		m.body = body
		m.size = body.Size()
		m.Body = body.InMemory()
		m.parked = m.Body == nil
	}
	m.scratch = setup.sender.Scratch(&m.Message, m.size, m.readBody)
	m.measuredFor = setup
	m.keepOrParkHeaders(share, setup.IDFrom)
}

// keepOrParkHeaders parks large headers for which there is no room. Only the one with the id stays, for the log.
func (m *entry) keepOrParkHeaders(share *memlimit.Share, idFrom string) {
	if m.headerSize < leastParkedHeaders {
		m.chargeMemory(m.headerSize)
		return
	}
	m.parkedHeaders = share.KeepOrPark(m.Headers, m.headerSize)
	if m.parkedHeaders == nil {
		m.charged += m.headerSize // KeepOrPark has charged the share
		return
	}
	m.fingerprint() // while it has them all
	kept := message.Headers{}
	if name, isHeader := strings.CutPrefix(idFrom, message.HeaderPrefix); isHeader {
		kept[name] = m.Headers[name]
	}
	m.Headers = kept
}

// loadHeaders gives a message its parked headers, if it has any, until unload is called.
func loadHeaders(m *message.Message, parked *memlimit.Body) (unload func(), _ error) {
	if parked == nil {
		return func() {}, nil
	}
	all, err := parked.Headers()
	if err != nil {
		return nil, err
	}
	kept := m.Headers
	m.Headers = all
	return func() { m.Headers = kept }, nil
}

func (m *entry) readBody() io.Reader { return readBody(m.Body, m.body) }

func readBody(small []byte, large *memlimit.Body) io.Reader {
	if large != nil {
		return large.Reader()
	}
	return bytes.NewReader(small)
}

// totalSize is what the message would take if nothing of it were parked.
func (m *entry) totalSize() int {
	total := m.charged
	if m.body != nil {
		total += m.size
	}
	if m.parkedHeaders != nil {
		total += m.headerSize
	}
	return total
}

// batchSize is what the message adds to a batch. The sender keeps what it has encoded for that, which is charged.
// If even that would take memory that is not there, the size is such that the message goes alone.
func (m *entry) batchSize(setup *setup) int {
	most := m.sub.engine.memory.batchBytes(setup)
	if m.parked || m.parkedHeaders != nil || m.isStale(setup) || m.scratch > 3*most {
		return most + 1
	}
	before := cap(m.Encoded.Start)
	size := setup.sender.BatchSize(&m.Message)
	if more := cap(m.Encoded.Start) - before; more != 0 {
		m.chargeMemory(more)
	}
	return size
}

// requestMemory is what messages need for their request. After a reload it is not known until they are remeasured.
func requestMemory(setup *setup, entries []*entry) (size int, known bool) {
	for _, m := range entries {
		if m.isStale(setup) {
			return 0, false
		}
		size += m.scratch + m.headerSize // the headers are written out as JSON
		if m.parked {
			size += m.size
		}
		if m.parkedHeaders != nil {
			size += 2 * m.headerSize // they are read, and then decoded
		}
	}
	if size < leastMessageMemory {
		return 0, true
	}
	return size, true
}

// chargeMemory counts memory that stays with a message.
func (m *entry) chargeMemory(size int) {
	m.charged += size
	m.sub.engine.memory.share.Charge(size)
}

// free also lets go of the body, since an idle worker may still point to the entry.
func (m *entry) free() {
	m.sub.engine.memory.share.Free(m.charged)
	m.charged = 0
	m.body.Free()
	m.parkedHeaders.Free()
	m.Body = nil
	m.Encoded = delivery.Encoded{}
}
