package stored

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func TestNestedValuesComeBackInACopyAsTheyWere(t *testing.T) {
	published := func() amqp.Table {
		price := amqp.Decimal{Scale: 2, Value: 314}
		return amqp.Table{"price": price, "table": amqp.Table{"list": []any{price, amqp.Table{"a": "b"}}}}
	}
	delivered := &amqp.Delivery{Headers: published()}
	m := FromDelivery("q", delivered)
	price := message.Decimal{Scale: 2, Value: 314}
	expect.Equal(t, m.Headers, message.Headers{"price": price, "table": message.Headers{"list": []any{price, message.Headers{"a": "b"}}}})
	expect.Equal(t, Bare(&m).Headers, published())
	expect.Equal(t, delivered.Headers, published())
}
