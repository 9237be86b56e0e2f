package topology

import (
	"slices"

	"amqp-supervisor/internal/config"
)

// Exchanges lists all exchanges of a config.
func Exchanges(cfg *config.Config) []Exchange {
	var all []Exchange
	for _, e := range cfg.Exchanges {
		all = append(all, exchange(e))
	}
	return all
}

// Unbound lists the exchanges that are in no queue's plan.
func Unbound(cfg *config.Config) []Exchange {
	boundIn := vhostsThatBind(cfg)
	return slices.DeleteFunc(Exchanges(cfg), func(e Exchange) bool { return len(boundIn[e.Name]) > 0 })
}

// ExchangesByVHost puts each exchange into every virtual host where a queue is bound to it.
// An unbound one is in the URLs' virtual host.
func ExchangesByVHost(cfg *config.Config) map[string][]Exchange {
	boundIn := vhostsThatBind(cfg)
	home := cfg.Broker.VHost()
	byVHost := map[string][]Exchange{}
	for _, e := range Exchanges(cfg) {
		for vhost := range boundIn[e.Name] {
			byVHost[vhost] = append(byVHost[vhost], e)
		}
		if len(boundIn[e.Name]) == 0 {
			byVHost[home] = append(byVHost[home], e)
		}
	}
	return byVHost
}

// vhostsThatBind gives, by an exchange's name, the set of virtual hosts where a queue is bound to it.
func vhostsThatBind(cfg *config.Config) map[string]map[string]bool {
	boundIn := map[string]map[string]bool{}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		for name := range boundTo(q) {
			if boundIn[name] == nil {
				boundIn[name] = map[string]bool{}
			}
			boundIn[name][q.VHost] = true
		}
	}
	return boundIn
}

// boundTo is the set of exchanges that the supervisor binds a queue to.
func boundTo(q *config.Queue) map[string]bool {
	if !q.Declare {
		return nil
	}
	names := make(map[string]bool, len(q.Bindings))
	for _, b := range q.Bindings {
		names[b.Exchange] = true
	}
	return names
}

func exchange(e config.Exchange) Exchange {
	return Exchange{Name: e.Name, Type: e.Type, Durable: e.Durable, Passive: !e.Declare, Arguments: table(e.Arguments)}
}
