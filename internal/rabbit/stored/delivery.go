package stored

import (
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool/frame"
)

// FromDelivery reads a delivery from queue, and takes over its header table.
func FromDelivery(queue string, d *amqp.Delivery) message.Message {
	m := read(queue, d)
	// Our copies come through the default exchange. Other publishers' claims are not believed.
	if d.Exchange != "" || d.Headers[headerQueue] != queue {
		return m
	}
	restore(&m)
	m.KeyChanged = d.RoutingKey == queue && m.RoutingKey != queue
	failed := d.Headers[headerError] != nil
	death := lastDeath(d.Headers)
	switch {
	case failed && d.RoutingKey != queue && d.RoutingKey == m.RoutingKey:
		m.PendingReject = new(failureOf(d))
	case failed, death["queue"] == queue && death["reason"] == "rejected":
		m.StartOver() // it is a dead letter that someone has moved back
	}
	return m
}

// FromStream reads a delivery from a stream. No copy is ever written to one, so it believes no record.
func FromStream(stream string, d *amqp.Delivery) message.Message { return read(stream, d) }

func failureOf(d *amqp.Delivery) message.Failure {
	failure := message.Failure{Status: integer(d.Headers[headerStatus]), Error: text(d.Headers[headerError])}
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

// read takes a delivery as it is, whether or not it is a copy.
func read(queue string, d *amqp.Delivery) message.Message {
	returns := ReturnsOf(d)
	delete(d.Headers, "x-delivery-count")
	delete(d.Headers, "x-acquired-count")
	return message.Message{
		Queue: queue, Exchange: d.Exchange, RoutingKey: d.RoutingKey, Headers: FromTable(d.Headers), Body: d.Body,
		Redelivered: d.Redelivered, Returns: returns, Undecodable: text(d.Headers[frame.HeaderUndecodable]),
		Properties: message.Properties{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, MessageID: d.MessageId, CorrelationID: d.CorrelationId,
			ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppId, UserID: d.UserId, Expiration: d.Expiration, Priority: d.Priority,
			Timestamp: d.Timestamp.UTC(),
		},
	}
}

// restore undoes Copy, and drops what the broker added on the way through a wait queue.
func restore(m *message.Message) {
	h := m.Headers
	m.Exchange = shortText(h[headerExchange])
	m.RoutingKey = shortText(h[headerRoutingKey])
	m.UserID = shortText(h[headerUserID])
	m.Expiration = shortText(h[headerExpiration])
	m.MadeUpID = shortText(h[headerID])
	m.Attempts = integer(h[headerAttempts])
	m.Deferrals = integer(h[headerDeferrals])
	restorePriority(m)
	// A retry that an operator has moved out of its wait queue has no x-death, and goes at once.
	movedByHand := h[headerDue] != nil && h["x-death"] == nil
	if !movedByHand {
		m.DueAt, _ = message.AsInt64(h[headerDue])
		m.NotBefore, _ = message.AsInt64(h[headerNotBefore])
	}
	m.LaterSince, _ = message.AsInt64(h[headerLaterSince])
	m.Trouble.LastFailure, _ = message.AsInt64(h[headerLastFailure])
	m.Trouble.FailingSince, _ = message.AsInt64(h[headerFailingSince])
	m.Trouble.Strikes = integer(h[headerStrikes])
	m.Replay, _ = message.AsInt64(h[headerReplay])
	m.Redelivered = true
	m.Headers = make(message.Headers, len(h))
	for name, value := range h {
		if original, moved := strings.CutPrefix(name, movedPrefix); moved && isMoved(original) {
			m.Headers[original] = value
		} else if !isMoved(name) {
			m.Headers[name] = value
		}
	}
}

func restorePriority(m *message.Message) {
	if priority, moved := m.Headers[headerPriority]; moved {
		m.Priority = uint8(min(integer(priority), math.MaxUint8))
	}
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
