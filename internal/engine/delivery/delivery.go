// Package delivery is the vocabulary that scheduling, policy and transports share: a message,
// a request, and its result. It knows nothing of AMQP channels or HTTP bytes.
package delivery

import (
	"context"
	"io"
	"net/netip"
	"time"

	"amqp-supervisor/internal/message"
)

// Message is a message on its way to a handler.
type Message struct {
	message.Message
	// Encoded is where a Sender may keep what no attempt changes.
	Encoded Encoded
	// FailedAt is where a Sender may note the address of a failed try, to avoid it at the next.
	FailedAt netip.Addr
}

// Encoded is a message's part of a batch, as one Sender has worked it out.
type Encoded struct {
	By    Sender
	Size  int
	Start []byte // nil where it is not worth its memory
}

// Caution is how much a Sender does to learn whether the handler saw a request.
type Caution uint8

// Each level includes the one before it.
const (
	// Routine may use a kept-alive connection.
	Routine Caution = iota
	// NewConnection does not, so a broken connection cannot be an idle one that was closed.
	NewConnection
	// CheckFirst sends only once the connection has stayed open for a moment. A forwarder
	// whose handler is down accepts connections too, but closes them.
	CheckFirst
)

// Request is one try at a handler, for one message or a batch.
type Request struct {
	Messages []*Message
	Caution  Caution
	// Where the first message came from, for its span. Both are zero with no broker.
	Broker *Broker
	Tag    uint64
}

// Broker is the node that a source is connected to.
type Broker struct {
	Host string // as its URL names it
	Port int
}

// Sender takes requests to one handler. It is safe for concurrent use.
type Sender interface {
	// Send returns within the handler's timeout and SendMargin, or when ctx ends.
	Send(ctx context.Context, r Request) Result
	// BatchSize is the most bytes that a message adds to a batch.
	BatchSize(m *Message) int
	// Scratch is the memory that a request for a message takes, beyond the message itself. The
	// message's Body may not be in memory, so body reads its size bytes, each time from the start.
	Scratch(m *Message, size int, body func() io.Reader) int
	// Addresses describes those that the handler's name stands for, if there are several.
	Addresses() []Address
	// Close ends idle connections. Requests in flight go on.
	Close()
}

// Address is one instance of a handler.
type Address struct {
	Address  string `json:"address"`
	InFlight int    `json:"in_flight"`
	LeftOut  bool   `json:"left_out"`
	Reason   string `json:"reason,omitempty"` // why it is left out
}

// SendMargin is the time that a Sender may spend on checks, beyond the handler's timeout.
const SendMargin = 2 * time.Second
