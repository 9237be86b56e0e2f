package frame

import (
	"encoding/binary"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// HeaderSize is the size on the wire of the frame that carries p's properties.
func HeaderSize(p *amqp.Publishing) int {
	size := frameOverhead + propertiesOffset
	for _, text := range []string{p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.Expiration, p.MessageId, p.Type, p.UserId, p.AppId} {
		if text != "" {
			size += 1 + len(text)
		}
	}
	if len(p.Headers) > 0 {
		size += valueSize(p.Headers)
	}
	if !p.Timestamp.IsZero() {
		size += 8
	}
	return size + int(min(p.DeliveryMode, 1)) + int(min(p.Priority, 1))
}

func valueSize(value any) int {
	size := 4
	switch value := value.(type) {
	case nil:
		return 0
	case int:
	case time.Time:
		return 8
	case string:
		size += len(value)
	case []byte:
		size += len(value)
	case []any:
		for _, item := range value {
			size += 1 + valueSize(item)
		}
	case amqp.Table:
		for name, item := range value {
			size += 1 + len(name) + 1 + valueSize(item)
		}
	default:
		return binary.Size(value)
	}
	return size
}
