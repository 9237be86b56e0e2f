package pool

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The library buffers deliveries in tag order, so one that is older than a delivery in hand is
// either buffered already or dropped. This long without it means that it was dropped.
const gapTimeout = 5 * time.Second

// amqpConsumer is one basic.consume. During a Replace a Consumer has two.
type amqpConsumer struct {
	tag        string
	deliveries <-chan amqp.Delivery
	head       amqp.Delivery // received but not yet yielded, unless its tag is 0
	successor  *amqpConsumer // guarded by Consumer.mu
}

// Deliveries yields deliveries in tag order, until the consumer is cancelled by either side or
// the channel ends. One goroutine uses it at a time, and a pointer is valid only during its call.
//
// It ends rather than skip a tag, because a later multiple ack would settle the skipped message.
// Err then says so.
func (c *Consumer) Deliveries(yield func(*amqp.Delivery) bool) {
	for from := c.next(); from != nil; from = c.next() {
		c.yielded++
		c.channel.deliveries.Add(1)
		c.channel.conn.deliveries.Add(1)
		more := yield(&from.head)
		from.head = amqp.Delivery{}
		if !more {
			return
		}
	}
}

// next returns the AMQP consumer whose head has the next tag, or nil at the end.
func (c *Consumer) next() *amqpConsumer {
	for c.oldest != nil {
		s := c.oldest
		if s.head.DeliveryTag == 0 {
			// If the next tag goes to a successor instead, Replace cancels s, which ends this wait.
			s.head = <-s.deliveries
		}
		switch s.head.DeliveryTag {
		case c.yielded + 1:
			return s
		case 0: // closed and drained
			c.oldest = c.successorOrEnd(s)
		default:
			return c.fillGap(s)
		}
	}
	return nil
}

// successorOrEnd waits for a Replace in progress. If s has no successor, it bars any later
// Replace, whose consumer nobody would read.
func (c *Consumer) successorOrEnd(s *amqpConsumer) *amqpConsumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.successor == nil {
		c.ended = true
	}
	return s.successor
}

// fillGap looks in the successor of s for the tag that s skipped. Later ones cannot have it,
// since they start only after s is cancelled.
func (c *Consumer) fillGap(s *amqpConsumer) *amqpConsumer {
	if successor := c.successorOrEnd(s); successor != nil {
		if successor.head.DeliveryTag == 0 {
			select {
			case successor.head = <-successor.deliveries:
			case <-time.After(gapTimeout):
			}
		}
		if successor.head.DeliveryTag == c.yielded+1 {
			return successor
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.oldest = nil
	c.ended = true
	// The library drops what it has buffered when a channel ends, so a gap is normal then.
	if !c.channel.IsClosed() {
		c.err = ErrDeliveryMissed
	}
	return nil
}
