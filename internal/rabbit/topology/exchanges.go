package topology

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// Exchanges lists all exchanges of a config.
func Exchanges(cfg *config.Config) []Exchange { return exchanges(cfg.Exchanges) }

// Unbound lists the exchanges that are in no queue's plan, and those that they are bound to.
func Unbound(cfg *config.Config) []Exchange {
	index := config.IndexExchanges(cfg.Exchanges)
	return exchanges(index.Upstream(unplanned(cfg, index)))
}

func unplanned(cfg *config.Config, index config.ExchangeIndex) (names []string) {
	isPlanned := map[string]bool{}
	for i := range cfg.Queues {
		for _, e := range index.Feeding(&cfg.Queues[i]) {
			isPlanned[e.Name] = true
		}
	}
	for _, e := range cfg.Exchanges {
		if !isPlanned[e.Name] {
			names = append(names, e.Name)
		}
	}
	return names
}

// ExchangesByVHost puts each exchange into every virtual host where it leads to a queue.
// The Unbound ones are in the URLs' virtual host.
func ExchangesByVHost(cfg *config.Config) map[string][]Exchange {
	index := config.IndexExchanges(cfg.Exchanges)
	names := map[string][]string{cfg.Broker.VHost(): unplanned(cfg, index)}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		for _, e := range index.Feeding(q) {
			names[q.VHost] = append(names[q.VHost], e.Name)
		}
	}
	byVHost := map[string][]Exchange{}
	for vhost := range names {
		if there := index.Upstream(names[vhost]); len(there) > 0 {
			byVHost[vhost] = exchanges(there)
		}
	}
	return byVHost
}

func exchanges(listed []config.Exchange) (planned []Exchange) {
	for _, e := range listed {
		planned = append(planned, Exchange{
			Name: e.Name, Type: e.Type, Durable: e.Durable, Passive: !e.Declare, Arguments: table(e.Arguments), Bindings: bindings(e.Bindings),
		})
	}
	return planned
}

func bindings(listed []config.Binding) (planned []Binding) {
	for _, b := range listed {
		planned = append(planned, Binding{b.Exchange, b.RoutingKey, table(b.Arguments)})
	}
	return planned
}

// distinct keeps the first exchange of each name.
func distinct(all []Exchange) []Exchange {
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(e Exchange) bool {
		isRepeat := seen[e.Name]
		seen[e.Name] = true
		return isRepeat
	})
}

var bindingHints = hints{
	amqp.NotFound:      "list it under exchanges, or have its owner declare it",
	amqp.AccessRefused: "grant the permissions that `supervisor check` lists",
}

// Bind makes one of its Bindings.
func (e Exchange) Bind(ch Declarer, b Binding) error {
	err := ch.BindExchange(e.Name, b.Exchange, b.RoutingKey, b.Arguments)
	return explain(err, fmt.Sprintf("binding of exchange %q to exchange", e.Name), b.Exchange, bindingHints)
}
