package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
)

// Finding is how one exchange or queue stands on the broker: a note, or a problem.
type Finding struct {
	Note string
	Err  error
	// One of these is set where the note says no more than that.
	Exists, WillBeDeclared bool
}

type survey struct {
	*pool.Spare
	report    func(Finding)
	exchanges map[string]bool // those that have been reported
}

// Survey compares plans with the broker and changes nothing. It declares only what exists, which
// makes the broker compare the arguments. It returns what it found for each plan.
func Survey(ctx context.Context, conn *pool.Conn, exchanges []Exchange, plans []Plan, report func(Finding)) []Found {
	found := make([]Found, len(plans))
	_ = conn.WithSpare(func(ch *pool.Spare) error {
		s := survey{ch, report, map[string]bool{}}
		for _, e := range exchanges {
			s.exchange(e)
		}
		for _, e := range exchanges {
			for _, b := range e.Bindings {
				s.exchange(Exchange{Name: b.Exchange, Passive: true})
			}
		}
		for i := range plans {
			found[i] = s.plan(&plans[i])
		}
		return nil
	})
	publishes := slices.ContainsFunc(plans, func(p Plan) bool { return p.Publishes })
	if publishes || slices.ContainsFunc(plans, func(p Plan) bool { return p.Rejects }) {
		err := conn.TryPublishing(ctx)
		switch {
		case errors.Is(err, pool.ErrAlarm):
			report(Finding{Note: fmt.Sprintf("the broker blocks publishing just now (%s)", conn.Alarm())})
		case pool.Code(err) == amqp.AccessRefused && !publishes:
			report(Finding{Note: "this user may not copy a dead letter, so one blocks its queue unless it can be published to the " +
				"dead-letter exchange, or the management API shows that to route it"})
		case err != nil:
			report(Finding{Err: explain(err, "publishing retries, dead letters or replies to exchange", defaultExchange, permissionHints)})
		}
	}
	return found
}

var permissionHints = hints{amqp.AccessRefused: "grant the permissions that are listed above"}

func (s survey) exchange(e Exchange) {
	if s.exchanges[e.Name] {
		return
	}
	s.exchanges[e.Name] = true
	inspectErr := s.DeclareExchange(e.Name, e.Type, e.Durable, true, nil)
	s.reportOne("exchange", e.Name, "", e.Passive, inspectErr, func() error { return nil }, func() error {
		if e.Passive {
			return nil
		}
		return e.Apply(s)
	})
}

func (s survey) plan(p *Plan) Found {
	found := Found{Version: s.Version(), Sides: map[string]Side{}}
	if p.Stream != nil {
		s.plan(p.Stream)
		s.plan(&Plan{Queue: *p.Position})
	}
	for _, b := range p.Bindings {
		s.exchange(Exchange{Name: b.Exchange, Passive: true})
	}
	s.queue(p.Queue, p.Queue.hints(), func() error {
		if err := p.applyQueue(s, &found); err != nil {
			return err
		}
		return s.mayRead("consuming queue", p.Queue.Name)
	})
	for _, q := range p.WaitAndDeadQueues() {
		s.queue(q, sideHints, func() error {
			var side Side
			_, err := side.apply(s, q, true)
			found.Sides[q.Name] = side
			return explain(err, "queue", q.Name, sideHints)
		})
	}
	if q := p.Roster; q != nil {
		s.queue(*q, sideHints, func() error { return cmp.Or(q.ApplySide(s), s.mayRead("consuming queue", q.Name)) })
	}
	if p.OwnersDead != "" {
		s.queue(Queue{Name: p.OwnersDead, Passive: true}, configHints, func() error { return s.mayRead("reading dead queue", p.OwnersDead) })
	}
	if err := p.discoverDeadLettering(s, &found); err != nil {
		s.report(Finding{Err: fmt.Errorf("cannot ask the broker where dead letters go: %w", err)})
	}
	return found
}

func (s survey) mayRead(doing, queue string) error {
	if err := s.AskType(queue); pool.Code(err) == amqp.AccessRefused {
		return explain(err, doing, queue, permissionHints)
	}
	return nil
}

func (s survey) queue(q Queue, advice hints, compare func() error) {
	_, inspectErr := s.Inspect(q.Name)
	s.reportOne("queue", q.Name, q.WhenMade(), q.Passive, inspectErr, func() error {
		// The broker checks permissions before it finds that Compare's queue cannot be made.
		arguments := q.Arguments
		if q.isStream() {
			arguments = amqp.Table{typeArgument: definitions.Quorum} // over such a stream it would close the connection
		}
		if err := s.Compare(q.Name, pool.Shape{Durable: true, Arguments: arguments}); pool.Code(err) == amqp.AccessRefused {
			return explain(err, "queue", q.Name, advice)
		}
		return nil
	}, compare)
}

// reportOne takes the result of a passive declare. It calls mayCreate for what is missing, and else compare.
func (s survey) reportOne(kind, name, when string, passive bool, inspectErr error, mayCreate, compare func() error) {
	label := fmt.Sprintf("%s %q", kind, name)
	switch {
	case pool.Code(inspectErr) == amqp.NotFound && !passive:
		s.report(Finding{Note: label + " will be declared" + when, Err: mayCreate(), WillBeDeclared: true})
	case pool.Code(inspectErr) == amqp.AccessRefused && passive:
		s.report(Finding{Note: label + " cannot be inspected by this user", Err: compare()})
	case inspectErr != nil:
		s.report(Finding{Err: fmt.Errorf("%s: %w", label, inspectErr)})
	default:
		s.report(Finding{Note: label + " exists", Err: compare(), Exists: true})
	}
}
