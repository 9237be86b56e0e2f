package pool

import (
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Why a Consumer cannot go on.
var (
	ErrConsumerEnded  = errors.New("the consumer has ended")
	ErrDeliveryMissed = errors.New("a delivery did not reach its consumer")
)

// Consumer is a subscription to a queue. It outlasts the AMQP consumers that Replace swaps.
type Consumer struct {
	channel   *Channel
	queue     string
	arguments amqp.Table

	// Only the goroutine in Deliveries uses these.
	oldest  *amqpConsumer
	yielded uint64 // the last delivery tag

	// mu is held across broker calls. Deliveries takes it only when an AMQP consumer ends or skips a tag.
	mu     sync.Mutex
	newest *amqpConsumer
	ended  bool // no AMQP consumer may be added
	err    error
}

// Consume subscribes to a queue. The channel must have had no deliveries and get none from
// elsewhere, because the Consumer expects every delivery tag from 1 on.
func (c *Channel) Consume(queue, tag string, prefetch int) (*Consumer, error) {
	return c.ConsumeWith(queue, tag, prefetch, nil)
}

// ConsumeWith is Consume with arguments, such as a stream's offset.
func (c *Channel) ConsumeWith(queue, tag string, prefetch int, arguments amqp.Table) (*Consumer, error) {
	if err := c.setPrefetch(prefetch); err != nil {
		return nil, err
	}
	first, err := c.startConsumerWith(queue, tag, arguments)
	if err != nil {
		return nil, err
	}
	return &Consumer{channel: c, queue: queue, arguments: arguments, oldest: first, newest: first}, nil
}

// CatchUp returns once the broker is done with the channel's earlier calls. It answers a consume before it has opened the stream.
func (c *Channel) CatchUp() error { return c.setPrefetch(int(c.prefetch.Load())) }

func (c *Channel) setPrefetch(prefetch int) error {
	c.prefetch.Store(max(c.prefetch.Load(), int64(prefetch))) // an earlier consumer keeps its own
	return c.call("basic.qos", callTimeout, func() error { return c.raw.Qos(prefetch, 0, false) })
}

func (c *Channel) startConsumer(queue, tag string) (*amqpConsumer, error) {
	return c.startConsumerWith(queue, tag, nil)
}

func (c *Channel) startConsumerWith(queue, tag string, arguments amqp.Table) (*amqpConsumer, error) {
	s := &amqpConsumer{tag: tag}
	c.conn.inboxes.add(tag, c.inbox.Load())
	err := c.call("basic.consume", callTimeout, func() (err error) {
		s.deliveries, err = c.raw.Consume(queue, tag, false, false, false, false, arguments)
		return err
	})
	return s, err
}

func (c *Channel) cancelConsumer(s *amqpConsumer) error {
	defer c.conn.inboxes.forget(s.tag)
	return c.call("basic.cancel", callTimeout, func() error { return c.raw.Cancel(s.tag, false) })
}

// Cancel ends the subscription. Deliveries still yields what has arrived, and unacked
// messages can still be acked.
func (c *Consumer) Cancel() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	return c.channel.cancelConsumer(c.newest)
}

// Replace starts a consumer with a new tag on the same channel and then cancels the old one,
// which the broker may have lost. The queue is never without a consumer, unacked messages stay
// with the channel, and Deliveries goes on. The prefetch counts for each consumer, so the new
// one gets a full prefetch on top of what is unacked.
//
// A quorum queue takes back the messages that are on their way to the old consumer at the cancel.
// They arrive once, but marked as redelivered and possibly after later ones. Where order
// matters, replace a quorum queue's consumer only while it is getting no deliveries.
//
// If a broker call fails, the channel is closed. After Cancel or the end of Deliveries,
// Replace returns ErrConsumerEnded.
func (c *Consumer) Replace(tag string) error { return c.replace(tag, c.channel.cancelConsumer) }

func (c *Consumer) replace(tag string, cancel func(*amqpConsumer) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.newest
	if c.ended {
		return ErrConsumerEnded
	}
	if tag == old.tag {
		// The broker would close the whole connection over this.
		return fmt.Errorf("the consumer tag %q is in use", tag)
	}
	successor, err := c.channel.startConsumerWith(c.queue, tag, c.arguments)
	if err == nil {
		old.successor = successor
		c.newest = successor
		err = cancel(old)
	}
	if err != nil {
		// It is unknown which consumers the broker has now, and Deliveries may be waiting on the wrong one.
		c.channel.Close()
	}
	return err
}

// Widen replaces a consumer whose prefetch is 1 with one that has a larger prefetch. Call it only
// before Deliveries.
func (c *Consumer) Widen(tag string, prefetch int) error {
	if err := c.channel.setPrefetch(prefetch); err != nil {
		return err
	}
	if c.oldest.head.DeliveryTag == 0 {
		return c.Replace(tag)
	}
	return c.replace(tag, c.channel.cancelFullConsumer)
}

// cancelFullConsumer is cancelConsumer for a consumer whose prefetch is used up, so that nothing can
// be on its way to it. It asks for no answer, which on a narrow link would come only after the
// new consumer's whole prefetch.
func (c *Channel) cancelFullConsumer(s *amqpConsumer) error {
	defer c.conn.inboxes.forget(s.tag)
	return c.call("basic.cancel", callTimeout, func() error { return c.raw.Cancel(s.tag, true) })
}

// Peek waits for the next delivery, which Deliveries will still yield. It returns nil if none
// comes in time. Call Peek and Requeue only before Deliveries and Replace.
func (c *Consumer) Peek(timeout time.Duration) *amqp.Delivery {
	s := c.oldest
	if s.head.DeliveryTag == 0 {
		select {
		case s.head = <-s.deliveries:
		case <-time.After(timeout):
		}
	}
	if s.head.DeliveryTag == 0 {
		return nil
	}
	return &s.head
}

// Requeue returns the delivery from Peek to its queue.
func (c *Consumer) Requeue() error {
	tag := c.oldest.head.DeliveryTag
	c.oldest.head = amqp.Delivery{}
	c.yielded = tag
	c.channel.TakeBody(tag).Free()
	return c.channel.raw.Reject(tag, true)
}

// Err is ErrDeliveryMissed if Deliveries ended at a missing tag on an open channel, and nil
// otherwise. Only closing the channel returns the missed message to its queue.
func (c *Consumer) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}
