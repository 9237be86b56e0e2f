package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"amqp-supervisor/internal/definitions"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/management"
	"amqp-supervisor/internal/risk"
	"amqp-supervisor/internal/topology"
)

// readExport gives each virtual host its definitions. Where the export has only some of them,
// the others say so in their turn.
func readExport(path string, hosts []*checkedHost) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	export, err := definitions.ParseExport(file)
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", path, err)
	}
	for _, h := range hosts {
		if h.defs, err = export.In(h.vhost); err != nil {
			h.defs, h.unread = nil, fmt.Errorf("cannot use %s: %w", path, err)
		}
	}
	if slices.ContainsFunc(hosts, func(h *checkedHost) bool { return h.unread == nil }) {
		return nil
	}
	return hosts[0].unread
}

func readManagement(ctx context.Context, h *checkedHost) (*definitions.Definitions, error) {
	reading, err := management.Read(ctx, h.cfg, h.vhost)
	if err != nil {
		return nil, fmt.Errorf("cannot read the management API: %w", err)
	}
	return reading.Definitions, nil
}

// checkRisks prints what the broker would do to the queues' messages.
func checkRisks(out terminal, h *checkedHost) error {
	cfg, plans, found, defs := h.cfg, h.plans, h.found, h.defs
	var risks []health.Risk
	var problems []error
	bound := topology.Bound(cfg)
	for i := range plans {
		known := topology.Knowledge{Plan: &plans[i], Found: &found[i], Definitions: defs}
		if q, _ := known.Queue(); q.Type == definitions.Stream {
			problems = append(problems, fmt.Errorf("queue %q: %w", q.Name, topology.ErrStream))
			continue
		}
		risks = append(risks, risk.Find(risk.Evidence{Knowledge: known, Config: &cfg.Queues[i], VHost: h.vhost, BoundByConfig: bound}, time.Now())...)
	}
	printRisks(out, risks)
	if slices.ContainsFunc(risks, func(r health.Risk) bool { return r.Loses }) {
		problems = append(problems, errors.New("messages can be lost on this broker; see the risks above"))
	}
	if defs == nil {
		out.line("Policies were not checked: that takes --connect with broker.management.url, or --definitions FILE.")
		return errors.Join(problems...)
	}
	for _, p := range defs.Policies {
		if p.Unreadable() {
			out.line("warning: policy %q was not checked, since its pattern %q cannot be read here", p.Name, p.Pattern)
		}
	}
	out.line("Policies were checked: %d in the virtual host.", len(defs.Policies))
	return errors.Join(append(problems, checkQueueLimit(plans, defs))...)
}

func checkQueueLimit(plans []topology.Plan, defs *definitions.Definitions) error {
	missing := 0
	for i := range plans {
		for _, q := range append([]topology.Queue{plans[i].Queue}, plans[i].WaitAndDeadQueues()...) {
			if _, exists := defs.Queues[q.Name]; !exists && !q.Passive {
				missing++
			}
		}
	}
	if missing > 0 && defs.MaxQueues >= 0 && len(defs.Queues)+missing > defs.MaxQueues {
		return fmt.Errorf("the config needs %d more queues, but the virtual host has %d of its limit of %d (max-queues)", missing, len(defs.Queues), defs.MaxQueues)
	}
	return nil
}

// printRisks gives a remedy once, after the last of the risks that it ends.
func printRisks(out terminal, risks []health.Risk) {
	last := map[string]int{}
	for i, r := range risks {
		last[r.Remedy] = i
	}
	for i, r := range risks {
		label := "risk"
		if r.Loses {
			label = "risk of loss"
		}
		if out.line("%s: %s", label, r); r.Remedy != "" && last[r.Remedy] == i {
			out.line("  remedy: %s", r.Remedy)
		}
	}
}
