// Package message is a delivery as its publisher wrote it, with the supervisor's own
// record of it. That record travels in headers on the copies in wait and dead queues.
package message

import (
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool/frame"
)

// The stored format. Every later release must read what these headers hold.
const (
	ownPrefix        = "x-supervisor-"
	headerQueue      = ownPrefix + "queue"
	headerExchange   = ownPrefix + "exchange"
	headerRoutingKey = ownPrefix + "routing-key"
	headerAttempts   = ownPrefix + "attempts"
	headerDeferrals  = ownPrefix + "deferrals"
	headerID         = ownPrefix + "id"
	headerUserID     = ownPrefix + "user-id"
	headerExpiration = ownPrefix + "expiration"
	headerPriority   = ownPrefix + "priority"
	headerDue        = ownPrefix + "due"
	headerLaterSince = ownPrefix + "later-since"
	headerNotBefore  = ownPrefix + "not-before"
	headerStatus     = ownPrefix + "status"
	headerError      = ownPrefix + "error"
	headerFailedAt   = ownPrefix + "failed-at"
	headerLetter     = ownPrefix + "letter"
	headerPlace      = ownPrefix + "place"
	headerLap        = ownPrefix + "lap"
	movedPrefix      = ownPrefix + "moved-"
)

// AMQP's bound on a property, a routing key and a header's name.
const maxShortString = 255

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

	Attempts    int   // that have failed
	Deferrals   int   // retry delays that it waited out at no cost
	Redelivered bool  // the handler may have seen it
	Returns     int64 // as a quorum queue counts them against its delivery limit
	MadeUpID    string

	// In Unix milliseconds.
	LaterSince int64 // when the handler first answered with later
	NotBefore  int64 // the time that it last asked for

	// Of a copy.
	KeyChanged    bool     // it came under its queue's name, not under RoutingKey
	DueAt         int64    // the end of its delay in Unix milliseconds, if a wait queue has sent it back
	PendingReject *Failure // if it has come only to be rejected
}

// Failure is what a dead letter says of its last attempt.
type Failure struct {
	Status int // 0 where there was no answer
	Error  string
	At     time.Time
}

// FromDelivery reads a delivery from queue, and takes over its header table.
func FromDelivery(queue string, d *amqp.Delivery) Message {
	m := read(queue, d)
	// Our copies come through the default exchange. Other publishers' claims are not believed.
	if d.Exchange != "" || d.Headers[headerQueue] != queue {
		return m
	}
	m.restore()
	m.KeyChanged = d.RoutingKey == queue && m.RoutingKey != queue
	failed, death := d.Headers[headerError] != nil, lastDeath(d.Headers)
	switch {
	case failed && d.RoutingKey != queue && d.RoutingKey == m.RoutingKey:
		m.PendingReject = new(failureOf(d))
	case failed, death["queue"] == queue && death["reason"] == "rejected":
		m.StartOver() // it is a dead letter that someone has moved back
	}
	return m
}

func failureOf(d *amqp.Delivery) Failure {
	failure := Failure{Status: integer(d.Headers[headerStatus]), Error: text(d.Headers[headerError])}
	failure.At, _ = d.Headers[headerFailedAt].(time.Time)
	return failure
}

// ReturnsOf is how often a delivery has been returned, as a quorum queue counts against its limit.
func ReturnsOf(d *amqp.Delivery) int64 {
	if !d.Redelivered {
		return 0
	}
	return int64(integer(d.Headers["x-delivery-count"]))
}

func read(queue string, d *amqp.Delivery) Message {
	h := Headers(d.Headers)
	m := Message{
		Queue: queue, Exchange: d.Exchange, RoutingKey: d.RoutingKey, Headers: h, Body: d.Body, Redelivered: d.Redelivered,
		Properties: Properties{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, MessageID: d.MessageId, CorrelationID: d.CorrelationId,
			ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppId, UserID: d.UserId, Expiration: d.Expiration, Priority: d.Priority,
			Timestamp: d.Timestamp.UTC(),
		},
	}
	m.Returns = ReturnsOf(d)
	delete(h, "x-delivery-count")
	delete(h, "x-acquired-count")
	return m
}

// restore undoes Copy, and drops what the broker added on the way through a wait queue.
func (m *Message) restore() {
	h := m.Headers
	m.Exchange, m.RoutingKey = shortText(h[headerExchange]), shortText(h[headerRoutingKey])
	m.UserID, m.Expiration, m.MadeUpID = shortText(h[headerUserID]), shortText(h[headerExpiration]), shortText(h[headerID])
	m.Attempts, m.Deferrals = integer(h[headerAttempts]), integer(h[headerDeferrals])
	m.restorePriority()
	// A retry that an operator has moved back by hand has no x-death, and goes at once.
	if h["x-death"] != nil {
		m.DueAt, _ = asInt64(h[headerDue])
		m.NotBefore, _ = asInt64(h[headerNotBefore])
	}
	m.LaterSince, _ = asInt64(h[headerLaterSince])
	m.Redelivered = true
	m.Headers = make(Headers, len(h))
	for name, value := range h {
		if original, moved := strings.CutPrefix(name, movedPrefix); moved && isMoved(original) {
			m.Headers[original] = value
		} else if !isMoved(name) {
			m.Headers[name] = value
		}
	}
}

func (m *Message) restorePriority() {
	if priority, moved := m.Headers[headerPriority]; moved {
		m.Priority = uint8(min(integer(priority), math.MaxUint8))
	}
}

// StartOver gives a message all its attempts again.
func (m *Message) StartOver() {
	m.Attempts, m.Deferrals, m.LaterSince, m.NotBefore, m.DueAt = 0, 0, 0, 0, 0
}

// lastDeath is the broker's record of the latest time that it dead-lettered a message, or nil.
func lastDeath(h amqp.Table) amqp.Table {
	deaths, _ := h["x-death"].([]any)
	if len(deaths) == 0 {
		return nil
	}
	last, _ := deaths[0].(amqp.Table)
	return last
}

// isMoved reports whether a copy carries a header of the publisher's under movedPrefix. Such a
// header may be another queue's record, where this one consumes its dead letters.
func isMoved(name string) bool { return steersBroker(name) || isRecord(name) }

// steersBroker reports whether a header would change what the broker does with a copy: CC and
// BCC route it to other queues too, and x-death can make 3.13 drop it as a cycle.
func steersBroker(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", "x-first-death-exchange", "x-first-death-queue", "x-first-death-reason",
		"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason":
		return true
	}
	return false
}

func isRecord(name string) bool {
	return strings.HasPrefix(name, ownPrefix) && name != frame.HeaderUndecodable && name != frame.HeaderRawTable && name != frame.HeaderRawLength
}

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

// Undecodable says why the message's headers could not be read, or is empty.
func (m *Message) Undecodable() string { return text(m.Headers[frame.HeaderUndecodable]) }

func text(value any) string {
	s, _ := value.(string)
	return s
}

// shortText cuts what only a forged record can hold, which would make the request too large to send.
func shortText(value any) string {
	s := text(value)
	return s[:min(len(s), maxShortString)]
}

// integer takes any width, since a shovel may change it, and nothing that could overflow a sum.
func integer(value any) int {
	n, _ := asInt64(value)
	return int(min(max(n, 0), 1<<31-2))
}
