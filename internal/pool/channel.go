package pool

import (
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Channel is an AMQP channel on which no call can hang.
type Channel struct {
	conn   *Conn
	raw    *amqp.Channel
	closes chan *amqp.Error
	calls  sync.Mutex // two calls at once can get each other's replies
}

// Counts is what the broker reports about a queue.
type Counts struct {
	Ready     int // unacked messages are not among them
	Consumers int
}

func (c *Channel) call(name string, timeout time.Duration, do func() error) error {
	c.calls.Lock()
	defer c.calls.Unlock()
	return c.conn.call(name, timeout, do)
}

// Closed delivers the error that ended the channel, once. After Close it delivers nil.
func (c *Channel) Closed() <-chan *amqp.Error { return c.closes }

// IsClosed reports whether the channel has ended.
func (c *Channel) IsClosed() bool { return c.raw.IsClosed() }

// Close ends the channel, which hands its unacked messages back to their queue.
// It returns no error, because a failure means that the channel is gone already.
func (c *Channel) Close() { _ = c.call("channel.close", callTimeout, c.raw.Close) }

// DeclareExchange makes an exchange or, if passive, checks that it exists.
func (c *Channel) DeclareExchange(name, kind string, durable, passive bool, arguments amqp.Table) error {
	declare := c.raw.ExchangeDeclare
	if passive {
		declare = c.raw.ExchangeDeclarePassive
	}
	return c.call("exchange.declare", declareTimeout, func() error {
		return declare(name, kind, durable, false, false, false, arguments)
	})
}

// DeclareQueue makes a durable queue.
func (c *Channel) DeclareQueue(name string, arguments amqp.Table) (Counts, error) {
	return c.counts("queue.declare", declareTimeout, func() (amqp.Queue, error) {
		return c.raw.QueueDeclare(name, true, false, false, false, arguments)
	})
}

// Inspect asks about a queue and changes nothing.
func (c *Channel) Inspect(name string) (Counts, error) {
	return c.counts("a passive queue.declare", callTimeout, func() (amqp.Queue, error) {
		return c.raw.QueueDeclarePassive(name, true, false, false, false, nil)
	})
}

func (c *Channel) counts(name string, timeout time.Duration, declare func() (amqp.Queue, error)) (Counts, error) {
	var queue amqp.Queue
	err := c.call(name, timeout, func() (err error) {
		queue, err = declare()
		return err
	})
	return Counts{Ready: queue.Messages, Consumers: queue.Consumers}, err
}

// Bind routes an exchange's messages to a queue.
func (c *Channel) Bind(queue, exchange, key string, arguments amqp.Table) error {
	return c.call("queue.bind", declareTimeout, func() error { return c.raw.QueueBind(queue, key, exchange, false, arguments) })
}

// Get takes one message, unacked, if there is one.
func (c *Channel) Get(queue string) (delivery amqp.Delivery, found bool, err error) {
	err = c.call("basic.get", declareTimeout, func() (err error) {
		delivery, found, err = c.raw.Get(queue, false)
		return err
	})
	return delivery, found, err
}

// Ack settles a delivery and, if multiple, all before it. The broker sends no reply, so
// the socket's write deadline is the only one needed.
func (c *Channel) Ack(tag uint64, multiple bool) error { return c.raw.Ack(tag, multiple) }

// Reject settles a delivery by leaving it to the queue's dead-letter exchange.
func (c *Channel) Reject(tag uint64) error { return c.raw.Reject(tag, false) }
