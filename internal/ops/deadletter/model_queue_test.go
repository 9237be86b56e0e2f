package deadletter

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// priorityRule is how a quorum queue orders messages of different priorities.
type priorityRule uint8

const (
	noPriorities     priorityRule = iota // RabbitMQ 3.13
	twoToOne                             // 4.0 to 4.2: two messages above priority 4 go for each other one
	strictPriorities                     // 4.3: the highest goes first, and none counts as 4
)

const unlimited = -1

// queueSettings are a queue's type and policy, and the broker's version as far as it matters.
type queueSettings struct {
	classic       bool
	priorities    priorityRule
	deliveryLimit int  // the returns that a message survives, or unlimited
	maxLength     int  // of ready messages; 0 for none
	dropsHead     bool // and else it rejects publishes
}

type modelMessage struct {
	amqp.Publishing
	sequence int
	returns  int
	// priorityZero is a priority of 0 that is set, as only other client libraries can send it.
	priorityZero bool
}

func (m *modelMessage) strictPriority() uint8 {
	if m.priorityZero {
		return 0
	}
	return cmp.Or(m.Priority, 4)
}

// modelQueue is a queue's messages and the rules by which RabbitMQ orders and drops them.
type modelQueue struct {
	queueSettings
	random *rand.Rand

	returned   []*modelMessage // in a quorum queue, these go before all others
	waiting    []*modelMessage
	enqueued   int
	highInARow int
}

func (q *modelQueue) ready() int { return len(q.returned) + len(q.waiting) }

func (q *modelQueue) messages() []*modelMessage { return slices.Concat(q.returned, q.waiting) }

// isFull allows one message more than the limit, as a quorum queue does.
func (q *modelQueue) isFull() bool { return q.maxLength > 0 && !q.dropsHead && q.ready() > q.maxLength }

func (q *modelQueue) enqueue(message amqp.Publishing) {
	message.Headers = maps.Clone(message.Headers)
	q.enqueued++
	q.waiting = append(q.waiting, &modelMessage{Publishing: message, sequence: q.enqueued})
	q.dropExcess()
}

func (q *modelQueue) dropExcess() {
	for q.dropsHead && q.ready() > q.maxLength {
		q.dequeue()
	}
}

func (q *modelQueue) dequeue() *modelMessage {
	if len(q.returned) > 0 {
		m := q.returned[0]
		q.returned = q.returned[1:]
		return m
	}
	i := q.nextWaiting()
	m := q.waiting[i]
	q.waiting = slices.Delete(q.waiting, i, i+1)
	return m
}

func (q *modelQueue) nextWaiting() int {
	switch q.priorities {
	case twoToOne:
		wantsHigh := q.highInARow < 2
		i := max(slices.IndexFunc(q.waiting, func(m *modelMessage) bool { return m.Priority > 4 == wantsHigh }), 0)
		q.highInARow++
		if q.waiting[i].Priority <= 4 {
			q.highInARow = 0
		}
		return i
	case strictPriorities:
		highest := slices.MaxFunc(q.waiting, func(a, b *modelMessage) int { return cmp.Compare(a.strictPriority(), b.strictPriority()) })
		return slices.Index(q.waiting, highest)
	default:
		return 0
	}
}

// takeBack returns unacked messages. A classic queue puts each where it was. A quorum queue counts
// the return, and puts them at its head in any order.
func (q *modelQueue) takeBack(messages []*modelMessage) {
	for _, m := range messages {
		m.returns++
	}
	if q.classic {
		q.waiting = append(q.waiting, messages...)
		slices.SortFunc(q.waiting, func(a, b *modelMessage) int { return a.sequence - b.sequence })
	} else {
		messages = slices.DeleteFunc(messages, func(m *modelMessage) bool { return q.deliveryLimit != unlimited && m.returns > q.deliveryLimit })
		q.random.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })
		q.returned = append(q.returned, messages...)
	}
	q.dropExcess()
}

func (q *modelQueue) delivery(m *modelMessage, tag uint64) amqp.Delivery {
	d := amqp.Delivery{
		DeliveryTag: tag, RoutingKey: modelDeadQueue, Redelivered: m.returns > 0,
		Headers: maps.Clone(m.Headers), Body: m.Body, MessageId: m.MessageId, Priority: m.Priority,
	}
	if m.returns > 0 && !q.classic {
		d.Headers["x-delivery-count"] = int64(m.returns)
	}
	return d
}
