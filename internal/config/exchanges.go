package config

import (
	"maps"
	"slices"
)

// Each queue makes the bindings that lead to it again and again, so a long chain of exchanges multiplies.
const maxUpstreamBindings = 100_000

// ExchangeIndex finds exchanges by name.
type ExchangeIndex struct {
	all       []Exchange
	positions map[string]int
}

// IndexExchanges takes exchanges with distinct names.
func IndexExchanges(all []Exchange) ExchangeIndex {
	positions := make(map[string]int, len(all))
	for i, e := range all {
		positions[e.Name] = i
	}
	return ExchangeIndex{all, positions}
}

// Feeding lists the exchanges from which the config's bindings lead to a queue.
func (x ExchangeIndex) Feeding(q *Queue) []Exchange {
	if !q.Declare {
		return nil
	}
	return x.Upstream(sources(q.Bindings))
}

// Upstream lists the named exchanges, and those from which bindings lead to them, in the config's
// order. Those that the config does not list are left out.
func (x ExchangeIndex) Upstream(names []string) (found []Exchange) {
	reached := map[int]bool{}
	for pending := slices.Clone(names); len(pending) > 0; pending = pending[1:] {
		if position, isListed := x.positions[pending[0]]; isListed && !reached[position] {
			reached[position] = true
			pending = append(pending, sources(x.all[position].Bindings)...)
		}
	}
	for _, position := range slices.Sorted(maps.Keys(reached)) {
		found = append(found, x.all[position])
	}
	return found
}

func sources(bindings []Binding) (exchanges []string) {
	for _, b := range bindings {
		exchanges = append(exchanges, b.Exchange)
	}
	return exchanges
}

func (r *report) validateBindings(path string, bindings []Binding) {
	for i, binding := range bindings {
		at := index(path, i)
		r.checkName(at+".exchange", binding.Exchange)
		r.checkLength(at+".routing_key", binding.RoutingKey)
		r.checkArgumentsSize(at+".arguments", binding.Arguments)
	}
}

func (r *report) validateExchangeBindings(path string, e *Exchange) {
	r.validateBindings(path, e.Bindings)
	for i, binding := range e.Bindings {
		switch at := index(path, i) + ".exchange"; {
		case binding.Exchange == e.Name:
			r.add(at, "is the exchange itself; name the one that messages come from")
		case binding.Exchange == "amq.default", e.Name == "amq.default":
			r.add(at, "the broker allows no binding from or to the default exchange; use another")
		}
	}
}

func (r *report) checkUpstreamBindings(cfg *Config) {
	exchanges := IndexExchanges(cfg.Exchanges)
	count := 0
	for i := range cfg.Queues {
		for _, e := range exchanges.Feeding(&cfg.Queues[i]) {
			count += len(e.Bindings)
		}
		if count > maxUpstreamBindings {
			r.add("exchanges", "their bindings, counted once for each queue that they lead to, are more than %d; "+
				"use patterns, or leave some to the broker's definitions", maxUpstreamBindings)
			return
		}
	}
}
