package recovery

import (
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/internal/observe/health"
)

// Broker makes the queues' connectors, and has what they share.
type Broker interface {
	// NewConnector must not block, and must not yet call the loop's Beat, Work or Sleep.
	NewConnector(*Loop) Connector
	// Configure takes what a config says beyond single queues. It must not block.
	Configure(*config.Config)
	// Report must not block. It is ready once its own part of the set-up has been tried.
	Report() (report health.BrokerReport, ready bool)
	// Stop ends its own work, when a shutdown begins. It may be called again.
	Stop()
	// Close ends the connections.
	Close()
}

// Connector reaches one queue's messages on the broker, whatever kind of queue that is. In each session it attaches
// one or more engine.Sources to the loop's engine. All methods but Obstacles run on the loop's goroutine, and do
// whatever blocks within Loop.Work or Loop.Sleep.
type Connector interface {
	// Open sets the queue up and subscribes. After an error nothing is left to close.
	Open() (Session, error)
	// UpdateState is called at each beat.
	UpdateState() State
	// Obstacles must not block, since it is called for each health report.
	Obstacles() Obstacles
	// Close is for a queue that has ended. It returns when its last requests have.
	Close()
}

// Session is a connector's time from one Open until something is lost or must be replaced.
type Session interface {
	// Watch calls Loop.Beat after each event, and at least once in each probe_interval. It returns why the
	// session was lost, or nil where it should end on purpose, as when the loop's context ends.
	Watch() error
	// Close takes Watch's result. Requests in flight may outlast it, and are still acked.
	Close(cause error)
}

// Refusal is the broker's no to a set-up. It is tried again less often than a lost connection, but at once after a reload.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// State is what a connector has found out about its queue.
type State struct {
	Link    health.Link
	Risks   []health.Risk
	Waiting *int // retries with the broker; nil where they have no queue, or have not been counted
	Dead    *int // dead letters, likewise

	WaitingByDelay []health.WaitingFor // the parts of Waiting

	Stream *health.StreamReport // nil for a queue

	outlook backlog.Outlook // which the loop adds
}

// Obstacles are the facts about a connector that cannot wait for its next beat.
type Obstacles struct {
	Moving  health.Condition // the broker's address leads to another cluster
	Blocked health.Condition // a message waits for the broker to take its copy or reply
}

// Meter counts for one queue. See metrics.Meter.
type Meter interface {
	Subscribed()
	Repaired(withConnection bool)
	ReplyDropped()
	Totals() health.Totals
	Responses() map[string]uint64
	LastSuccess() time.Time
}
