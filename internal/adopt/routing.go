package adopt

import (
	"strings"

	"amqp-supervisor/internal/definitions"
)

// router follows messages through the exchanges of one virtual host.
type router struct {
	exchanges map[string]*exchange
	keysInto  map[string][]keys // by queue, what its bindings take
}

type exchange struct {
	kind, alternate string
	bindings        []binding
}

type binding struct {
	keys
	destination string
	toExchange  bool
	most        certainty // maybe, where more than the key decides
}

// An export leaves out the exchanges that every virtual host has.
var builtIn = []definitions.Exchange{
	{Name: "amq.direct", Type: "direct"}, {Name: "amq.fanout", Type: "fanout"}, {Name: "amq.topic", Type: "topic"},
	{Name: "amq.headers", Type: "headers"}, {Name: "amq.match", Type: "headers"},
}

func newRouter(defs *definitions.Definitions) *router {
	r := &router{map[string]*exchange{}, map[string][]keys{}}
	for _, list := range [][]definitions.Exchange{builtIn, defs.Exchanges} {
		for _, e := range list {
			r.exchanges[e.Name] = &exchange{kind: e.Type, alternate: defs.AlternateExchange(e)}
		}
	}
	for _, listed := range defs.Bindings {
		source := r.exchanges[listed.Source]
		if source == nil || listed.Source == "" {
			continue
		}
		b := newBinding(source.kind, listed)
		if source.bindings = append(source.bindings, b); !b.toExchange {
			r.keysInto[b.destination] = append(r.keysInto[b.destination], b.keys)
		}
	}
	return r
}

func newBinding(kind string, listed definitions.Binding) binding {
	b := binding{anyKey, listed.Destination, listed.DestinationType == "exchange", surely}
	switch kind {
	case "direct":
		b.keys = exactly(listed.RoutingKey)
	case "topic":
		b.keys = pattern(listed.RoutingKey)
	case "fanout":
	case "headers":
		for name, value := range listed.Arguments {
			if name != "x-match" || !strings.HasPrefix(value.Text(), "all") {
				b.most = maybe
			}
		}
	default:
		b.most = maybe
	}
	return b
}

// route gives the names of the queues that a set of keys reaches from an exchange other than the default one.
func (r *router) route(start string, sent keys) map[string]certainty {
	reached, visited := map[string]certainty{}, map[string]certainty{}
	var visit func(name string, arrives certainty)
	visit = func(name string, arrives certainty) {
		e := r.exchanges[name]
		if e == nil || visited[name] >= arrives {
			return
		}
		visited[name] = arrives
		routed := never
		for _, b := range e.bindings {
			taken := min(b.takes(sent), b.most)
			switch routed = max(routed, taken); {
			case taken == never:
			case b.toExchange:
				visit(b.destination, min(arrives, taken))
			default:
				reached[b.destination] = max(reached[b.destination], min(arrives, taken))
			}
		}
		visit(e.alternate, min(arrives, surely-routed))
	}
	visit(start, surely)
	return reached
}
