package deadletter

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// connection is all that a job needs of the broker. The tests have a model of RabbitMQ behind it.
type connection interface {
	OpenChannel() (channel, error)
	// CanOpenChannels reports whether so many more are within the broker's limits.
	CanOpenChannels(count int) bool
	// CheckHeaders returns pool.ErrTooLarge for headers that do not fit in a frame.
	CheckHeaders(*amqp.Publishing) error
	// CheckAlarm asks the broker whether it has an alarm, and Alarm names one that blocks this connection.
	CheckAlarm(context.Context) string
	Alarm() string
	// HasStrictPriorities reports whether the broker is RabbitMQ 4.3 or later.
	HasStrictPriorities() bool

	// These use a channel of their own, so that a refusal, which closes it, returns no letter.
	Inspect(queue string) (pool.Counts, error)
	TypeOf(queue string) (string, error)
	DeclareDeadQueue(*config.Queue) (pool.Counts, error)

	Close()
}

// channel is a channel in confirm mode. See pool.Pipeline.
type channel interface {
	Inspect(queue string) (pool.Counts, error)
	Publish(queue string, message amqp.Publishing) (await func() error, err error)
	Consume(queue string, prefetch int) (deliveries <-chan amqp.Delivery, cancel func() error, err error)
	Divert(*memlimit.Inbox)
	TakeBody(tag uint64) *memlimit.Body
	Ack(tag uint64, multiple bool) error
	Requeue(tag uint64) error
	Err() error
	Close()
}

// dialer opens the connection of a job on a queue's dead letters.
type dialer func(context.Context, *config.Queue) (connection, error)

// A job has a spare channel and one for its letters, and a check of the cluster may run beside it.
const jobChannels = 3

func poolDialer(pools *pool.Group) dialer {
	return func(ctx context.Context, q *config.Queue) (connection, error) {
		p := pools.Open(q.VHost)
		p.ProbeChannels(jobChannels)
		conn, release, err := p.DialOrBorrow(ctx, "dead letters of "+q.Name)
		if err != nil {
			p.Release()
			return nil, fmt.Errorf("cannot connect to the broker: %w", err)
		}
		return &poolConnection{pool: p, conn: conn, release: release}, nil
	}
}

// poolConnection is a connection to the real broker.
type poolConnection struct {
	pool    *pool.Pool
	conn    *pool.Conn
	release func()
}

func (c *poolConnection) OpenChannel() (channel, error) {
	ch, err := c.conn.Pipeline()
	if err != nil {
		return nil, err
	}
	return ch, nil
}

func (c *poolConnection) CanOpenChannels(count int) bool { return c.pool.CanSpareChannels(count) }

func (c *poolConnection) CheckHeaders(message *amqp.Publishing) error {
	return c.conn.CheckHeaders(message, 0)
}

func (c *poolConnection) CheckAlarm(ctx context.Context) string {
	return c.pool.Publisher().CheckAlarm(ctx)
}

func (c *poolConnection) Alarm() string { return c.conn.Alarm() }

func (c *poolConnection) HasStrictPriorities() bool { return c.conn.HasStrictPriorities() }

func (c *poolConnection) Inspect(queue string) (counts pool.Counts, err error) {
	err = c.conn.WithSpare(func(spare *pool.Spare) (err error) {
		counts, err = spare.Inspect(queue)
		return err
	})
	return counts, err
}

func (c *poolConnection) TypeOf(queue string) (kind string, err error) {
	err = c.conn.WithSpare(func(spare *pool.Spare) (err error) {
		kind, err = topology.TypeOf(spare, queue)
		return err
	})
	return kind, err
}

func (c *poolConnection) DeclareDeadQueue(q *config.Queue) (counts pool.Counts, err error) {
	dead := topology.DeadQueue(q)
	err = c.conn.WithSpare(func(spare *pool.Spare) error {
		_, err := dead.Assert(nil, func(arguments amqp.Table) (err error) {
			counts, err = spare.DeclareQueue(dead.Name, arguments)
			return err
		})
		return err
	})
	return counts, err
}

func (c *poolConnection) Close() {
	c.release()
	c.pool.Release()
}
