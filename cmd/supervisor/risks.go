package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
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

// managementAPI is the API as one run of check uses it.
type managementAPI struct {
	*management.API // nil where there is none
	// absent is why the default address has given no reading. That fails no check.
	absent error
}

func (a *managementAPI) read(ctx context.Context, h *checkedHost) {
	// An address that does not answer would make each virtual host wait in turn.
	if a.API == nil || a.absent != nil && !management.IsRefusal(a.absent) {
		return
	}
	reading, err := a.Read(ctx, h.vhost, h.queues)
	switch {
	case err == nil:
		h.defs, h.unread = reading.Definitions, nil
	case a.IsDefault():
		a.absent = err
	default:
		h.unread = fmt.Errorf("cannot read the management API: %w", err)
	}
}

// checkRisks prints what the broker would do to the queues' messages.
func checkRisks(out terminal, h *checkedHost) error {
	plans, found, defs := h.plans, h.found, h.defs
	var risks []health.Risk
	var problems []error
	routes := sync.OnceValue(h.plannedRoutes)
	for i := range plans {
		known := topology.Knowledge{Plan: &plans[i], Found: &found[i], Definitions: defs}
		if q, _ := known.Queue(); q.Type == definitions.Stream {
			problems = append(problems, fmt.Errorf("queue %q: %w", q.Name, topology.ErrStream))
			continue
		}
		risks = append(risks, risk.Find(risk.Evidence{Knowledge: known, Config: h.queues[i], VHost: h.vhost, Routes: routes}, time.Now())...)
	}
	printRisks(out, risks)
	if slices.ContainsFunc(risks, func(r health.Risk) bool { return r.Loses }) {
		problems = append(problems, errors.New("messages can be lost on this broker; see the risks above"))
	}
	if defs == nil {
		out.line("Policies were not checked: that takes --connect with broker.management.url, or --definitions FILE.")
		if h.api.absent != nil {
			out.line("  The management API's usual address gave no reading: %s", h.api.absent)
		}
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

// printRisks gives each risk once, although queues may share a dead queue, and a remedy after the
// last of the risks that it ends.
func printRisks(out terminal, all []health.Risk) {
	var risks []health.Risk
	seen := map[health.Risk]bool{}
	for _, r := range all {
		if !seen[r] {
			seen[r] = true
			risks = append(risks, r)
		}
	}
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
