package health

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/backlog"
)

// Report is the verdict on the whole process at one moment. Its JSON is what /api/v1/queues serves.
type Report struct {
	Status Status        `json:"status"`
	Ready  bool          `json:"ready"`
	Broker BrokerReport  `json:"broker"`
	Queues []QueueReport `json:"queues"`

	Publish []TargetReport `json:"publish"`
}

// BrokerReport is the state of the connections.
type BrokerReport struct {
	Connections int         `json:"connections"`
	Reconnects  int         `json:"reconnects"`
	Reason      string      `json:"reason,omitempty"` // why there is no connection
	DownSince   time.Time   `json:"down_since,omitzero"`
	Limits      []string    `json:"limits,omitempty"` // the broker's, that the process has met
	Policies    PolicyCheck `json:"policies"`
}

// PolicyCheck says whether the risks of queues allow for the broker's policies.
type PolicyCheck struct {
	Configured bool      `json:"configured"` // there is a management API to ask
	CheckedAt  time.Time `json:"checked_at,omitzero"`
	Error      string    `json:"error,omitempty"` // of the latest try
}

// QueueHealth is what the probes say of a queue.
type QueueHealth struct {
	Name        string     `json:"name"`
	State       State      `json:"state"`
	Reason      string     `json:"reason"`
	Detail      string     `json:"-"` // see Condition.Detail; only for a caller with the admin token
	Since       time.Time  `json:"since"`
	Backlog     *int       `json:"backlog"`
	InFlight    int        `json:"in_flight"`
	LastSuccess *time.Time `json:"last_success"`
}

// QueueReport is all that is shown of a queue.
type QueueReport struct {
	QueueHealth
	backlog.Figures
	Status     Status `json:"status"`
	Handler    string `json:"handler"`
	Unacked    int    `json:"unacked"`
	Waiting    *int   `json:"waiting"` // in wait queues; nil where there are none, or they are not counted yet
	FairBy     string `json:"fair_by,omitempty"`
	SetAside   int    `json:"set_aside"` // the part of the backlog that fair_by has moved to lanes
	HeldKeys   int    `json:"held_keys"`
	Pause      *Pause `json:"pause"` // nil unless the whole queue is paused
	PausedKeys int    `json:"paused_keys"`
	Dead       *int   `json:"dead"`
	DeadQueue  string `json:"dead_queue,omitempty"` // where its dead letters are, if that is known
	Totals     Totals `json:"totals"`
	Risks      []Risk `json:"risks,omitempty"`

	WaitingByDelay []WaitingFor `json:"waiting_by_delay"` // the parts of Waiting, shortest delay first; nil where that is

	Stream *StreamReport `json:"stream,omitempty"`

	LastDelivery time.Time `json:"-"`

	Window    Window             `json:"window"`
	RateShare *float64           `json:"rate_share,omitempty"` // this process's part of total_rate_limit, in requests a second
	Addresses []delivery.Address `json:"addresses,omitempty"`  // where the handler's name has several
	Responses map[string]uint64  `json:"responses"`            // by status, since the process began
}

// WaitingFor counts the messages in the wait queues of one delay.
type WaitingFor struct {
	Delay    string `json:"delay"`
	Messages int    `json:"messages"`
}

// Window is how many requests may be in flight, and why.
type Window struct {
	Size      float64   `json:"size"` // below 1, the share of the time that one may
	Ceiling   int       `json:"ceiling"`
	Auto      bool      `json:"auto"`
	Cause     string    `json:"cause"`  // of the last change
	Reason    string    `json:"reason"` // the same in words
	ChangedAt time.Time `json:"changed_at"`
}

// Totals count a queue's outcomes and repairs since the process began.
type Totals struct {
	Ack               uint64 `json:"ack"`
	Retry             uint64 `json:"retry"`
	Hold              uint64 `json:"hold"`
	Dead              uint64 `json:"dead"`
	Later             uint64 `json:"later"`
	Filtered          uint64 `json:"filtered"`
	RepliesDropped    uint64 `json:"replies_dropped"`
	Subscriptions     uint64 `json:"subscriptions"`
	ChannelRepairs    uint64 `json:"channel_repairs"`
	ConnectionRepairs uint64 `json:"connection_repairs"`
}
