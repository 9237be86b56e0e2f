package definitions

import (
	"slices"
	"strings"
)

// Router follows messages through the exchanges of one virtual host. It does not change, so it is
// safe for concurrent use.
type Router struct {
	exchanges map[string]*exchange
	keysInto  map[string][]Keys // by queue, what its bindings take
	queues    map[string]Queue
	base      *Router // is asked for what these three lack; see With
}

type exchange struct {
	kind, alternate string
	bindings        []binding
	// The same bindings again, so that one key need not be tried against thousands.
	byKey    map[string][]binding
	patterns []binding
}

func newExchange(kind, alternate string, bindings []binding) *exchange {
	e := &exchange{kind: kind, alternate: alternate, byKey: map[string][]binding{}}
	for _, b := range bindings {
		e.bind(b)
	}
	return e
}

func (e *exchange) bind(b binding) {
	e.bindings = append(e.bindings, b)
	if b.keys.IsPattern() {
		e.patterns = append(e.patterns, b)
	} else {
		key := b.keys.String()
		e.byKey[key] = append(e.byKey[key], b)
	}
}

// candidates are the bindings that may take some of the keys.
func (e *exchange) candidates(sent Keys) []binding {
	if sent.IsPattern() {
		return e.bindings
	}
	return slices.Concat(e.byKey[sent.String()], e.patterns)
}

type binding struct {
	keys        Keys
	destination string
	toExchange  bool
	atMost      Certainty // Maybe, where more than the key decides
}

func (b *binding) takes(sent Keys) Certainty { return min(b.keys.takes(sent), b.atMost) }

// An export leaves out the exchanges that every virtual host has.
var builtIn = []Exchange{
	{Name: "amq.direct", Type: "direct"}, {Name: "amq.fanout", Type: "fanout"}, {Name: "amq.topic", Type: "topic"},
	{Name: "amq.headers", Type: "headers"}, {Name: "amq.match", Type: "headers"},
}

// SetRoutes takes the exchanges and bindings. The policies and queues must be there already.
func (d *Definitions) SetRoutes(exchanges []Exchange, bindings []Binding) {
	d.Router = d.newRouter(nil, d.Queues, slices.Concat(builtIn, exchanges), bindings)
}

// With gives the routes as they will be once more has been declared, and leaves d as it is. Where
// d is nil or its routes were not read, they hold only what is given here.
func (d *Definitions) With(queues []string, exchanges []Exchange, bindings []Binding) *Router {
	if d == nil {
		d = New("")
	}
	base := d.Router
	if base == nil {
		base = d.newRouter(nil, d.Queues, builtIn, nil)
	}
	named := make(map[string]Queue, len(queues))
	for _, name := range queues {
		named[name] = Queue{Name: name}
	}
	return d.newRouter(base, named, exchanges, bindings)
}

func (d *Definitions) newRouter(base *Router, queues map[string]Queue, exchanges []Exchange, bindings []Binding) *Router {
	r := &Router{exchanges: map[string]*exchange{}, keysInto: map[string][]Keys{}, queues: queues, base: base}
	for _, e := range exchanges {
		if !r.HasExchange(e.Name) {
			r.exchanges[e.Name] = newExchange(e.Type, d.alternateExchange(e), nil)
		}
	}
	for _, listed := range bindings {
		source := r.exchange(listed.Source)
		if source == nil {
			continue
		}
		if r.exchanges[listed.Source] == nil { // the base's is shared
			source = newExchange(source.kind, source.alternate, source.bindings)
			r.exchanges[listed.Source] = source
		}
		b := newBinding(source.kind, listed)
		source.bind(b)
		if !b.toExchange {
			r.keysInto[b.destination] = append(r.keysInto[b.destination], b.keys)
		}
	}
	return r
}

func (r *Router) exchange(name string) *exchange {
	if e := r.exchanges[name]; e != nil || r.base == nil {
		return e
	}
	return r.base.exchange(name)
}

func (r *Router) hasQueue(name string) bool {
	_, exists := r.queues[name]
	return exists || r.base != nil && r.base.hasQueue(name)
}

func newBinding(kind string, listed Binding) binding {
	b := binding{keys: Pattern("#"), destination: listed.Destination, toExchange: listed.DestinationType == "exchange", atMost: Surely}
	switch kind {
	case "direct":
		b.keys = Exactly(listed.RoutingKey)
	case "topic":
		b.keys = Pattern(listed.RoutingKey)
	case "fanout":
	case "headers":
		for name, value := range listed.Arguments {
			if name != "x-match" || !strings.HasPrefix(value.Text(), "all") {
				b.atMost = Maybe
			}
		}
	default:
		b.atMost = Maybe
	}
	return b
}

// SurelyRoutes reports whether a message with that key, whatever its headers, reaches at least one
// queue that exists. It is false for nil definitions, and where the routes were not read.
func (d *Definitions) SurelyRoutes(exchange, key string) bool {
	return d != nil && d.Router != nil && d.Router.Delivers(exchange, Exactly(key), func(string) bool { return true })
}

// KeysInto lists the keys that a queue's bindings take.
func (r *Router) KeysInto(queue string) []Keys {
	if r.base == nil {
		return r.keysInto[queue]
	}
	return slices.Concat(r.base.KeysInto(queue), r.keysInto[queue])
}

// Delivers reports whether every one of the keys reaches some queue for which counts is true.
func (r *Router) Delivers(start string, sent Keys, counts func(queue string) bool) bool {
	if start == "" {
		return !sent.IsPattern() && r.hasQueue(sent.String()) && counts(sent.String())
	}
	known := map[string]bool{}
	var delivers func(name string) bool
	delivers = func(name string) bool {
		e := r.exchange(name)
		if answer, visited := known[name]; visited || e == nil {
			return answer
		}
		known[name] = false // for a cycle of exchanges
		// The alternate exchange gets only what no binding has taken.
		someAreLost := false
		for _, b := range e.candidates(sent) {
			taken := b.takes(sent)
			if taken == Never {
				continue
			}
			arrives := r.hasQueue(b.destination) && counts(b.destination)
			if b.toExchange {
				arrives = delivers(b.destination)
			}
			if arrives && taken == Surely {
				known[name] = true
				return true
			}
			someAreLost = someAreLost || !arrives
		}
		known[name] = !someAreLost && delivers(e.alternate)
		return known[name]
	}
	return delivers(start)
}

// Reach gives the names of the queues that a set of keys reaches from an exchange.
func (r *Router) Reach(start string, sent Keys) map[string]Certainty {
	if start == "" {
		return map[string]Certainty{sent.String(): Surely}
	}
	reached := map[string]Certainty{}
	visited := map[string]Certainty{}
	var visit func(name string, arrives Certainty)
	visit = func(name string, arrives Certainty) {
		e := r.exchange(name)
		if e == nil || visited[name] >= arrives {
			return
		}
		visited[name] = arrives
		routed := Never
		for _, b := range e.candidates(sent) {
			taken := b.takes(sent)
			routed = max(routed, taken)
			switch {
			case taken == Never:
			case b.toExchange:
				visit(b.destination, min(arrives, taken))
			default:
				reached[b.destination] = max(reached[b.destination], min(arrives, taken))
			}
		}
		// The alternate exchange gets the rest: all, some or none.
		visit(e.alternate, min(arrives, Surely-routed))
	}
	visit(start, Surely)
	return reached
}

// HasExchange reports whether an exchange exists.
func (r *Router) HasExchange(name string) bool { return name == "" || r.exchange(name) != nil }
