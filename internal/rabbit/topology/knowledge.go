package topology

import (
	"cmp"
	"encoding/json"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/definitions"
)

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
	planned := k.Plan.Queue
	info := k.Found.Queue
	if listed, is := k.listed(planned.Name); is && (info.Type == "" || info.Type == listed.Type) {
		return k.settings(listed), true
	}
	q := definitions.Queue{Name: planned.Name, Type: info.Type, AutoDelete: info.AutoDelete, Arguments: asTable(planned.Arguments)}
	if info.Arguments != nil {
		q.Arguments = asTable(info.Arguments)
	}
	if k.Definitions != nil {
		q.Type = cmp.Or(q.Type, q.Arguments[typeArgument].Text(), k.Definitions.DefaultType)
	}
	isAsDeclared := !planned.Passive && k.Found.Difference == nil && k.Found.routingRefusal == nil
	return k.settings(q), info.Complete || isAsDeclared
}

// Side gives a wait or dead queue as it is, or else as it will be declared.
func (k Knowledge) Side(planned Queue) definitions.Settings {
	arguments := k.Found.Sides[planned.Name].Arguments
	listed, isListed := k.listed(planned.Name)
	// A quorum queue may have accepted a classic declare: see discover.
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
	name := k.Plan.OwnersDead
	if name == "" {
		return definitions.Settings{}, false
	}
	if listed, is := k.listed(name); is {
		return k.settings(listed), true
	}
	info := k.Found.OwnersDead
	q := definitions.Queue{Name: name, Type: info.Type, AutoDelete: info.AutoDelete, Arguments: asTable(info.Arguments)}
	return k.settings(q), info.Complete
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
