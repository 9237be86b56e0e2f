//go:build long

package upgrade

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// samples are the messages that a release is made to store, by name. One of them names cc in its CC header.
func samples(cc string) map[string]amqp.Publishing {
	sent := time.Date(2025, 3, 4, 5, 6, 7, 0, time.UTC)
	return map[string]amqp.Publishing{
		"no-id": {Body: []byte(`{"order":1}`), ContentType: "application/json"},
		"full": {
			Body: []byte("\x00\xff\xfe\r\n binary"), ContentType: "application/x-order", ContentEncoding: "identity",
			MessageId: "m-1", CorrelationId: "c-1", ReplyTo: "answers", Type: "order.created", AppId: "shop",
			UserId: "guest", Priority: 9, Timestamp: sent, Expiration: "3600000",
			Headers: amqp.Table{
				"CC": []any{cc}, "text": "Zoë", "bytes": []byte{0, 255}, "flag": true, "nothing": nil, "time": sent,
				"small": int8(-3), "large": int64(1<<53 + 1), "ratio": 0.25, "price": amqp.Decimal{Scale: 2, Value: 1999},
				"nested": amqp.Table{"list": []any{int32(1), "two", amqp.Table{"three": false}}},
			},
		},
	}
}
