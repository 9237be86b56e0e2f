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
	named     bool // the output names it, since the config has others than the URLs' own
	broker    *config.Broker
	queues    []*config.Queue
	targets   []*config.PublishTarget
	exchanges []topology.Exchange
	plans     []topology.Plan          // one for each queue
	found     []topology.Found         // likewise
	defs      *definitions.Definitions // nil where policies are unknown
	defsErr   error                    // why they could not be read
	api       *managementAPI           // shared by all virtual hosts
}

func splitByVHost(cfg *config.Config) []*checkedHost {
	home := cfg.Broker.VHost()
	vhosts := cfg.AllVHosts()
	queues := cfg.QueuesByVHost()
	exchanges := topology.ExchangesByVHost(cfg)
	if !slices.Contains(vhosts, home) && len(exchanges[home]) > 0 {
		vhosts = append(vhosts, home)
	}
	plans := map[string][]topology.Plan{}
	for i, plan := range topology.Plans(cfg) {
		vhost := cfg.Queues[i].VHost
		plans[vhost] = append(plans[vhost], plan)
	}
	api := &managementAPI{API: management.New(&cfg.Broker)}
	var hosts []*checkedHost
	for _, vhost := range vhosts {
		hosts = append(hosts, &checkedHost{
			vhost:     vhost,
			named:     len(vhosts) > 1 || vhost != home,
			broker:    &cfg.Broker,
			queues:    queues[vhost],
			exchanges: exchanges[vhost],
			plans:     plans[vhost],
			found:     make([]topology.Found, len(plans[vhost])),
			api:       api,
		})
	}
	for _, h := range hosts {
		h.addTargets(cfg)
	}
	return hosts
}

func (h *checkedHost) printHeading(out terminal) {
	if h.named {
		out.line("Virtual host %q:", h.vhost)
	}
}

// check compares the config with what can be learnt of the broker, and returns each problem.
func (h *checkedHost) check(ctx context.Context, out terminal, options checkOptions) (problems []error) {
	var refused error
	if options.connect {
		refused = checkBroker(ctx, out, h, options.verbose)
	}
	if options.connect && h.defs == nil {
		h.api.read(ctx, h)
	}
	for _, err := range []error{refused, h.defsErr, checkRisks(out, h)} {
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
