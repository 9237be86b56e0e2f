// Package topology derives from the config what must exist on the broker, and asserts it.
// Nothing is recorded for replay: the config is the only truth.
package topology

import (
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// Exchange is one exchange.declare.
type Exchange struct {
	Name      string
	Type      string
	Durable   bool
	Passive   bool
	Arguments amqp.Table
}

// Queue is one queue.declare.
type Queue struct {
	Name      string
	Passive   bool
	Arguments amqp.Table
}

// Binding is one queue.bind.
type Binding struct {
	Exchange   string
	RoutingKey string
	Arguments  amqp.Table
}

// Plan is all that one consumed queue needs.
type Plan struct {
	Exchanges []Exchange
	Queue     Queue
	Bindings  []Binding
	Waits     []Queue
	HighWaits []Queue // declared only when a message needs one
	Dead      *Queue
	Publishes bool // to the default exchange
}

// For plans a queue. Its exchanges are those of the config that it binds to.
func For(q *config.Queue, exchanges []config.Exchange) Plan {
	plan := Plan{Queue: Queue{Name: q.Name, Passive: !q.Declare}}
	if q.Declare {
		plan.Queue.Arguments = mainArguments(q)
		for _, b := range q.Bindings {
			plan.Bindings = append(plan.Bindings, Binding{b.Exchange, b.RoutingKey, table(b.Arguments)})
		}
	}
	for _, e := range exchanges {
		if binds(q, e.Name) {
			plan.Exchanges = append(plan.Exchanges, exchange(e))
		}
	}
	for _, delay := range q.WaitDelays() {
		plan.Waits = append(plan.Waits, waitQueue(q, delay))
		if high, exists := HighWaitQueue(q, delay); exists {
			plan.HighWaits = append(plan.HighWaits, high)
		}
	}
	if q.HasDeadQueue() {
		// Each look at a dead letter counts as a return. -1 would be unlimited on 4.x, but 0 on 3.13.
		plan.Dead = &Queue{Name: q.DeadQueue(), Arguments: sideArguments(q, amqp.Table{"x-delivery-limit": int64(math.MaxInt32)})}
	}
	plan.Publishes = len(plan.Waits) > 0 || plan.Dead != nil || q.Reply
	return plan
}

func waitQueue(q *config.Queue, delay time.Duration) Queue {
	arguments := sideArguments(q, amqp.Table{
		// Without reject-publish, at-least-once silently becomes at-most-once.
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	arguments["x-message-ttl"] = delay.Milliseconds()
	arguments["x-dead-letter-exchange"] = ""
	arguments["x-dead-letter-routing-key"] = q.Name
	return Queue{Name: q.WaitQueue(delay), Arguments: arguments}
}

// HighPriority is the least priority that a quorum queue puts ahead of ordinary messages.
const HighPriority = 5

// HighWaitQueue is where messages of high priority wait. A queue expires only the message at its
// head, so in a shared quorum wait queue each of them would keep ordinary messages past their
// time. Classic wait queues ignore priorities and need none.
func HighWaitQueue(q *config.Queue, delay time.Duration) (high Queue, exists bool) {
	high = waitQueue(q, delay)
	high.Name += ".high"
	return high, q.Type != config.TypeClassic
}

// Exchanges lists all exchanges of a config.
func Exchanges(cfg *config.Config) []Exchange {
	var all []Exchange
	for _, e := range cfg.Exchanges {
		all = append(all, exchange(e))
	}
	return all
}

// Unbound lists the exchanges that are in no queue's plan.
func Unbound(cfg *config.Config) []Exchange {
	return slices.DeleteFunc(Exchanges(cfg), func(e Exchange) bool {
		return slices.ContainsFunc(cfg.Queues, func(q config.Queue) bool { return binds(&q, e.Name) })
	})
}

// WithHighWaits returns the plan with those wait queues for high priorities that are in use.
func (p Plan) WithHighWaits(inUse func(name string) bool) *Plan {
	for _, high := range p.HighWaits {
		if inUse(high.Name) {
			p.Waits = append(slices.Clip(p.Waits), high)
		}
	}
	return &p
}

// WaitAndDeadQueues lists the wait queues and the dead queue.
func (p *Plan) WaitAndDeadQueues() []Queue {
	if p.Dead == nil {
		return p.Waits
	}
	return append(slices.Clone(p.Waits), *p.Dead)
}

func binds(q *config.Queue, exchange string) bool {
	return q.Declare && slices.ContainsFunc(q.Bindings, func(b config.Binding) bool { return b.Exchange == exchange })
}

func exchange(e config.Exchange) Exchange {
	return Exchange{Name: e.Name, Type: e.Type, Durable: e.Durable, Passive: !e.Declare, Arguments: table(e.Arguments)}
}

func mainArguments(q *config.Queue) amqp.Table {
	arguments := table(q.Arguments)
	if q.Type != "" {
		arguments["x-queue-type"] = q.Type
	}
	if q.SingleActiveConsumer {
		arguments["x-single-active-consumer"] = true
	}
	return arguments
}

func sideArguments(q *config.Queue, ifQuorum amqp.Table) amqp.Table {
	if q.Type == config.TypeClassic {
		return amqp.Table{"x-queue-type": config.TypeClassic}
	}
	ifQuorum["x-queue-type"] = config.TypeQuorum
	return ifQuorum
}

func table(arguments config.Arguments) amqp.Table {
	converted := make(amqp.Table, len(arguments))
	for key, value := range arguments {
		converted[key] = field(value)
	}
	return converted
}

func field(value any) any {
	switch value := value.(type) {
	case config.Arguments:
		return table(value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = field(item)
		}
		return list
	default:
		return value
	}
}
