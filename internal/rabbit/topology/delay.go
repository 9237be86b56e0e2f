package topology

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// DelayLadder has the TTLs of the queues in which a publish target's delayed messages wait. It is
// part of the stored format. Its steps are delays that people ask for, so that those take one wait.
var DelayLadder = []time.Duration{
	500 * time.Millisecond, time.Second, 3 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute,
	time.Hour, 3 * time.Hour, 12 * time.Hour, 24 * time.Hour, 72 * time.Hour, 240 * time.Hour, 720 * time.Hour,
}

// ForDelays plans the queues of a publish target's delayed messages, given its due queue. Waits follows DelayLadder.
func ForDelays(due *config.Queue) Plan {
	// Each restart returns the messages that the releaser has in hand, which counts toward a delivery limit.
	arguments := amqp.Table{typeArgument: config.TypeQuorum, "x-overflow": "reject-publish", "x-delivery-limit": int64(math.MaxInt32)}
	plan := Plan{Queue: Queue{Name: due.Name, Arguments: arguments, role: dueRole}, Dead: new(DeadQueue(due)), Publishes: true}
	for _, delay := range DelayLadder {
		plan.Waits = append(plan.Waits, Queue{Name: due.DelayWaitQueue(delay), Arguments: WaitQueue(due, delay).Arguments, role: waitRole})
	}
	return plan
}

var dueHints = hints{
	amqp.PreconditionFailed: "it exists with other arguments; rename the publish target, or empty and delete the queue",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists, or set the target's max_delay to 0s",
}

// hints are for Apply, which declares a consumed queue or one of ForDelays.
func (q Queue) hints() hints {
	if q.role != consumedRole {
		return dueHints
	}
	return configHints
}
