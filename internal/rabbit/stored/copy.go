package stored

import (
	"crypto/rand"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// Copy is the message with its record, to be published to a wait queue or its own queue.
func Copy(m *message.Message) amqp.Publishing {
	p := Bare(m)
	for name, value := range m.Headers {
		if isMoved(name) && len(movedPrefix)+len(name) <= message.MaxShortString {
			p.Headers[movedPrefix+name] = toField(value)
		}
	}
	maps.Copy(p.Headers, amqp.Table{
		headerQueue: m.Queue, headerExchange: m.Exchange, headerRoutingKey: m.RoutingKey,
		headerAttempts: int64(m.Attempts), headerDeferrals: int64(m.Deferrals),
	})
	for name, value := range map[string]string{headerID: m.MadeUpID, headerUserID: m.UserID, headerExpiration: m.Expiration} {
		if value != "" {
			p.Headers[name] = value
		}
	}
	for name, value := range progressOf(m) {
		if value != 0 {
			p.Headers[name] = value
		}
	}
	return p
}

// progressOf is the part of the record that only a message on its way has, and no dead letter.
func progressOf(m *message.Message) map[string]int64 {
	return map[string]int64{
		headerLaterSince:   m.LaterSince,
		headerNotBefore:    m.NotBefore,
		headerLastFailure:  m.Trouble.LastFailure,
		headerFailingSince: m.Trouble.FailingSince,
		headerStrikes:      int64(m.Trouble.Strikes),
		headerReplay:       m.Replay,
	}
}

// CopyWithoutPriority is Copy for a message that must not go ahead of others. Its priority
// travels in the record, so the handler and later copies have it again.
func CopyWithoutPriority(m *message.Message) amqp.Publishing {
	p := Copy(m)
	p.Priority = 0
	p.Headers[headerPriority] = int64(m.Priority)
	return p
}

// DueAt adds to a copy for a wait queue when its delay ends, since a policy can cut that short.
func DueAt(p amqp.Publishing, due time.Time) amqp.Publishing {
	p.Headers[headerDue] = due.UnixMilli()
	return p
}

// DeadLetter is Copy with the last failure. Whoever sends it back starts give_up_after anew.
func DeadLetter(m *message.Message, f message.Failure) amqp.Publishing {
	p := Copy(m)
	maps.Copy(p.Headers, amqp.Table{headerStatus: int64(f.Status), headerError: f.Error, headerFailedAt: f.At})
	p.Headers[headerLetter] = letterID(rand.Text())
	p.Headers[headerPlace] = f.At.UnixNano()
	for name := range progressOf(m) {
		delete(p.Headers, name)
	}
	return p
}

// Bare is the message without a record, for headers that leave no room for one. It has no
// expiration, which would cut a wait short, and no user_id, which the broker would refuse.
func Bare(m *message.Message) amqp.Publishing {
	headers := make(amqp.Table, len(m.Headers))
	for name, value := range m.Headers {
		if !isMoved(name) {
			headers[name] = toField(value)
		}
	}
	return amqp.Publishing{
		Headers: headers, Body: m.Body, DeliveryMode: amqp.Persistent,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, MessageId: m.MessageID, CorrelationId: m.CorrelationID,
		ReplyTo: m.ReplyTo, Type: m.Type, AppId: m.AppID, Priority: m.Priority, Timestamp: m.Timestamp,
	}
}
