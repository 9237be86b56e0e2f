package main

import (
	"context"
	"fmt"
	"slices"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// checkedHost is one virtual host's part of a config, and what check has learnt of it.
type checkedHost struct {
	vhost     string
	named     bool           // in the output, since the config goes beyond the URLs' virtual host
	cfg       *config.Config // with this virtual host's queues alone
	exchanges []topology.Exchange
	plans     []topology.Plan
	found     []topology.Found
	defs      *definitions.Definitions // nil where policies are unknown
	unread    error                    // why they are, although they were asked for
	api       *managementAPI           // shared by all virtual hosts
}

func splitByVHost(cfg *config.Config) (hosts []*checkedHost) {
	home, vhosts, unbound := cfg.Broker.VHost(), cfg.VHosts(), topology.Unbound(cfg)
	if len(unbound) > 0 && !slices.Contains(vhosts, home) {
		vhosts = append(vhosts, home)
	}
	api := &managementAPI{API: management.New(&cfg.Broker)}
	for _, vhost := range vhosts {
		h := &checkedHost{vhost: vhost, named: len(vhosts) > 1 || vhost != home, cfg: cfg.In(vhost), api: api}
		bound := topology.Bound(h.cfg)
		for _, e := range topology.Exchanges(cfg) {
			isUnbound := slices.ContainsFunc(unbound, func(u topology.Exchange) bool { return u.Name == e.Name })
			if slices.Contains(bound, e.Name) || isUnbound && vhost == home {
				h.exchanges = append(h.exchanges, e)
			}
		}
		for i := range h.cfg.Queues {
			h.plans = append(h.plans, topology.For(&h.cfg.Queues[i], cfg.Exchanges))
		}
		h.found = make([]topology.Found, len(h.plans))
		hosts = append(hosts, h)
	}
	return hosts
}

func (h *checkedHost) printHeading(out terminal) {
	if h.named {
		out.line("Virtual host %q:", h.vhost)
	}
}

// check compares the config with what can be learnt of the broker, and returns each problem.
func (h *checkedHost) check(ctx context.Context, out terminal, connect bool) (problems []error) {
	var refused error
	if connect {
		refused = checkBroker(ctx, out, h)
	}
	if connect && h.defs == nil {
		h.api.read(ctx, h)
	}
	for _, err := range []error{refused, h.unread, checkRisks(out, h)} {
		if err != nil && h.named {
			err = fmt.Errorf("virtual host %q: %w", h.vhost, err)
		}
		problems = append(problems, err)
	}
	return problems
}

func (h *checkedHost) plannedRoutes() *definitions.Router {
	plans := make([]*topology.Plan, len(h.plans))
	for i := range h.plans {
		plans[i] = &h.plans[i]
	}
	return topology.PlannedRoutes(h.defs, h.exchanges, plans)
}
