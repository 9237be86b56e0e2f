package pool

import (
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
)

// Channel is an AMQP channel on which no call can hang.
type Channel struct {
	conn    *Conn
	raw     *amqp.Channel
	use     channelUse
	closes  chan *amqp.Error
	closing atomic.Bool
	inbox   atomic.Pointer[memlimit.Inbox]
	calls   sync.Mutex // two calls at once can get each other's replies

	inspected  atomic.Pointer[inspection]
	prefetch   atomic.Int64
	deliveries atomic.Int64
}

type channelUse uint8

const (
	consuming channelUse = iota
	serving              // for declaring or publishing
)

// Counts is what the broker reports about a queue.
type Counts struct {
	Ready     int // unacked messages are not among them
	Consumers int
}

func (c *Channel) call(name string, timeout time.Duration, do func() error) error {
	c.calls.Lock()
	defer c.calls.Unlock()
	wasOpen := !c.IsClosed()
	err := c.conn.call(c, name, timeout, do)
	if wasOpen && c.IsClosed() {
		c.conn.pool.channelLimit.noteClose()
	}
	return err
}

// Closed delivers the error that ended the channel, once. After Close it delivers nil.
func (c *Channel) Closed() <-chan *amqp.Error { return c.closes }

// IsClosed reports whether the channel has ended.
func (c *Channel) IsClosed() bool { return c.raw.IsClosed() }

// Close ends the channel, which hands its unacked messages back to their queue.
// It returns no error, because a failure means that the channel is gone already.
func (c *Channel) Close() { c.closeWithin(callTimeout) }

func (c *Channel) closeWithin(timeout time.Duration) {
	c.closing.Store(true)
	c.inbox.Load().Close()
	_ = c.call("channel.close", timeout, c.raw.Close)
	c.conn.inboxes.remove(c.inbox.Load())
}

// Inspect asks about a queue and changes nothing.
func (c *Channel) Inspect(name string) (counts Counts, err error) {
	err = c.call("a passive queue.declare", callTimeout, func() error {
		queue, err := c.raw.QueueDeclarePassive(name, true, false, false, false, nil)
		counts = countsOf(queue)
		return err
	})
	if err == nil {
		c.inspected.Store(&inspection{name, counts})
	}
	return counts, err
}

func countsOf(queue amqp.Queue) Counts {
	return Counts{Ready: queue.Messages, Consumers: queue.Consumers}
}

// Ack settles a delivery and, if multiple, all before it. The broker sends no reply, so
// the socket's write deadline is the only one needed.
func (c *Channel) Ack(tag uint64, multiple bool) error { return c.raw.Ack(tag, multiple) }

// Reject settles a delivery by leaving it to the queue's dead-letter exchange.
func (c *Channel) Reject(tag uint64) error { return c.raw.Reject(tag, false) }
