package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/queue"
)

func offsetArguments[T string | int64 | time.Time](from T) amqp.Table {
	return amqp.Table{message.StreamOffsetHeader: from}
}

// firstFrom returns nil if the broker sends nothing from there.
func (s *stream) firstFrom(ctx context.Context, from amqp.Table) (first *mark, err error) {
	err = s.peek(ctx, from, 1, func(m mark) {
		if first == nil {
			first = &m
		}
	})
	return first, err
}

// The broker does not say that it has nothing to send. It is taken to have nothing this long after it has opened the stream.
const peekPatience = time.Second

// peek visits what the broker sends at once to a new consumer.
func (s *stream) peek(ctx context.Context, from amqp.Table, prefetch int, visit func(mark)) error {
	c, err := s.consume(from, prefetch)
	if err != nil {
		return err
	}
	defer c.channel.Close()
	if err := c.channel.CatchUp(); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < peekPatience && c.Peek(peekPatience/10) == nil; {
		if c.channel.IsClosed() || ctx.Err() != nil {
			break
		}
	}
	// The answer to the cancel comes behind all that is on its way, however narrow the link.
	if err := errors.Join(ctx.Err(), c.Cancel()); err != nil {
		return err
	}
	for delivery := range c.Deliveries {
		body, _ := c.inbox.Take(delivery.DeliveryTag)
		s.peekedBytes += len(delivery.Body)
		if body != nil {
			s.peekedBytes += body.Size()
		}
		m, err := markOf(delivery, body)
		body.Free()
		if err != nil {
			return err
		}
		visit(m)
	}
	if c.channel.IsClosed() {
		return amqp.ErrClosed // the library has dropped what it had buffered
	}
	return c.Err()
}

// consumer is a consumer of the stream, on a channel of its own.
type consumer struct {
	queue.Consumer
	channel queue.Channel
	inbox   *memlimit.Inbox
}

func (s *stream) consume(from amqp.Table, prefetch int) (c consumer, err error) {
	if c.channel, err = s.conn.Channel(); err != nil {
		return c, err
	}
	c.inbox = s.reader.loop.Engine.NewInbox()
	c.channel.Divert(c.inbox)
	if c.Consumer, err = c.channel.ConsumeWith(s.name(), s.reader.vhost.NewTag(s.name()), prefetch, from); err != nil {
		c.channel.Close()
		return c, fmt.Errorf("consuming: %w", err)
	}
	return c, nil
}
