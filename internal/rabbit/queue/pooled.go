package queue

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// Pooled gives a connector real connections.
func Pooled(connections *pool.Group) Connections { return group{connections} }

// These give the pool's types the methods that a connector asks for.
type (
	group   struct{ *pool.Group }
	vhost   struct{ *pool.Pool }
	lease   struct{ *pool.Lease }
	channel struct{ *pool.Channel }
	conn    struct {
		*pool.Conn
		release func()
	}
)

func (g group) Open(name string) VHost { return vhost{g.Group.Open(name)} }

func (v vhost) Lease(owner string) Lease       { return lease{v.Pool.Lease(owner)} }
func (v vhost) NewPublisher() settle.Publisher { return v.Publisher().NewSender() }
func (v vhost) ConnectPublisher()              { v.Publisher().Connect() }

func (v vhost) CheckAlarm(ctx context.Context) string { return v.Publisher().CheckAlarm(ctx) }

func (v vhost) DialOrBorrow(ctx context.Context, job string) (Conn, error) {
	c, release, err := v.Pool.DialOrBorrow(ctx, job)
	if err != nil {
		return nil, err
	}
	return conn{c, release}, nil
}

func (l lease) Conn(ctx context.Context) (Conn, error) {
	c, release, err := l.Lease.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return conn{c, release}, nil
}

func (c conn) Release() { c.release() }

func (c conn) WithSpare(use func(topology.Declarer) error) error {
	return c.Conn.WithSpare(func(ch *pool.Spare) error { return use(ch) })
}

func (c conn) Channel() (Channel, error) {
	ch, err := c.Conn.Channel()
	if err != nil {
		return nil, err
	}
	return channel{ch}, nil
}

func (c channel) Consume(queue, tag string, prefetch int) (Consumer, error) {
	consumer, err := c.Channel.Consume(queue, tag, prefetch)
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

func (c channel) ConsumeWith(queue, tag string, prefetch int, arguments amqp.Table) (Consumer, error) {
	consumer, err := c.Channel.ConsumeWith(queue, tag, prefetch, arguments)
	if err != nil {
		return nil, err
	}
	return consumer, nil
}
