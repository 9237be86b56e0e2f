package metrics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
)

// Meter counts for one queue, across reloads. It is safe for concurrent use.
type Meter struct {
	latency                           prometheus.Observer
	ack, retry, hold, dead, later     atomic.Uint64
	filtered                          atomic.Uint64
	repliesDropped                    atomic.Uint64
	subscriptions                     atomic.Uint64
	channelRepairs, connectionRepairs atomic.Uint64
	lastSuccess                       atomic.Int64

	mu        sync.Mutex
	responses map[response]uint64
}

// response is what a result's Label depends on.
type response struct {
	status   int
	reach    delivery.Reach
	timedOut bool
}

func (r response) String() string {
	return (&delivery.Result{Status: r.status, Reach: r.reach, TimedOut: r.timedOut}).Label()
}

// Request records one request to the handler.
func (m *Meter) Request(took time.Duration, result *delivery.Result) {
	m.latency.Observe(took.Seconds())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.responses[response{result.Status, result.Reach, result.TimedOut}]++
}

// Responses counts the requests by their status.
func (m *Meter) Responses() map[string]uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := make(map[string]uint64, len(m.responses))
	for r, count := range m.responses {
		counts[r.String()] += count
	}
	return counts
}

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
	case delivery.Later:
		m.later.Add(1)
	case delivery.Filtered:
		m.filtered.Add(1)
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
		Ack: m.ack.Load(), Retry: m.retry.Load(), Hold: m.hold.Load(), Dead: m.dead.Load(), Later: m.later.Load(), Filtered: m.filtered.Load(),
		RepliesDropped: m.repliesDropped.Load(), Subscriptions: m.subscriptions.Load(),
		ChannelRepairs: m.channelRepairs.Load(), ConnectionRepairs: m.connectionRepairs.Load(),
	}
}
