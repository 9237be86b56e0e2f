package topology

import (
	"cmp"
	"maps"
)

// Found is what AMQP has shown of a plan's queues. The zero value knows nothing; Clone it before Apply.
type Found struct {
	Version string // RabbitMQ's, or empty
	Queue   QueueInfo
	Sides   map[string]Side // the wait and dead queues that have been used or asked about, by name
	Depths  Depths

	// Only discoverDeadLettering finds these.
	OwnersDead       QueueInfo
	MissingExchanges []string

	// Consumed says that the queue has worked in this process. From then on a refusal is noted
	// below, and does not keep it from being consumed.
	Consumed bool
	// Difference is the broker's refusal of the queue's arguments in the config.
	Difference error

	routingRefusal error // the first among the exchanges, the queue and its bindings
	sideRefusal    error // the first among the wait and dead queues

	checked  *Queue // the declare for which Queue and Difference were found, on this connection
	declared bool   // the broker accepts that declare
}

// Depths counts the messages in a queue's wait queues, its dead queue and its lanes.
type Depths struct{ Waiting, Dead, SetAside int }

// Refusal is the first part of the plan that the broker turned down, or nil.
func (f *Found) Refusal() error { return cmp.Or(f.routingRefusal, f.sideRefusal) }

// Clone returns a copy that can be changed on another goroutine.
func (f Found) Clone() Found {
	sides := map[string]Side{}
	maps.Copy(sides, f.Sides)
	f.Sides = sides
	return f
}

// Invalidate is Clone for a new set-up, when anything may have changed. What was found remains as a
// first guess, since every wrong one costs a refusal, and with it a line in the broker's log.
func (f Found) Invalidate() Found {
	f = f.Clone()
	f.checked = nil
	for name, side := range f.Sides {
		side.verified = false
		f.Sides[name] = side
	}
	return f
}
