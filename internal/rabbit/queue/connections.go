package queue

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// These are package pool as a connector uses it. The simulation has a model of a broker behind them.

// Connections are those of the process. See pool.Group.
type Connections interface {
	Open(vhost string) VHost
	Status() pool.Status
	Close()
}

// VHost is the connections to one virtual host, which last at least until Release. See pool.Pool.
type VHost interface {
	Lease(owner string) Lease
	DialOrBorrow(ctx context.Context, job string) (Conn, error)
	NewTag(queue string) string
	NewPublisher() settle.Publisher
	ConnectPublisher()
	ProbeChannelLimit()
	CheckAlarm(context.Context) (reason string)
	Status() pool.Status
	Release()
}

// Lease is a claim on a connection. See pool.Lease.
type Lease interface {
	Conn(context.Context) (Conn, error)
	Isolate() (moved bool)
	MayRejoin(wellSince time.Time) bool
	Rejoin()
	Blame(error) (guilty bool)
	Release()
}

// Conn is a connection that stays open at least until Release. See pool.Conn.
type Conn interface {
	Channel() (Channel, error)
	WithSpare(func(topology.Declarer) error) error
	Node() (host string, port int)
	Done() <-chan struct{}
	Err() error
	Release()
}

// Channel is a consuming channel. See pool.Channel.
type Channel interface {
	acker.Channel
	Inspect(queue string) (pool.Counts, error)
	Divert(*memlimit.Inbox)
	Consume(queue, tag string, prefetch int) (Consumer, error)
	ConsumeWith(queue, tag string, prefetch int, arguments amqp.Table) (Consumer, error)
	CatchUp() error
	Closed() <-chan *amqp.Error
	Close()
}

// Consumer is a channel's subscription. See pool.Consumer.
type Consumer interface {
	Deliveries(yield func(*amqp.Delivery) bool)
	Peek(patience time.Duration) *amqp.Delivery
	Requeue() error
	Widen(tag string, prefetch int) error
	Replace(tag string) error
	Cancel() error
	Err() error
}
