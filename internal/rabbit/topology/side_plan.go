package topology

import (
	"cmp"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// DurableAfter is how long a new quorum queue takes to outlive a crash. The node writes its list of
// queues to disk up to 3 s late. Killed before that, it comes back with the queue empty, confirmed
// messages and all.
const DurableAfter = 3500 * time.Millisecond

// IsQuorum reports whether a wait or dead queue with these arguments is a quorum queue.
func IsQuorum(arguments amqp.Table) bool { return arguments[typeArgument] == config.TypeQuorum }

// WaitQueue is where a retry spends a delay.
func WaitQueue(q *config.Queue, delay time.Duration) Queue {
	classic := amqp.Table{
		typeArgument: config.TypeClassic, "x-message-ttl": delay.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": q.WorkQueue(),
	}
	// Without reject-publish, at-least-once silently becomes at-most-once.
	quorum := with(classic, amqp.Table{typeArgument: config.TypeQuorum, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})
	return sideQueue(q.Retry.QueueType, waitRole, q.WaitQueue(delay), []amqp.Table{classic}, []amqp.Table{quorum})
}

// DeadQueue is the dead queue that the supervisor makes, as opposed to one of the queue's owner.
func DeadQueue(q *config.Queue) Queue {
	r := deadRole
	if q.Rejects() {
		r = fallbackDeadRole
	}
	classic := amqp.Table{typeArgument: config.TypeClassic}
	// Each reading of a dead letter counts as a return. -1 would be unlimited on 4.x, but 0 on 3.13.
	quorum := amqp.Table{typeArgument: config.TypeQuorum, "x-delivery-limit": int64(math.MaxInt32)}
	// Under a policy's length limit, it would otherwise drop its oldest letters. Format 1 lacks this.
	refusing := amqp.Table{"x-overflow": "reject-publish"}
	classicVariants := []amqp.Table{with(classic, refusing), classic}
	quorumVariants := []amqp.Table{with(quorum, refusing), quorum}
	return sideQueue(lastingType(q), r, q.DeadQueue(), classicVariants, quorumVariants)
}

// lastingType is the type of a new dead queue or lane.
func lastingType(q *config.Queue) string {
	if q.IsStream() {
		return config.TypeQuorum
	}
	return cmp.Or(q.Type, q.Retry.QueueType)
}

// All lanes of all queues share these, which nothing changes.
var (
	classicLane = []amqp.Table{{typeArgument: config.TypeClassic, "x-overflow": "reject-publish"}}
	quorumLane  = []amqp.Table{{typeArgument: config.TypeQuorum, "x-overflow": "reject-publish", "x-delivery-limit": int64(math.MaxInt32)}}
)

// lanes is empty where their names would be too long.
func lanes(q *config.Queue) (all []Queue) {
	if len(q.Lane(config.Lanes-1)) > config.MaxNameLength {
		return nil
	}
	for i := range config.Lanes {
		all = append(all, sideQueue(lastingType(q), laneRole, q.Lane(i), classicLane, quorumLane))
	}
	return all
}

// sideQueue takes the variants of the arguments for each queue type, with the one to declare first.
func sideQueue(kind string, r role, name string, classic, quorum []amqp.Table) Queue {
	variants := slices.Concat(quorum, classic)
	if kind == config.TypeClassic {
		variants = slices.Concat(classic, quorum)
	}
	return Queue{Name: name, Arguments: variants[0], OtherArguments: variants[1:], role: r}
}

// HighPriority is the least priority that a quorum queue puts ahead of ordinary messages.
const HighPriority = 5

const highSuffix = ".high"

// HighWaitQueue is where messages of high priority wait. A queue expires only the message at its
// head, so in a shared quorum wait queue each of them would keep ordinary messages past their
// time. Classic wait queues ignore priorities and need none.
func HighWaitQueue(q *config.Queue, delay time.Duration) (high Queue, exists bool) {
	high = WaitQueue(q, delay)
	high.Name += highSuffix
	high.role = highWaitRole
	return high, q.Retry.QueueType != config.TypeClassic && len(high.Name) <= config.MaxNameLength
}

// WithHigh names a wait queue, and the one for high priorities that may be beside it.
func (q Queue) WithHigh() []string {
	if high := q.Name + highSuffix; len(high) <= config.MaxNameLength {
		return []string{q.Name, high}
	}
	return []string{q.Name}
}
