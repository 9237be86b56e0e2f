package topology

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/definitions"
)

// Found is what AMQP has shown of a plan's queues. The zero value knows nothing, and Apply takes a Clone of it.
type Found struct {
	Version string // RabbitMQ's, or empty
	Queue   Look
	Sides   map[string]Side // the wait and dead queues that have been used or asked about, by name
	Depths  Depths

	// Only lookAtDeadLettering finds these.
	OwnersDead       Look
	MissingExchanges []string

	// Consumed says that the queue has worked in this process. From then on a refusal is noted
	// below, and does not keep it from being consumed.
	Consumed bool
	// Difference is the broker's refusal of the queue's arguments in the config.
	Difference error
	// The first refusal among the exchanges, the queue and its bindings, and among the wait and dead queues.
	routing, sides error

	asked    *Queue // what Queue and Difference were found for, on this connection
	declared bool   // the broker takes that declare
}

// Depths counts the messages in a queue's wait queues and its dead queue.
type Depths struct{ Waiting, Dead int }

// Refusal is the first part of the plan that the broker turned down, or nil.
func (f *Found) Refusal() error { return cmp.Or(f.routing, f.sides) }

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
	f.asked = nil
	for name, side := range f.Sides {
		side.asserted = false
		f.Sides[name] = side
	}
	return f
}

// Knowledge is all that is known of one plan's queues.
type Knowledge struct {
	Plan  *Plan
	Found *Found
	// Definitions is nil where policies have not been checked.
	Definitions *definitions.Definitions
}

// Queue gives the consumed queue as it is, or else as it will be declared or is described. If
// sure is false, nothing but the config speaks for its arguments. A type that AMQP has shown is
// proven, so definitions that give another are of a queue that has been replaced since.
func (k Knowledge) Queue() (_ definitions.Settings, sure bool) {
	planned, look := k.Plan.Queue, k.Found.Queue
	if listed, is := k.listed(planned.Name); is && (look.Type == "" || look.Type == listed.Type) {
		return k.settings(listed), true
	}
	q := definitions.Queue{Name: planned.Name, Type: look.Type, AutoDelete: look.AutoDelete, Arguments: asTable(planned.Arguments)}
	if look.Arguments != nil {
		q.Arguments = asTable(look.Arguments)
	}
	if k.Definitions != nil {
		q.Type = cmp.Or(q.Type, q.Arguments[typeArgument].Text(), k.Definitions.DefaultType)
	}
	return k.settings(q), look.Complete || !planned.Passive && cmp.Or(k.Found.Difference, k.Found.routing) == nil
}

// Side gives a wait or dead queue as it is, or else as it will be declared.
func (k Knowledge) Side(planned Queue) definitions.Settings {
	arguments := k.Found.Sides[planned.Name].Arguments
	listed, isListed := k.listed(planned.Name)
	// A quorum queue may have accepted a classic declare: see look.
	if isListed && (arguments == nil || arguments[typeArgument] == definitions.Classic && listed.Type == definitions.Quorum) {
		return k.settings(listed)
	}
	if arguments == nil {
		arguments = planned.Arguments
	}
	table := asTable(arguments)
	return k.settings(definitions.Queue{Name: planned.Name, Type: table[typeArgument].Text(), Arguments: table})
}

// Exists reports whether a wait or dead queue is known to have been made.
func (k Knowledge) Exists(planned Queue) bool {
	_, isListed := k.listed(planned.Name)
	return isListed || k.Found.Sides[planned.Name].Arguments != nil
}

// OwnersDead gives the config's dead_queue, if anything is known of it.
func (k Knowledge) OwnersDead() (_ definitions.Settings, known bool) {
	name, look := k.Plan.OwnersDead, k.Found.OwnersDead
	if name == "" {
		return definitions.Settings{}, false
	}
	if listed, is := k.listed(name); is {
		return k.settings(listed), true
	}
	return k.settings(definitions.Queue{Name: name, Type: look.Type, AutoDelete: look.AutoDelete, Arguments: asTable(look.Arguments)}), look.Complete
}

func (k Knowledge) settings(q definitions.Queue) definitions.Settings {
	return k.Definitions.Settings(q, k.IsVersion3())
}

func (k Knowledge) listed(name string) (q definitions.Queue, is bool) {
	if k.Definitions != nil {
		q, is = k.Definitions.Queues[name]
	}
	return q, is
}

// Version is RabbitMQ's, or empty if it is unknown.
func (k Knowledge) Version() string {
	if k.Definitions == nil {
		return k.Found.Version
	}
	return cmp.Or(k.Found.Version, k.Definitions.Version)
}

// IsVersion3 reports whether the broker is known to be older than RabbitMQ 4.
func (k Knowledge) IsVersion3() bool { return strings.HasPrefix(k.Version(), "3.") }

func asTable(arguments amqp.Table) definitions.Table {
	table := make(definitions.Table, len(arguments))
	for key, value := range arguments {
		table[key], _ = json.Marshal(value) // arguments come from the config or a refusal, and JSON has all their types
	}
	return table
}
