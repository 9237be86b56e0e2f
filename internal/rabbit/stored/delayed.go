package stored

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// Delayed is a new message that is to pass through queue, and go to its exchange once it is due.
func Delayed(queue, exchange, key string, p *amqp.Publishing, due time.Time) message.Message {
	return message.Message{
		Queue: queue, Exchange: exchange, RoutingKey: key, Headers: FromTable(p.Headers), Body: p.Body,
		NotBefore: due.Add(time.Millisecond - 1).UnixMilli(), // rounded up, so as not to be early
		Properties: message.Properties{
			ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, MessageID: p.MessageId, CorrelationID: p.CorrelationId,
			ReplyTo: p.ReplyTo, Type: p.Type, AppID: p.AppId, Priority: p.Priority, Timestamp: p.Timestamp,
		},
	}
}
