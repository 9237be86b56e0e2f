package publish

import (
	"errors"
	"io"
	"net/http"
	"time"

	"amqp-supervisor/internal/limits/memlimit"
)

const (
	// mostHeld is how many messages one target may hold.
	mostHeld = 1024
	// A request's goroutines, its connection's buffers and its properties.
	requestCost = 32 << 10
	// Decoding a table of tiny values takes this many times its JSON.
	tableCostPerByte = 48

	// A body has this long to arrive, and a second more for each slowestUpload bytes.
	bodyTimeout   = 5 * time.Second
	slowestUpload = 128 << 10
	// A body of unknown length is read into a buffer that starts at this size, and doubles.
	firstBufferSize = 4 << 10
)

// reservation is one message's place among those that its target holds, and its part of memory_limit.
type reservation struct {
	target *target
	size   int
	body   int // the part of size that is for the body
	isKept bool
}

// reserve makes room for all but the body. The caller calls release.
func (t *target) reserve(header http.Header) (*reservation, *failure) {
	r := &reservation{target: t}
	if t.held.Add(1) > mostHeld {
		r.release()
		return nil, t.noteFailure(notStored("too many of this target's messages are on their way to the broker"))
	}
	if failed := r.grow(requestCost + tableCostPerByte*len(header.Get(headerTable))); failed != nil {
		r.release()
		return nil, failed
	}
	return r, nil
}

func (r *reservation) grow(more int) *failure {
	switch err := r.target.memory.Reserve(r.size, more); {
	case errors.Is(err, memlimit.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "%v", err)
	case err != nil:
		return r.target.noteFailure(notStored(err.Error()))
	}
	r.size += more
	return nil
}

// allocate returns a buffer for the body.
func (r *reservation) allocate(size int) ([]byte, *failure) {
	if failed := r.grow(size); failed != nil {
		return nil, failed
	}
	r.body += size
	return make([]byte, size), nil
}

// keepDuring is for a message that is still on its way when its request ends. It puts off release until wait has returned.
func (r *reservation) keepDuring(wait func()) {
	r.isKept = true
	go func() {
		wait()
		r.free()
	}()
}

func (r *reservation) release() {
	if !r.isKept {
		r.free()
	}
}

func (r *reservation) free() {
	r.target.memory.Unreserve(r.size, r.body)
	r.target.held.Add(-1)
}

func readBody(w http.ResponseWriter, r *http.Request, maxBody int, memory *reservation) ([]byte, *failure) {
	if r.ContentLength < 0 {
		allowTimeFor(w, maxBody)
		return readUnknownLength(r.Body, maxBody, memory)
	}
	body, failed := memory.allocate(int(r.ContentLength))
	if failed != nil {
		return nil, failed
	}
	if len(body) >= slowestUpload {
		allowTimeFor(w, len(body))
	}
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return nil, bodyIncomplete(err)
	}
	return body, nil
}

func allowTimeFor(w http.ResponseWriter, size int) {
	deadline := time.Now().Add(bodyTimeout + time.Duration(size/slowestUpload)*time.Second)
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // fails only if the caller has gone
}

func readUnknownLength(from io.Reader, maxBody int, memory *reservation) ([]byte, *failure) {
	var buffer []byte
	filled := 0
	for {
		if filled == len(buffer) {
			larger, failed := memory.allocate(min(max(2*filled, firstBufferSize), maxBody+1))
			if failed != nil {
				return nil, failed
			}
			copy(larger, buffer)
			buffer = larger
		}
		count, err := from.Read(buffer[filled:])
		filled += count
		switch {
		case filled > maxBody:
			return nil, bodyTooLarge(maxBody)
		case errors.Is(err, io.EOF):
			return buffer[:filled], nil
		case err != nil:
			return nil, bodyIncomplete(err)
		}
	}
}

func bodyTooLarge(maxBody int) *failure {
	return refuse(http.StatusRequestEntityTooLarge, "the body is larger than this target's max_body of %d bytes", maxBody)
}

// bodyIncomplete is no 400, since a repeat may well get through.
func bodyIncomplete(err error) *failure {
	return notStored("the body did not arrive whole: " + err.Error())
}
