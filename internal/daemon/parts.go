package daemon

import (
	"context"
	"log/slog"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/metrics"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// recoveryParts builds the way of a message: pool, engine, sender and settler.
func recoveryParts(connections *pool.Group, cfg config.Broker, api *management.Watcher, m *metrics.Metrics, shared *webhook.Shared, memory *memlimit.Budget, log *slog.Logger, logMessages func() string) recovery.Parts {
	newSender := func(q *config.Queue) delivery.Sender { return webhook.New(q, shared) }
	return recovery.Parts{
		Broker: broker{connections}, Heartbeat: cfg.Heartbeat, Management: api, Log: log,
		NewQueue: func(q *config.Queue, log *slog.Logger) recovery.QueueParts {
			meter := m.NewMeter(q.ID())
			host := connections.Open(q.VHost)
			settler := settle.New(host.Publisher().NewSender(), meter, log)
			engine := engine.New(q, engine.Parts{NewSender: newSender, Settler: settler, Meter: meter, Log: log, LogMessages: logMessages, Descriptors: shared.Descriptors, Memory: memory})
			return recovery.QueueParts{VHost: vhost{host}, Engine: engine, Copies: settler, Meter: meter}
		},
	}
}

// These give the pool's types the methods that recovery asks for.
type (
	broker  struct{ *pool.Group }
	vhost   struct{ *pool.Pool }
	lease   struct{ *pool.Lease }
	channel struct{ *pool.Channel }
	conn    struct {
		*pool.Conn
		release func()
	}
)

func (b broker) Open(name string) recovery.VHost { return vhost{b.Group.Open(name)} }

func (v vhost) Lease(owner string) recovery.Lease { return lease{v.Pool.Lease(owner)} }
func (v vhost) ConnectPublisher()                 { v.Publisher().Connect() }

func (v vhost) CheckAlarm(ctx context.Context) string { return v.Publisher().CheckAlarm(ctx) }

func (l lease) Conn(ctx context.Context) (recovery.Conn, error) {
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

func (c conn) Channel() (recovery.Channel, error) {
	ch, err := c.Conn.Channel()
	if err != nil {
		return nil, err
	}
	return channel{ch}, nil
}

func (c channel) Consume(queue, tag string, prefetch int) (recovery.Consumer, error) {
	consumer, err := c.Channel.Consume(queue, tag, prefetch)
	if err != nil {
		return nil, err
	}
	return consumer, nil
}
