package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
)

// Meter counts for one queue, across reloads. It is safe for concurrent use.
type Meter struct {
	latency                           prometheus.Observer
	ack, retry, hold, dead            atomic.Uint64
	repliesDropped                    atomic.Uint64
	subscriptions                     atomic.Uint64
	channelRepairs, connectionRepairs atomic.Uint64
	lastSuccess                       atomic.Int64
}

// Request records one request to the handler.
func (m *Meter) Request(took time.Duration) { m.latency.Observe(took.Seconds()) }

// Outcome records what became of one message.
func (m *Meter) Outcome(outcome delivery.Outcome) {
	switch outcome {
	case delivery.Ack:
		m.ack.Add(1)
		m.lastSuccess.Store(time.Now().UnixNano())
	case delivery.Retry:
		m.retry.Add(1)
	case delivery.Hold:
		m.hold.Add(1)
	case delivery.Dead:
		m.dead.Add(1)
	}
}

// ReplyDropped records a reply that its requester's queue would not take.
func (m *Meter) ReplyDropped() { m.repliesDropped.Add(1) }

// Subscribed records a new consumer.
func (m *Meter) Subscribed() { m.subscriptions.Add(1) }

// Repaired records one step of a stall's repair.
func (m *Meter) Repaired(withConnection bool) {
	if withConnection {
		m.connectionRepairs.Add(1)
	} else {
		m.channelRepairs.Add(1)
	}
}

// LastSuccess is when a message was last accepted, or zero.
func (m *Meter) LastSuccess() time.Time {
	if nanos := m.lastSuccess.Load(); nanos != 0 {
		return time.Unix(0, nanos)
	}
	return time.Time{}
}

// Totals reads the counts.
func (m *Meter) Totals() health.Totals {
	return health.Totals{
		Ack: m.ack.Load(), Retry: m.retry.Load(), Hold: m.hold.Load(), Dead: m.dead.Load(), Subscriptions: m.subscriptions.Load(),
		RepliesDropped: m.repliesDropped.Load(), ChannelRepairs: m.channelRepairs.Load(), ConnectionRepairs: m.connectionRepairs.Load(),
	}
}
