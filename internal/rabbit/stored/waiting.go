package stored

import (
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// Waiting is a message that has been taken out of a wait queue before its time.
type Waiting struct {
	message.Message
	Due time.Time // zero where it was not stored, as in format 1

	storedPriority uint8
}

// FromWaitQueue reads a delivery from a wait queue of queue.
func FromWaitQueue(queue string, d *amqp.Delivery) *Waiting {
	w := &Waiting{Message: FromDelivery(queue, d), storedPriority: d.Priority}
	// FromDelivery ignores these two in a copy that has not expired.
	w.NotBefore, _ = message.AsInt64(d.Headers[headerNotBefore])
	if due, isStored := message.AsInt64(d.Headers[headerDue]); isStored {
		w.Due = time.UnixMilli(due)
	}
	return w
}

// Replacement is a copy to take the message's place in its wait queue, with a fresh delivery count. It expires when the message would have.
func (w *Waiting) Replacement(now time.Time) amqp.Publishing {
	p := Copy(&w.Message)
	if w.Priority != w.storedPriority {
		p = CopyWithoutPriority(&w.Message)
	}
	if w.Due.IsZero() {
		return p
	}
	p.Expiration = strconv.FormatInt(max(w.Due.Sub(now).Milliseconds(), 0)+1, 10)
	return DueAt(p, w.Due)
}
