package recovery

import (
	"context"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// Parts are what a Supervisor works with.
type Parts struct {
	Broker     Broker
	Heartbeat  time.Duration
	Management *management.Watcher // may be nil
	NewQueue   func(*config.Queue, *slog.Logger) QueueParts
	Log        *slog.Logger
}

// QueueParts serve one queue for as long as it is in the config.
type QueueParts struct {
	VHost  VHost // released when the queue has ended
	Engine *engine.Engine
	Copies Copies
	Meter  Meter
}

// Copies shares with the loop what is known of the queue's wait and dead queues. See settle.Settler.
type Copies interface {
	QueueLost() <-chan struct{}
	TakeUses() map[string]topology.Use
	NoteDeclared(queue string, arguments amqp.Table)
}

// Meter counts for one queue. See metrics.Meter.
type Meter interface {
	Subscribed()
	Repaired(withConnection bool)
	Totals() health.Totals
	Responses() map[string]uint64
	LastSuccess() time.Time
}

// Broker is the connections of the process. See pool.Group.
type Broker interface {
	Open(vhost string) VHost
	Status() pool.Status
	Close()
}

// VHost is the connections to one virtual host, which last at least until Release. See pool.Pool.
type VHost interface {
	Lease(owner string) Lease
	NewTag(queue string) string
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
	Isolated() bool
	Rejoin()
	Blame(error) (guilty bool)
	Release()
}

// Conn is a connection that stays open at least until Release. See pool.Conn.
type Conn interface {
	Channel() (Channel, error)
	WithSpare(func(topology.Declarer) error) error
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
