package stored

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// Rejected is DeadLetter with the headers that the broker would add to a rejected message. Those who
// read a dead-letter queue learn from them whose letter it is.
func Rejected(m *message.Message, f message.Failure) amqp.Publishing {
	p := DeadLetter(m, f)
	p.Headers["x-death"] = deathsAfterRejection(m, f.At)
	for _, which := range []string{"x-first-death-", "x-last-death-"} {
		p.Headers[which+"queue"] = m.Queue
		p.Headers[which+"reason"] = "rejected"
		p.Headers[which+"exchange"] = m.Exchange
	}
	return p
}

func deathsAfterRejection(m *message.Message, at time.Time) []any {
	var keys []any
	for _, key := range m.Keys() {
		keys = append(keys, key)
	}
	count := int64(1)
	if earlier := deathHere(m); earlier != nil {
		count += int64(integer(earlier["count"]))
	}
	return []any{amqp.Table{"queue": m.Queue, "reason": "rejected", "count": count, "time": at, "exchange": m.Exchange, "routing-keys": keys}}
}

// deathHere is the broker's record of the latest time that the message's queue dead-lettered it, or nil.
func deathHere(m *message.Message) message.Headers {
	deaths, _ := m.Headers["x-death"].([]any)
	for _, entry := range deaths {
		if death, _ := entry.(message.Headers); death["queue"] == m.Queue {
			return death
		}
	}
	return nil
}

// RestoreFirstKey is for a dead letter that someone has moved back with no record of ours. That gave
// it the queue's name for a routing key, and only x-death still has the key that it was published with.
func RestoreFirstKey(m *message.Message) {
	death := deathHere(m)
	keys, _ := death["routing-keys"].([]any)
	if m.Exchange != "" || m.RoutingKey != m.Queue || len(keys) == 0 {
		return
	}
	m.Exchange = shortText(death["exchange"])
	m.RoutingKey = shortText(keys[0])
	m.KeyChanged = m.RoutingKey != m.Queue
}
