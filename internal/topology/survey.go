package topology

import (
	"fmt"
	"iter"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
)

// Finding is how one exchange or queue stands on the broker: a note, or a problem.
type Finding struct {
	Note string
	Err  error
}

// Survey compares plans with the broker and changes nothing. It declares only what exists,
// which makes the broker compare the arguments.
func Survey(conn *pool.Conn, exchanges []Exchange, plans []Plan) iter.Seq[Finding] {
	type subject struct {
		kind, name string
		passive    bool
		exists     func(*pool.Channel) error
		apply      func(Declarer) error
	}
	var subjects []subject
	listed := map[string]bool{}
	addExchange := func(e Exchange) {
		if !listed[e.Name] {
			listed[e.Name] = true
			subjects = append(subjects, subject{"exchange", e.Name, e.Passive, func(ch *pool.Channel) error {
				return ch.DeclareExchange(e.Name, e.Type, e.Durable, true, nil)
			}, e.Apply})
		}
	}
	for _, e := range exchanges {
		addExchange(e)
	}
	for i := range plans {
		for _, b := range plans[i].Bindings {
			addExchange(Exchange{Name: b.Exchange, Passive: true})
		}
		for _, q := range append([]Queue{plans[i].Queue}, plans[i].WaitAndDeadQueues()...) {
			subjects = append(subjects, subject{"queue", q.Name, q.Passive, func(ch *pool.Channel) error {
				_, err := ch.Inspect(q.Name)
				return err
			}, q.Apply})
		}
	}
	return func(yield func(Finding) bool) {
		for _, s := range subjects {
			label := fmt.Sprintf("%s %q", s.kind, s.name)
			finding := Finding{Note: label + " exists"}
			switch err := conn.WithSpare(s.exists); {
			case pool.Code(err) == amqp.NotFound && !s.passive:
				finding.Note = label + " will be declared"
			case pool.Code(err) == amqp.AccessRefused && s.passive:
				finding.Note = label + " cannot be inspected by this user"
			case err != nil:
				finding.Err = fmt.Errorf("%s: %w", label, err)
			case !s.passive:
				finding.Err = conn.WithSpare(func(ch *pool.Channel) error { return s.apply(ch) })
			}
			if !yield(finding) {
				return
			}
		}
	}
}
