// Package health turns recorded facts into verdicts. It has no clock, lock or I/O, so
// /healthz, the metrics, the status page and repair cannot disagree.
package health

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// Condition is something that has been so since a time. The zero value is not active.
type Condition struct {
	Since  time.Time
	Reason string // holds no value from a message
	// Detail has the values that tell which message Reason is about, such as its key. It may be empty.
	Detail string
}

// Active reports whether the condition is in force.
func (c Condition) Active() bool { return !c.Since.IsZero() }

// Continue keeps the start of an active condition, or begins it now.
func (c Condition) Continue(now time.Time, reason string) Condition {
	if c.Active() {
		now = c.Since
	}
	return Condition{Since: now, Reason: reason}
}

// Facts is all that is known of one queue.
type Facts struct {
	Link
	Flow
}

// Link is what a queue's recovery loop knows.
type Link struct {
	Beat       time.Time // the loop's latest heartbeat
	Tried      bool      // a first set-up has ended, either way
	SetUp      bool      // the queue is there on the broker, and a channel is open to it
	Paused     Condition
	PausedKeys int // of fair_by
	Connecting Condition
	Opening    Condition // a set-up is in progress, which is reported only if it is slow
	Refused    Condition
	Moving     Condition // the broker's address leads to another cluster than the open connections do
	Stall      Stall
	NoProgress Stall // see Progress
	Standby    bool
	StandbyFor string // what Standby is due to, where that is not a single active consumer
	Subscribed time.Time
	// Listening is when the process began to take the queue's messages. A reconnect does not move it.
	Listening   time.Time
	ExpectEvery time.Duration // 0 where the queue may be quiet for any time
	Backlog     *int          // nil where the broker has not said, or will not say
	SetAside    int           // the part of Backlog that is in lanes
	LanesStuck  Condition     // messages that are set aside do not come back
	Waiting     int           // in wait queues, at the last count
	Returning   int           // retries that are due, and that the queue has yet to take back
	// RefusesRetries says that the queue can be too full for them, which AMQP does not show.
	RefusesRetries bool
	SingleActive   bool
	OtherConsumers int
	Overflows      bool          // the queue is full, and drops its oldest messages for new ones
	MessageTTL     time.Duration // 0 where none is known
	// These are added to the reason of any state.
	Postponed  string // what a pause or a reload has yet to do
	Unshared   string // where its pauses may differ from other replicas'
	Unfair     string // why fair_by can set nothing aside
	Difference string // between the queue and the config
	Missed     string // what has lately gone from a stream unread
}

// Flow is what a queue's engine knows.
type Flow struct {
	InFlight      int // requests
	Unacked       int // messages, in flight or not
	OfPausedKeys  int // the part of Unacked that waits for a key to be resumed
	LastDelivery  time.Time
	LastSuccess   time.Time
	LastSettled   time.Time // by the handler's answer, or as a dead letter
	BusySince     time.Time // the start of the latest run of messages
	LastActive    time.Time // the latest delivery or answer
	ReturnedEarly time.Time // when a wait queue last sent a retry back before its time
	Holding       Condition
	Blocked       Condition // a copy is waiting for the broker, or a request for a file descriptor or memory
	Delayed       Condition // every unacked message waits for a retry in place, or behind one
	NotDue        bool      // Delayed is only because the handler answered later, and no other message waits
	Failing       Failures
	HeldKeys      int // of fair_by
	Window        Window
	RateShare     *float64 // of total_rate_limit; nil without one
	Addresses     []delivery.Address
	Narrowed      string // how memory_limit cuts the prefetch; added to the reason of any state

	// These describe the oldest request in flight, if there is one.
	OldestRequest time.Time
	Overdue       time.Time     // when it should have ended at the latest
	UsualTime     time.Duration // past this it is unusually old
}

// Stall is work that does not come although it could.
type Stall struct {
	Condition
	BacklogFell time.Time // when someone else was last seen consuming
}

// Failures are those since the last message was accepted.
type Failures struct {
	Condition
	Notable bool      // worth reporting, which one or two dead letters are not
	Lasting bool      // so many messages have failed that only an accepted one ends them
	Until   time.Time // when the last one happened, or its message is due again
}

// Broker is what the pool knows.
type Broker struct {
	Down Condition // no consuming connection is open
}
