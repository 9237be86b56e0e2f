package topology

import (
	"errors"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

// A stream and a queue are consumed in different ways, so the config has to say which it is.
var (
	ErrStream    = errors.New("it is a stream; to read it, set type: stream and stream.group")
	ErrNotStream = errors.New("it is not a stream; remove type: stream")
)

func (q Queue) isStream() bool { return q.Arguments[typeArgument] == definitions.Stream }

// CheckType takes the type that the queue has on the broker, or an empty one if that is unknown.
func (q Queue) CheckType(found string) error {
	switch {
	case found == definitions.Stream && !q.isStream():
		return explain(ErrStream, "queue", q.Name, nil)
	case found != definitions.Stream && found != "" && q.isStream():
		return explain(ErrNotStream, "queue", q.Name, nil)
	default:
		return nil
	}
}

// CheckType compares the queue that the config names with what is known of it.
func (k Knowledge) CheckType() error {
	if k.Plan.Stream != nil {
		k = Knowledge{Plan: k.Plan.Stream, Found: new(Found), Definitions: k.Definitions}
	}
	found, _ := k.Queue()
	return k.Plan.Queue.CheckType(found.Type)
}

// IsWrongType reports whether an error is one of CheckType's.
func IsWrongType(err error) bool { return errors.Is(err, ErrStream) || errors.Is(err, ErrNotStream) }

// forGroup turns the plan of a stream into that of its group, whose work queue is consumed like any other queue.
func forGroup(q *config.Queue, stream Plan) Plan {
	work := amqp.Table{typeArgument: config.TypeQuorum, "x-overflow": "reject-publish", "x-delivery-limit": int64(math.MaxInt32)}
	position := with(work, amqp.Table{"x-single-active-consumer": true})
	return Plan{
		Queue:    Queue{Name: q.WorkQueue(), Arguments: work},
		Stream:   &stream,
		Position: &Queue{Name: q.PositionQueue(), Arguments: position},
	}
}

// Source is the plan of the queue that the config names, with its exchanges and bindings.
func (p *Plan) Source() *Plan {
	if p.Stream != nil {
		return p.Stream
	}
	return p
}

// GroupQueues lists the work queue and the position queue of a stream's group. It is empty for any other plan.
func (p *Plan) GroupQueues() []Queue {
	if p.Stream == nil {
		return nil
	}
	return []Queue{p.Queue, *p.Position}
}
