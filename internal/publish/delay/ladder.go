package delay

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// A wait may end this long after the message is due. So a delay that is a step of the ladder takes one wait.
	overshoot = 500 * time.Millisecond
	// A message that is released later than this counts as late.
	lateAfter = 2 * time.Second

	longestRetryDelay = 30 * time.Second
)

// retryDelays are the waits of a message that is due, and that a queue does not take. After the last it is a dead letter.
var retryDelays = []time.Duration{time.Second, 3 * time.Second, 10 * time.Second, longestRetryDelay}

// stepFor gives the place in topology.DelayLadder of the longest wait that fits in the time that is left.
func stepFor(left time.Duration) (step int) {
	for i, wait := range topology.DelayLadder {
		if wait <= left+overshoot {
			step = i
		}
	}
	return step
}

// waitQueueFor gives the wait queue that brings a message closest to a time.
func (l *Line) waitQueueFor(until time.Time) topology.Queue {
	return l.plan.Waits[stepFor(time.Until(until))]
}

// waitingCopy has no priority. A queue expires only the message at its head, so one that went ahead would keep the others past their time.
func waitingCopy(m *message.Message) amqp.Publishing {
	if m.Priority != 0 {
		return stored.CopyWithoutPriority(m)
	}
	return stored.Copy(m)
}
