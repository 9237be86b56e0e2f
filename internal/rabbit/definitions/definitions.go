// Package definitions models a virtual host: its queues, exchanges, bindings, policies and limits,
// as an export or the management API gives them. It answers two questions as RabbitMQ would, also
// for a queue that is not made yet: which [Settings] apply to a queue, and where a [Router] sends a
// routing key. It never talks to a broker.
package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"

	"amqp-supervisor/internal/config"
)

// The queue types.
const (
	Classic = config.TypeClassic
	Quorum  = config.TypeQuorum
	Stream  = "stream"
)

// Definitions are those of one virtual host. They do not change once they are shared.
type Definitions struct {
	VHost       string
	Version     string // RabbitMQ's, where the source tells
	DefaultType string // of a queue that is declared with none
	Queues      map[string]Queue
	Policies    []*Policy // operator policies too
	MaxQueues   int       // negative where there is no limit
	Router      *Router   // nil if the exchanges and bindings were not read
}

// New returns definitions with nothing in them.
func New(vhost string) *Definitions {
	return &Definitions{VHost: vhost, DefaultType: Classic, Queues: map[string]Queue{}, MaxQueues: -1}
}

// Queue is a queue as it was declared.
type Queue struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    Value  `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Arguments  Table  `json:"arguments"`
}

// Exchange is an exchange as it was declared.
type Exchange struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Arguments Table  `json:"arguments"`
}

// Binding leads from an exchange to a queue, or to another exchange.
type Binding struct {
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
}

// AddQueue adds a queue. The API gives no type for one whose node is down.
func (d *Definitions) AddQueue(q Queue) {
	if q.Type == "" {
		q.Type = cmp.Or(q.Arguments["x-queue-type"].Text(), Classic)
	}
	d.Queues[q.Name] = q
}

// SetDefaultType takes a virtual host's default_queue_type, which RabbitMQ 3 may give as "undefined".
func (d *Definitions) SetDefaultType(name string) {
	if name == Quorum || name == Stream {
		d.DefaultType = name
	}
}

// SetLimits takes a virtual host's limits.
func (d *Definitions) SetLimits(limits Table) {
	if most, limited := limits["max-queues"].Int(); limited {
		d.MaxQueues = int(most)
	}
}

// Table is a policy's definition or a queue's arguments.
type Table map[string]Value

// UnmarshalJSON also takes a list of pairs, which is how RabbitMQ writes some tables.
func (t *Table) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) {
		return json.Unmarshal(text, (*map[string]Value)(t))
	}
	var pairs [][2]Value
	err := json.Unmarshal(text, &pairs)
	*t = Table{}
	for _, pair := range pairs {
		(*t)[pair[0].Text()] = pair[1]
	}
	return err
}

// Value is the JSON of one setting. It is nil for one that is not set.
type Value json.RawMessage

// MarshalJSON gives the value as it was read.
func (v Value) MarshalJSON() ([]byte, error) { return json.RawMessage(v).MarshalJSON() }

// UnmarshalJSON keeps a copy of text.
func (v *Value) UnmarshalJSON(text []byte) error { return (*json.RawMessage)(v).UnmarshalJSON(text) }

// Int reports whether the value is a number. Templates write 1000000 as 1e+06, or in quotes.
func (v Value) Int() (_ int64, is bool) {
	var number json.Number
	if v == nil || json.Unmarshal(v, &number) != nil {
		return 0, false
	}
	n, err := number.Float64()
	return int64(min(n, 1<<53)), err == nil
}

// Bool reports whether the value is true or false, also in quotes.
func (v Value) Bool() (value, is bool) {
	text := string(bytes.Trim(v, `"`))
	return text == "true", text == "true" || text == "false"
}

// Text is empty for a value that is not a string.
func (v Value) Text() (text string) {
	if v != nil {
		_ = json.Unmarshal(v, &text) // leaves text empty
	}
	return text
}
