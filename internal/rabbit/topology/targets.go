package topology

import (
	"cmp"
	"slices"

	"amqp-supervisor/internal/config"
)

// LeftToTarget returns the exchange that a publish target has to declare itself, or nil: one that the config
// lists, in a virtual host where nothing else declares it. byVHost is from ExchangesByVHost.
func LeftToTarget(cfg *config.Config, byVHost map[string][]Exchange, t *config.PublishTarget) *Exchange {
	isItsOwn := func(e Exchange) bool { return e.Name == t.Exchange && !e.Passive }
	all := Exchanges(cfg)
	if i := slices.IndexFunc(all, isItsOwn); i >= 0 && !slices.ContainsFunc(byVHost[t.VHost], isItsOwn) {
		all[i].Bindings = nil // they are made where the exchange leads to a queue
		return &all[i]
	}
	return nil
}

// writesOf has the default exchange for any target, since telling clusters apart takes that.
func writesOf(targets []*config.PublishTarget) (exchanges []string) {
	for _, t := range targets {
		exchanges = append(exchanges, cmp.Or(t.Exchange, defaultExchange), defaultExchange)
	}
	return exchanges
}
