package topology

import (
	"cmp"
	"reflect"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/errtext"
)

// Declarer is a channel to declare on, which outlasts refusals. See pool.Spare.
type Declarer interface {
	DeclareExchange(name, kind string, durable, passive bool, arguments amqp.Table) error
	DeclareQueue(name string, arguments amqp.Table) (pool.Counts, error)
	Bind(queue, exchange, key string, arguments amqp.Table) error
	BindExchange(destination, source, key string, arguments amqp.Table) error
	Inspect(queue string) (pool.Counts, error)
	Compare(queue string, shape pool.Shape) error
	AskType(queue string) error
	CanRefuse(queue string) bool
	Version() string
}

// Apply declares what the plan owns, and notes in f what is there. It only ever adds, so it serves
// for the first start and every rebuild alike. An exchange that others own is checked by the binding to it.
func (p *Plan) Apply(ch Declarer, f *Found) error {
	f.Version = ch.Version()
	f.routingRefusal = nil
	for _, e := range p.Exchanges {
		if !e.Passive {
			if err := f.tolerateRefusal(e.Apply(ch)); err != nil {
				return err
			}
		}
	}
	if err := f.tolerateRefusal(p.applyQueue(ch, f)); err != nil {
		return err
	}
	for _, b := range p.Bindings {
		err := ch.Bind(p.Queue.Name, b.Exchange, b.RoutingKey, b.Arguments)
		err = explain(err, "binding to exchange", b.Exchange, bindingHints)
		if err := f.tolerateRefusal(err); err != nil {
			return err
		}
	}
	for _, e := range p.Exchanges {
		for _, b := range e.Bindings {
			if err := f.tolerateRefusal(e.Bind(ch, b)); err != nil {
				return err
			}
		}
	}
	return p.syncSides(ch, f, true)
}

// tolerateRefusal keeps a refusal that is not to stop the queue, and returns any other error.
func (f *Found) tolerateRefusal(err error) error {
	if !pool.IsRefusal(err) || !f.Consumed {
		return err
	}
	f.routingRefusal = cmp.Or(f.routingRefusal, err)
	return nil
}

// applyQueue declares the consumed queue, if it is ours, and finds out what it is.
func (p *Plan) applyQueue(ch Declarer, f *Found) error {
	q := p.Queue
	known := reflect.DeepEqual(f.checked, &q)
	if known && !f.declared {
		return nil // asking again would only fill the broker's log with refusals
	}
	var refusal error
	if !q.Passive {
		refusal = q.Apply(ch)
	}
	switch {
	case refusal == nil && known:
		return nil
	case refusal == nil, errtext.IsInequivalent(refusal), pool.IsRefusal(refusal) && f.Consumed:
		// The queue is there, or may be.
	default:
		return refusal
	}
	f.checked = nil
	f.declared = !q.Passive && refusal == nil
	f.Difference = nil
	if err := f.identify(ch, q); err != nil {
		return err
	}
	if errtext.IsInequivalent(refusal) && q.Arguments[typeArgument] == nil && f.Queue.Type != "" {
		// The config leaves the type to the broker, whose default may have changed since.
		asItIs := pool.Shape{Durable: true, Arguments: with(q.Arguments, amqp.Table{typeArgument: f.Queue.Type})}
		refusal = explain(ch.Compare(q.Name, asItIs), "queue", q.Name, configHints)
	}
	if errtext.IsInequivalent(refusal) && f.Consumed {
		f.Difference = refusal
		refusal = nil
	}
	if refusal == nil {
		f.checked = &q
	}
	return refusal
}

// identify notes the type and the arguments of the consumed queue, and refuses one that cannot be consumed as planned.
func (f *Found) identify(ch Declarer, q Queue) (err error) {
	guess := pool.Shape{Durable: true, Arguments: q.Arguments}
	if f.Queue.Complete && q.Passive {
		guess = f.Queue.Shape
		guess.Arguments = with(q.Arguments, guess.Arguments)
	}
	// A classic declare proves nothing on RabbitMQ: see discover.
	kind, _ := q.Arguments[typeArgument].(string)
	if f.declared && (kind == definitions.Quorum || kind == definitions.Stream || kind == definitions.Classic && ch.Version() == "") {
		f.Queue = QueueInfo{Shape: guess, Type: kind, Complete: true}
		return nil
	}
	f.Queue, err = discover(ch, q.Name, guess)
	if err != nil {
		return err
	}
	return q.CheckType(f.Queue.Type)
}

// Apply declares the exchange or, if it is someone else's, checks that it exists.
func (e Exchange) Apply(ch Declarer) error {
	return explain(ch.DeclareExchange(e.Name, e.Type, e.Durable, e.Passive, e.Arguments), "exchange", e.Name, configHints)
}

// Apply declares the queue.
func (q Queue) Apply(ch Declarer) error {
	_, err := ch.DeclareQueue(q.Name, q.Arguments)
	return explain(err, "queue", q.Name, q.hints())
}
