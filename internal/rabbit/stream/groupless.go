package stream

import (
	"errors"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/recovery"
)

var errNeedsGroup = errors.New("a stream needs stream.group in its config")

// groupless is the connector of a paused stream that has no group yet, as the command import writes it. It makes nothing on the broker.
type groupless struct {
	vhost queue.VHost
	lease queue.Lease // a process with no connection is not ready
	since time.Time
}

func (groupless) Open() (recovery.Session, error) { return nil, recovery.Refusal{Err: errNeedsGroup} }
func (groupless) Obstacles() recovery.Obstacles   { return recovery.Obstacles{} }

// UpdateState gives the state that shows if it is resumed.
func (g groupless) UpdateState() recovery.State {
	return recovery.State{Link: health.Link{Tried: true, SetUp: true, Refused: health.Condition{Since: g.since, Reason: errNeedsGroup.Error()}}}
}

func (g groupless) Close() {
	g.lease.Release()
	g.vhost.Release()
}
