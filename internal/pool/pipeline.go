package pool

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Pipeline is a channel that publishes in order without waiting for each confirm, and that can
// consume too. One goroutine uses it.
type Pipeline struct{ *confirmChannel }

// Pipeline opens one, which the caller closes.
func (c *Conn) Pipeline() (*Pipeline, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	confirming, err := enableConfirms(ch)
	if err != nil {
		return nil, err
	}
	return &Pipeline{confirming}, nil
}

// A classic queue answers a close only once it has taken back the messages, which takes several seconds for 100,000.
const pipelineCloseTimeout = time.Minute

// Close is Channel.Close for a channel that may hold a whole queue.
func (p *Pipeline) Close() { p.closeWithin(pipelineCloseTimeout) }

// Err says why the channel has ended, and is nil while it is open.
func (p *Pipeline) Err() error {
	if !p.IsClosed() {
		return nil
	}
	if err := p.conn.Err(); err != nil {
		return err
	}
	return cmp.Or(p.exception(), amqp.ErrClosed)
}

// Publish sends a message to a queue by way of the default exchange. The function that it returns
// waits, also through an alarm, and gives nil once the broker has confirmed the message as routed.
func (p *Pipeline) Publish(queue string, message amqp.Publishing) (await func() error, _ error) {
	if err := p.conn.CheckHeaders(&message, 0); err != nil {
		return nil, err
	}
	sent, err := p.send(context.Background(), &Publication{Key: queue, Message: message})
	if err != nil {
		return nil, cmp.Or(p.Err(), err)
	}
	return func() error {
		if err := p.await(sent); err != nil {
			return cmp.Or(p.Err(), err)
		}
		return nil
	}, nil
}

// Consume starts a consumer with a prefetch of its own, however many messages the channel holds already.
// Its deliveries end with the channel, or after cancel. Those that are unacked then stay with the channel.
func (p *Pipeline) Consume(queue string, prefetch int) (deliveries <-chan amqp.Delivery, cancel func() error, _ error) {
	if err := p.setPrefetch(prefetch); err != nil {
		return nil, nil, err
	}
	// When the channel closes, a quorum queue on RabbitMQ 3 takes messages back in the order of their
	// consumers' tags. The zeros make that the order in which they were delivered.
	tag := p.conn.pool.tag(queue, fmt.Sprintf("%012d", p.conn.pool.tags.Add(1)))
	consumer, err := p.startConsumer(queue, tag)
	if err != nil {
		return nil, nil, err
	}
	return consumer.deliveries, func() error { return p.cancelConsumer(consumer) }, nil
}

// Requeue returns a delivery to its queue, which counts toward a delivery limit.
func (p *Pipeline) Requeue(tag uint64) error { return p.raw.Reject(tag, true) }

// HasStrictPriorities reports whether the broker's quorum queues serve the highest priority first,
// and take a message with none for priority 4.
func (c *Conn) HasStrictPriorities() bool { return c.spare.isAtLeast(4, 3) }
