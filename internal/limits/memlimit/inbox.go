package memlimit

import (
	"io"
	"sync"
)

// Inbox has one channel's large bodies, from their first byte until their deliveries are taken up.
// Those deliveries come with an empty body. It is safe for concurrent use.
type Inbox struct {
	share *Share

	mu     sync.Mutex
	bodies map[uint64]*Body // by delivery tag; nil once it is closed
}

// NewInbox returns an inbox, which the caller closes.
func (s *Share) NewInbox() *Inbox {
	if s == nil {
		return nil
	}
	return &Inbox{share: s, bodies: map[uint64]*Body{}}
}

// Arrive says where a body is to be written. A closed inbox discards it.
func (in *Inbox) Arrive(tag uint64, size int) io.Writer {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.bodies == nil {
		return io.Discard
	}
	in.bodies[tag] = in.share.newBody(size)
	return in.bodies[tag]
}

// Size is that of a delivery's body, or 0 if it is not here.
func (in *Inbox) Size(tag uint64) int {
	if in == nil {
		return 0
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if body := in.bodies[tag]; body != nil {
		return body.size
	}
	return 0
}

// Take hands a body over to a caller, who frees it. It is nil for a delivery that has its own.
// If the inbox is closed, an empty body cannot be told from a discarded one, and must not be used.
func (in *Inbox) Take(tag uint64) (body *Body, open bool) {
	if in == nil {
		return nil, true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	body = in.bodies[tag]
	delete(in.bodies, tag)
	return body, in.bodies != nil
}

// Close frees the bodies that nobody has taken.
func (in *Inbox) Close() {
	if in == nil {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, body := range in.bodies {
		body.Free()
	}
	in.bodies = nil
}
