// Package topology derives from the config what must exist on the broker, and asserts it.
// Nothing is recorded for replay. What is there may differ from the config, and Found says how.
package topology

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

const typeArgument = "x-queue-type"

// DurableAfter is how long a new quorum queue takes to outlive a crash. The node writes its list of
// queues to disk up to 3 s late. Killed before that, it comes back with the queue empty, confirmed
// messages and all.
const DurableAfter = 3500 * time.Millisecond

// IsQuorum reports whether a wait or dead queue with these arguments is a quorum queue.
func IsQuorum(form amqp.Table) bool { return form[typeArgument] == config.TypeQuorum }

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
	Arguments amqp.Table // of a passive one, as the config describes them
	// OtherForms are the arguments with which a release, or another type in the config, made a wait or dead queue.
	OtherForms []amqp.Table
	role       role
}

type role uint8

const (
	consumedRole role = iota
	deadRole
	fallbackDeadRole // takes what a dead-letter exchange may not keep
	waitRole
	highWaitRole
)

func (q Queue) isDead() bool { return q.role == deadRole || q.role == fallbackDeadRole }

// IsFallback reports whether it is the dead queue of a queue that rejects. That may never be needed,
// and a queue of its name may be someone else's.
func (q Queue) IsFallback() bool { return q.role == fallbackDeadRole }

// WhenMade is a remark on a queue that a set-up does not make, and else empty.
func (q Queue) WhenMade() string {
	if q.role == waitRole || q.role == highWaitRole {
		return ", when first needed"
	}
	return ""
}

// Binding is one queue.bind.
type Binding struct {
	Exchange   string
	RoutingKey string
	Arguments  amqp.Table
}

// Plan is all that one consumed queue needs.
type Plan struct {
	Exchanges  []Exchange
	Queue      Queue
	Bindings   []Binding
	Waits      []Queue // each is made when a message first needs it
	HighWaits  []Queue // likewise
	Dead       *Queue
	OwnersDead string // the queue behind the dead-letter exchange, where the config names it
	Rejects    bool   // dead letters are published to the queue's dead-letter exchange
	Publishes  bool   // to the default exchange, as a matter of course
}

// Plans plans each queue of a config. Unlike a call of For with all exchanges for each, it takes linear time.
func Plans(cfg *config.Config) []Plan {
	positions := make(map[string]int, len(cfg.Exchanges))
	for i, e := range cfg.Exchanges {
		positions[e.Name] = i
	}
	plans := make([]Plan, len(cfg.Queues))
	for i := range cfg.Queues {
		var bound []config.Exchange
		for name := range boundTo(&cfg.Queues[i]) {
			if position, isListed := positions[name]; isListed {
				bound = append(bound, cfg.Exchanges[position])
			}
		}
		slices.SortFunc(bound, func(a, b config.Exchange) int { return positions[a.Name] - positions[b.Name] })
		plans[i] = For(&cfg.Queues[i], bound)
	}
	return plans
}

