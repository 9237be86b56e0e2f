// Package message is a message as its publisher wrote it, with the supervisor's record of what it
// has been through. It knows no broker: package stored converts it to and from AMQP.
package message

import (
	"bytes"
	"io"
	"time"
)

// MaxShortString is the most bytes of a property, a routing key or a header's name.
const MaxShortString = 255

// Properties are the AMQP properties of a message, but for its headers.
type Properties struct {
	ContentType     string
	ContentEncoding string
	MessageID       string
	CorrelationID   string
	ReplyTo         string
	Type            string
	AppID           string
	UserID          string
	Expiration      string
	Priority        uint8
	Timestamp       time.Time
}

// Named yields the properties that are set, by their names in the JSON envelope. Priority,
// which is a number, is not among them.
func (p *Properties) Named(yield func(name, value string) bool) {
	timestamp := ""
	if !p.Timestamp.IsZero() {
		timestamp = p.Timestamp.Format(time.RFC3339)
	}
	for _, property := range [...][2]string{
		{"content_type", p.ContentType}, {"content_encoding", p.ContentEncoding}, {"message_id", p.MessageID},
		{"correlation_id", p.CorrelationID}, {"reply_to", p.ReplyTo}, {"type", p.Type}, {"app_id", p.AppID},
		{"user_id", p.UserID}, {"expiration", p.Expiration}, {"timestamp", timestamp},
	} {
		if property[1] != "" && !yield(property[0], property[1]) {
			return
		}
	}
}

// Message is one delivery. One goroutine has it at a time.
type Message struct {
	Queue      string
	Exchange   string // as first published
	RoutingKey string // as first published
	Properties
	Headers Headers // the publisher's own
	Body    []byte
	// BodyValues are those that selectors have asked for.
	BodyValues []BodyValue

	Attempts    int    // that have failed
	Deferrals   int    // retry delays that it waited out at no cost
	Redelivered bool   // the handler may have seen it
	Returns     int64  // how often it went back to its queue unacked, where the queue counts that
	MadeUpID    string // the id of a message whose publisher gave it none
	Undecodable string // why its headers could not be read, if so

	// In Unix milliseconds.
	LaterSince int64 // when the handler first answered with later
	NotBefore  int64 // the time that the handler last asked for

	Trouble Trouble
	Replay  int64 // the number of the replay or import that has sent it, or 0

	// These describe a copy that the supervisor has made.
	KeyChanged    bool     // it came under its queue's name, not under RoutingKey
	DueAt         int64    // the end of its delay in Unix milliseconds, if a wait queue has sent it back
	PendingReject *Failure // its attempts have ended, and it has come only to be dead-lettered
}

// Trouble is what tells a bad message from one that has met an outage. Its times are in Unix milliseconds.
type Trouble struct {
	LastFailure int64
	// FailingSince is when it first failed while the handler was shown to work for others.
	FailingSince int64
	// Strikes counts the free failures since its last attempt. Between any two, another message was accepted.
	Strikes int
}

// Failure is what a dead letter says of its last attempt.
type Failure struct {
	Status int // 0 where there was no answer
	Error  string
	At     time.Time
}

// StartOver gives a message all its attempts again.
func (m *Message) StartOver() {
	m.Attempts = 0
	m.Deferrals = 0
	m.LaterSince = 0
	m.NotBefore = 0
	m.DueAt = 0
	m.Trouble = Trouble{}
	m.Replay = 0
}

// WaitsForLater reports whether its present wait is one that the outcome "later" has asked for.
func (m *Message) WaitsForLater() bool { return m.LaterSince != 0 && m.NotBefore != 0 }

// OpenBody reads Body from its start.
func (m *Message) OpenBody() io.Reader { return bytes.NewReader(m.Body) }

// Keys lists the routing keys that the message was published with, as far as a consumer sees them.
func (m *Message) Keys() []string {
	keys := []string{m.RoutingKey}
	others, _ := m.Headers["CC"].([]any)
	for _, other := range others {
		if key, is := other.(string); is {
			keys = append(keys, key)
		}
	}
	return keys
}

// StreamOffsetHeader is where the broker gives a message's place in its stream. Copies keep it.
const StreamOffsetHeader = "x-stream-offset"

// StreamOffset is the message's place in the stream that it was read from, if it has one.
func (m *Message) StreamOffset() (offset int64, has bool) {
	return AsInt64(m.Headers[StreamOffsetHeader])
}
