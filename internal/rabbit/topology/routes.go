package topology

import (
	"slices"

	"amqp-supervisor/internal/rabbit/definitions"
)

// PlannedRoutes gives a virtual host's routes as they will be once its plans are applied, and any
// exchanges beside theirs. With nil definitions they hold only what the config makes.
func PlannedRoutes(defs *definitions.Definitions, more []Exchange, plans []*Plan) *definitions.Router {
	var queues []string
	var bindings []definitions.Binding
	planned := slices.Clone(more)
	for _, p := range plans {
		source := p.Source()
		if !source.Queue.Passive {
			queues = append(queues, source.Queue.Name)
		}
		if p.Dead != nil && !p.Dead.IsFallback() {
			queues = append(queues, p.Dead.Name)
		}
		planned = append(planned, source.Exchanges...)
		for _, b := range source.Bindings {
			bindings = append(bindings, definitions.Binding{
				Source: b.Exchange, Destination: source.Queue.Name, RoutingKey: b.RoutingKey, Arguments: asTable(b.Arguments),
			})
		}
	}
	var exchanges []definitions.Exchange
	for _, e := range distinct(planned) {
		for _, b := range e.Bindings {
			bindings = append(bindings, definitions.Binding{
				Source: b.Exchange, Destination: e.Name, DestinationType: "exchange", RoutingKey: b.RoutingKey, Arguments: asTable(b.Arguments),
			})
		}
		if !e.Passive {
			exchanges = append(exchanges, definitions.Exchange{Name: e.Name, Type: e.Type, Arguments: asTable(e.Arguments)})
		}
	}
	return defs.With(queues, exchanges, bindings)
}
