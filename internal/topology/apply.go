package topology

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
)

// Declarer is a channel to declare on.
type Declarer interface {
	DeclareExchange(name, kind string, durable, passive bool, arguments amqp.Table) error
	DeclareQueue(name string, arguments amqp.Table) (pool.Counts, error)
	Bind(queue, exchange, key string, arguments amqp.Table) error
}

// Depths counts the messages in a queue's wait queues and its dead queue.
type Depths struct{ Waiting, Dead int }

// Apply asserts what the plan owns. It only ever adds, so it serves for the first start and
// every rebuild alike. What others own is checked by its use: an exchange by the binding to
// it, and a queue by the probe and the consumer.
func (p *Plan) Apply(ch Declarer) (Depths, error) {
	for _, e := range p.Exchanges {
		if !e.Passive {
			if err := e.Apply(ch); err != nil {
				return Depths{}, err
			}
		}
	}
	if !p.Queue.Passive {
		if err := p.Queue.Apply(ch); err != nil {
			return Depths{}, err
		}
	}
	for _, b := range p.Bindings {
		if err := ch.Bind(p.Queue.Name, b.Exchange, b.RoutingKey, b.Arguments); err != nil {
			return Depths{}, explain(err, "binding to exchange", b.Exchange, hints{amqp.NotFound: "list it under exchanges, or have its owner declare it"})
		}
	}
	return p.ApplyWaitAndDeadQueues(ch)
}

// ApplyWaitAndDeadQueues asserts the wait queues and the dead queue, and counts what they hold.
func (p *Plan) ApplyWaitAndDeadQueues(ch Declarer) (Depths, error) {
	var depths Depths
	for _, q := range p.Waits {
		counts, err := ch.DeclareQueue(q.Name, q.Arguments)
		if err != nil {
			return Depths{}, explain(err, "wait queue", q.Name, sideHints("retry.mode: memory"))
		}
		depths.Waiting += counts.Ready
	}
	if p.Dead != nil {
		counts, err := ch.DeclareQueue(p.Dead.Name, p.Dead.Arguments)
		if err != nil {
			return Depths{}, explain(err, "dead queue", p.Dead.Name, sideHints("dead_letter: reject"))
		}
		depths.Dead = counts.Ready
	}
	return depths, nil
}

// Apply declares the exchange or, if it is someone else's, checks that it exists.
func (e Exchange) Apply(ch Declarer) error {
	return explain(ch.DeclareExchange(e.Name, e.Type, e.Durable, e.Passive, e.Arguments), "exchange", e.Name, ownHints)
}

// Apply declares the queue.
func (q Queue) Apply(ch Declarer) error {
	_, err := ch.DeclareQueue(q.Name, q.Arguments)
	return explain(err, "queue", q.Name, ownHints)
}

// hints say, by reply code, what an operator can do.
type hints map[int]string

var ownHints = hints{
	amqp.PreconditionFailed: "make the config match what is on the broker, or set declare: false",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists, or set declare: false",
}

func sideHints(alternative string) hints {
	return hints{
		amqp.PreconditionFailed: "it exists with other arguments; choose another side_prefix, or empty and delete it",
		amqp.AccessRefused:      "grant the permissions that `supervisor check` lists, or set " + alternative,
	}
}

func explain(err error, kind, name string, advice hints) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w%s", kind, name, err, strings.TrimSuffix("; "+advice[pool.Code(err)], "; "))
}
