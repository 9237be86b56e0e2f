package topology

import (
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

const typeArgument = "x-queue-type"

// Exchange is one exchange.declare.
type Exchange struct {
	Name      string
	Type      string
	Durable   bool
	Passive   bool
	Arguments amqp.Table
	Bindings  []Binding // from other exchanges; made even if it is Passive
}

// Queue is one queue.declare.
type Queue struct {
	Name      string
	Passive   bool
	Arguments amqp.Table // of a passive one, as the config describes them
	// OtherArguments are those that a wait or dead queue may have if it exists already: the other
	// queue type's, or an earlier stored format's.
	OtherArguments []amqp.Table
	role           role
}

type role uint8

const (
	consumedRole role = iota
	deadRole
	fallbackDeadRole // takes what a dead-letter exchange may not keep
	waitRole
	highWaitRole
	laneRole
	rosterRole
	dueRole
)

func (q Queue) isDead() bool { return q.role == deadRole || q.role == fallbackDeadRole }

// IsFallback reports whether it is the dead queue of a queue that rejects. That may never be needed,
// and a queue of its name may be someone else's.
func (q Queue) IsFallback() bool { return q.role == fallbackDeadRole }

// WhenMade is the remark that `supervisor check` adds to a queue that is not made at the start, and else empty.
func (q Queue) WhenMade() string {
	if q.role == waitRole || q.role == highWaitRole || q.role == laneRole {
		return ", when first needed"
	}
	return ""
}

// Binding is one queue.bind or exchange.bind.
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
	Waits     []Queue // each is made when a message first needs it
	HighWaits []Queue // likewise
	// Lanes are where fair_by sets messages aside. Any queue may have some left, but only one that SetsAside makes them.
	Lanes      []Queue
	SetsAside  bool
	Dead       *Queue
	Roster     *Queue // nil without total_rate_limit; package quota declares it
	OwnersDead string // the queue behind the dead-letter exchange, where the config names it
	Rejects    bool   // dead letters are published to the queue's dead-letter exchange
	Publishes  bool   // to the default exchange, as a matter of course

	// For a stream, Queue is its group's work queue. These are nil for any other.
	Stream   *Plan // the stream itself, which has the exchanges and bindings
	Position *Queue
}

// Plans plans each queue of a config, in linear time. Calling For with all exchanges would take quadratic time.
func Plans(cfg *config.Config) []Plan {
	index := config.IndexExchanges(cfg.Exchanges)
	plans := make([]Plan, len(cfg.Queues))
	for i := range cfg.Queues {
		plans[i] = For(&cfg.Queues[i], index.Feeding(&cfg.Queues[i]))
	}
	return plans
}

// For plans a queue. Its exchanges are those of the config that lead to it.
func For(q *config.Queue, listed []config.Exchange) Plan {
	plan := Plan{Queue: Queue{Name: q.Name, Passive: !q.Declare, Arguments: mainArguments(q)}}
	if q.Declare {
		plan.Bindings = bindings(q.Bindings)
	}
	plan.Exchanges = exchanges(config.IndexExchanges(listed).Feeding(q))
	if q.LacksGroup() {
		return plan
	}
	if q.IsStream() {
		plan = forGroup(q, plan)
	}
	for _, delay := range q.WaitDelays() {
		plan.Waits = append(plan.Waits, WaitQueue(q, delay))
		if high, exists := HighWaitQueue(q, delay); exists {
			plan.HighWaits = append(plan.HighWaits, high)
		}
	}
	if q.HasDeadQueue() {
		plan.Dead = new(DeadQueue(q))
	}
	if q.TotalRateLimit > 0 {
		plan.Roster = new(RosterQueue(q))
	}
	plan.Lanes = lanes(q)
	plan.SetsAside = q.IsFair()
	plan.OwnersDead = q.OwnersDeadQueue
	plan.Rejects = q.Rejects()
	plan.Publishes = len(plan.Waits) > 0 || q.DeadLetter == config.DeadLetterQueue || q.OwnersDeadQueue != "" || q.Reply || q.IsFair() || q.IsStream()
	return plan
}

func with(base, more amqp.Table) amqp.Table {
	sum := amqp.Table{}
	maps.Copy(sum, base)
	maps.Copy(sum, more)
	return sum
}

// SideQueues lists the dead queue, the wait queues, those for high priorities, and the lanes if it makes any. Where there is
// room for only some, the dead queue matters most: retries can wait in place.
func (p *Plan) SideQueues() (sides []Queue) {
	if p.Dead != nil {
		sides = []Queue{*p.Dead}
	}
	sides = slices.Concat(sides, p.Waits, p.HighWaits)
	if p.SetsAside {
		sides = append(sides, p.Lanes...)
	}
	return sides
}

// WaitAndDeadQueues lists the side queues that a queue cannot do without.
func (p *Plan) WaitAndDeadQueues() []Queue {
	if p.Dead == nil || p.Dead.IsFallback() {
		return p.Waits
	}
	return append(slices.Clone(p.Waits), *p.Dead)
}

func mainArguments(q *config.Queue) amqp.Table {
	arguments := table(q.Arguments)
	if q.Type != "" {
		arguments[typeArgument] = q.Type
	}
	if q.SingleActiveConsumer {
		arguments["x-single-active-consumer"] = true
	}
	return arguments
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
