package stored

import (
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/expect"
)

func stored(p amqp.Publishing, exchange, key string) *amqp.Delivery {
	d := deliver(p, key)
	d.Exchange, d.Headers = exchange, maps.Clone(p.Headers)
	return d
}

// The id of a letter of format 1 may be in an operator's notes, so how it is made must not change.
func TestTheIDOfALetterWithoutAStampComesFromItsContent(t *testing.T) {
	id := FromDeadLetter("orders", deliver(storedDeadLetter(), "orders.dead")).ID
	expect.Equal(t, id, "2rfrhbralibt7drv")
	other := storedDeadLetter()
	other.Body = nil
	expect.Equal(t, FromDeadLetter("orders", deliver(other, "orders.dead")).ID == id, false)
}

func TestReplacementsChangeNoLetter(t *testing.T) {
	plain := amqp.Publishing{Body: []byte("b"), UserId: "u", Priority: 7, Headers: amqp.Table{"CC": []any{"audit"}, "own": int8(1)}}
	rejected := plain
	rejected.Headers = amqp.Table{"CC": []any{"audit"}, "x-death": []any{amqp.Table{
		"queue": "orders", "reason": "rejected", "time": sentAt, "exchange": "shop", "routing-keys": []any{"order.created", "audit"}, "original-expiration": "5",
	}}}
	for name, c := range map[string]struct {
		read   func(string, *amqp.Delivery) *Letter
		letter amqp.Publishing
	}{"format 1": {FromDeadLetter, storedDeadLetter()}, "no record": {FromDeadLetter, plain}, "an owner's": {FromRejected, rejected}} {
		t.Run(name, func(t *testing.T) {
			first := c.read("orders", stored(c.letter, "dlx", "key"))
			first.Place = 42
			for l, round := first, 0; round < 3; round++ {
				replacement := WithoutPriority(l.Replacement("~scan"))
				expect.Equal(t, []any{replacement.UserId, replacement.Headers["CC"], replacement.Priority}, []any{"", nil, uint8(0)})
				l = c.read("orders", stored(replacement, "", "dead"))
				expect.Equal(t, l.Message, first.Message)
				expect.Equal(t, []any{l.Failure, l.ID, l.Place, l.Stamped, l.Scan}, []any{first.Failure, first.ID, int64(42), true, "~scan"})
			}
		})
	}
	owners := FromRejected("orders", stored(rejected, "dlx", "key"))
	expect.Equal(t, []any{owners.Exchange, owners.RoutingKey, owners.Expiration, owners.Failure.At}, []any{"shop", "order.created", "5", sentAt})
	expect.Equal(t, FromRejected("mails", stored(rejected, "dlx", "key")).Foreign, true)
}

func TestALetterThatIsMovedBackStartsOver(t *testing.T) {
	m := failed()
	rejected := Copy(&m)
	rejected.Headers["x-death"] = []any{amqp.Table{"queue": "orders", "reason": "rejected"}}
	for want, copies := range map[int][]amqp.Publishing{0: {DeadLetter(&m, failure), storedDeadLetter(), rejected}, 2: {Copy(&m)}} {
		for _, p := range copies {
			expect.Equal(t, FromDelivery("orders", deliver(p, "orders")).Attempts, want)
		}
	}
}
