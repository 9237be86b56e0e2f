package stream

import (
	"cmp"
	"sync"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/recovery"
)

// connector implements recovery.Connector for a stream. Its sessions are those of the group's work queue. The
// reader runs beside them, so that it stays the leader when a session is replaced.
type connector struct {
	*queue.Connector
	broker  *Broker
	reader  *reader
	started bool
	running sync.WaitGroup
}

// Open implements recovery.Connector. The reader starts once there are queues for the messages that fail.
func (c *connector) Open() (recovery.Session, error) {
	session, err := c.Connector.Open()
	if err != nil {
		return nil, err
	}
	c.NoteWorkQueueMayBeNew()
	if !c.started {
		c.started = true
		c.reader.publish()
		c.running.Go(c.reader.run)
	}
	return session, nil
}

// Every call of the reader's has a deadline, and all of one round come to less than this.
const longestRound = 5 * time.Minute

// UpdateState implements recovery.Connector.
func (c *connector) UpdateState() recovery.State {
	c.reader.wake() // a beat follows each pause, reload and change in the engine
	state := c.Connector.UpdateState()
	status := c.reader.published.Load()
	state.Stream = new(status.report)

	link := &state.Link
	link.Tried = link.Tried && (status.tried || !c.started)
	link.SetUp = link.SetUp && status.setUp
	link.Refused = cmp.Or(link.Refused, status.refused)
	link.Connecting = cmp.Or(link.Connecting, status.connecting)
	link.Stall = cmp.Or(health.Stall{Condition: status.stall}, link.Stall)
	link.NoProgress = cmp.Or(status.noProgress, link.NoProgress)
	if due := status.at.Add(c.reader.loop.Health().ProbeInterval + longestRound); c.started && time.Now().After(due) {
		link.Stall.Condition = health.Condition{Since: due, Reason: "the supervisor's own reader of this stream has stopped"}
	}
	if !status.standbySince.IsZero() {
		link.Standby = true
		link.StandbyFor = "another replica of the group reads the stream"
		link.Subscribed = status.standbySince
	}
	if time.Since(status.missed.Since) < missedIsShownFor {
		link.Missed = status.missed.Reason
		state.Stream.MissedLately = status.report.Missed != health.Missed{}
	}
	if link.Backlog != nil && status.report.Position != nil {
		link.Backlog = new(*link.Backlog + status.lag)
	} else {
		link.Backlog = nil
	}
	return state
}

// Obstacles implements recovery.Connector.
func (c *connector) Obstacles() recovery.Obstacles {
	obstacles := c.Connector.Obstacles()
	status := c.reader.published.Load()
	obstacles.Blocked = cmp.Or(status.unsaved, status.unreadable, obstacles.Blocked)
	return obstacles
}

// Close implements recovery.Connector.
func (c *connector) Close() {
	c.reader.loop.Work(c.running.Wait)
	c.broker.forget(c.reader)
	c.reader.release()
	c.Connector.Close()
}