// For plans a queue. Its exchanges are those of the config that it binds to.
func For(q *config.Queue, exchanges []config.Exchange) Plan {
	plan := Plan{Queue: Queue{Name: q.Name, Passive: !q.Declare, Arguments: mainArguments(q)}}
	if q.Declare {
		for _, b := range q.Bindings {
			plan.Bindings = append(plan.Bindings, Binding{b.Exchange, b.RoutingKey, table(b.Arguments)})
		}
	}
	bound := boundTo(q)
	for _, e := range exchanges {
		if bound[e.Name] {
			plan.Exchanges = append(plan.Exchanges, exchange(e))
		}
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
	plan.OwnersDead = q.OwnersDeadQueue
	plan.Rejects = q.Rejects()
	plan.Publishes = len(plan.Waits) > 0 || q.DeadLetter == config.DeadLetterQueue || q.OwnersDeadQueue != "" || q.Reply
	return plan
}

// WaitQueue is where a retry spends a delay.
func WaitQueue(q *config.Queue, delay time.Duration) Queue {
	classic := amqp.Table{
		typeArgument: config.TypeClassic, "x-message-ttl": delay.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": q.Name,
	}
	// Without reject-publish, at-least-once silently becomes at-most-once.
	quorum := with(classic, amqp.Table{typeArgument: config.TypeQuorum, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})
	return sideQueue(q.Retry.QueueType, waitRole, q.WaitQueue(delay), []amqp.Table{classic}, []amqp.Table{quorum})
}

// DeadQueue is the supervisor's own.
func DeadQueue(q *config.Queue) Queue {
	r := deadRole
	if q.Rejects() {
		r = fallbackDeadRole
	}
	classic := amqp.Table{typeArgument: config.TypeClassic}
	// Each look at a dead letter counts as a return. -1 would be unlimited on 4.x, but 0 on 3.13.
	quorum := amqp.Table{typeArgument: config.TypeQuorum, "x-delivery-limit": int64(math.MaxInt32)}
	// Under a policy's length limit, it would otherwise drop its oldest letters. Format 1 lacks this.
	refusing := amqp.Table{"x-overflow": "reject-publish"}
	return sideQueue(cmp.Or(q.Type, q.Retry.QueueType), r, q.DeadQueue(), []amqp.Table{with(classic, refusing), classic}, []amqp.Table{with(quorum, refusing), quorum})
}

// sideQueue takes the forms of each type, today's first.
func sideQueue(kind string, r role, name string, classic, quorum []amqp.Table) Queue {
	forms := slices.Concat(quorum, classic)
	if kind == config.TypeClassic {
		forms = slices.Concat(classic, quorum)
	}
	return Queue{Name: name, Arguments: forms[0], OtherForms: forms[1:], role: r}
}

func with(base, more amqp.Table) amqp.Table {
	sum := amqp.Table{}
	maps.Copy(sum, base)
	maps.Copy(sum, more)
	return sum
}

// HighPriority is the least priority that a quorum queue puts ahead of ordinary messages.
const HighPriority = 5

const highSuffix = ".high"

// HighWaitQueue is where messages of high priority wait. A queue expires only the message at its
// head, so in a shared quorum wait queue each of them would keep ordinary messages past their
// time. Classic wait queues ignore priorities and need none.
func HighWaitQueue(q *config.Queue, delay time.Duration) (high Queue, exists bool) {
	high = WaitQueue(q, delay)
	high.Name, high.role = high.Name+highSuffix, highWaitRole
	return high, q.Retry.QueueType != config.TypeClassic && len(high.Name) <= config.MaxNameLength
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
	boundIn := vhostsThatBind(cfg)
	return slices.DeleteFunc(Exchanges(cfg), func(e Exchange) bool { return len(boundIn[e.Name]) > 0 })
}

// ExchangesByVHost puts each exchange into every virtual host where a queue is bound to it.
// An unbound one is in the URLs' virtual host.
func ExchangesByVHost(cfg *config.Config) map[string][]Exchange {
	boundIn := vhostsThatBind(cfg)
	home := cfg.Broker.VHost()
	byVHost := map[string][]Exchange{}
	for _, e := range Exchanges(cfg) {
		for vhost := range boundIn[e.Name] {
			byVHost[vhost] = append(byVHost[vhost], e)
		}
		if len(boundIn[e.Name]) == 0 {
			byVHost[home] = append(byVHost[home], e)
		}
	}
	return byVHost
}

// vhostsThatBind gives, by an exchange's name, the set of virtual hosts where a queue is bound to it.
func vhostsThatBind(cfg *config.Config) map[string]map[string]bool {
	boundIn := map[string]map[string]bool{}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		for name := range boundTo(q) {
			if boundIn[name] == nil {
				boundIn[name] = map[string]bool{}
			}
			boundIn[name][q.VHost] = true
		}
	}
	return boundIn
}

// SideQueues lists the dead queue, the wait queues and those for high priorities. Where there is
// room for only some, the dead queue matters most: retries can wait in place.
func (p *Plan) SideQueues() (sides []Queue) {
	if p.Dead != nil {
		sides = []Queue{*p.Dead}
	}
	return slices.Concat(sides, p.Waits, p.HighWaits)
}

// WaitAndDeadQueues lists the side queues that a queue cannot do without.
func (p *Plan) WaitAndDeadQueues() []Queue {
	if p.Dead == nil || p.Dead.IsFallback() {
		return p.Waits
	}
	return append(slices.Clone(p.Waits), *p.Dead)
}

// boundTo is the set of exchanges that the supervisor binds a queue to.
func boundTo(q *config.Queue) map[string]bool {
	if !q.Declare {
		return nil
	}
	names := make(map[string]bool, len(q.Bindings))
	for _, b := range q.Bindings {
		names[b.Exchange] = true
	}
	return names
}

func exchange(e config.Exchange) Exchange {
	return Exchange{Name: e.Name, Type: e.Type, Durable: e.Durable, Passive: !e.Declare, Arguments: table(e.Arguments)}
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
