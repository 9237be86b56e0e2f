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

// readExport gives each virtual host its definitions. It fails only if the export has none of
// them. One that it lacks is reported later, under that virtual host's heading.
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
		defs, err := export.In(h.vhost)
		if err != nil {
			h.defsErr = fmt.Errorf("cannot use %s: %w", path, err)
			continue
		}
		h.defs = defs
	}
	if slices.ContainsFunc(hosts, func(h *checkedHost) bool { return h.defsErr == nil }) {
		return nil
	}
	return hosts[0].defsErr
}

// managementAPI is the API as one run of check uses it.
type managementAPI struct {
	*management.API // nil where there is none
	// defaultErr is why the default address gave no reading. That does not fail the check.
	defaultErr error
}

func (a *managementAPI) read(ctx context.Context, h *checkedHost) {
	// An address that does not answer would make each virtual host wait in turn.
	if a.API == nil || (a.defaultErr != nil && !management.IsRefusal(a.defaultErr)) {
		return
	}
	reading, err := a.Read(ctx, h.vhost, h.queues)
	switch {
	case err == nil:
		h.defs = reading.Definitions
		h.defsErr = nil
	case a.IsDefault():
		a.defaultErr = err
	default:
		h.defsErr = fmt.Errorf("cannot read the management API: %w", err)
	}
}

// checkRisks prints what the broker would do to the queues' messages.
func checkRisks(out terminal, h *checkedHost) error {
	var risks []health.Risk
	var problems []error
	routes := sync.OnceValue(h.plannedRoutes)
	for i := range h.plans {
		known := topology.Knowledge{Plan: &h.plans[i], Found: &h.found[i], Definitions: h.defs}
		if err := known.CheckType(); err != nil {
			problems = append(problems, err)
			continue
		}
		risks = append(risks, risk.Find(risk.Evidence{Knowledge: known, Config: h.queues[i], VHost: h.vhost, Routes: routes}, time.Now())...)
	}
	risks = append(risks, h.delayRisks()...)
	printRisks(out, risks)
	if slices.ContainsFunc(risks, func(r health.Risk) bool { return r.Loses }) {
		problems = append(problems, errors.New("messages can be lost on this broker; see the risks above"))
	}
	if h.defs == nil {
		out.line("Policies were not checked: that takes --connect with broker.management.url, or --definitions FILE.")
		if h.api.defaultErr != nil {
			out.line("  The management API's usual address gave no reading: %s", h.api.defaultErr)
		}
		return errors.Join(problems...)
	}
	for _, p := range h.defs.Policies {
		if p.Unreadable() {
			out.line("warning: policy %q was not checked, since its pattern %q cannot be read here", p.Name, p.Pattern)
		}
	}
	out.line("Policies were checked: %d in the virtual host.", len(h.defs.Policies))
	return errors.Join(append(problems, checkQueueLimit(h.plans, h.defs))...)
}

func checkQueueLimit(plans []topology.Plan, defs *definitions.Definitions) error {
	missing := 0
	for i := range plans {
		for _, q := range slices.Concat([]topology.Queue{plans[i].Source().Queue}, plans[i].GroupQueues(), plans[i].WaitAndDeadQueues()) {
			if _, exists := defs.Queues[q.Name]; !exists && !q.Passive {
				missing++
			}
		}
	}
	if missing > 0 && defs.MaxQueues >= 0 && len(defs.Queues)+missing > defs.MaxQueues {
		return fmt.Errorf("the config needs %d more queues, but the virtual host has %d of its limit of %d (max-queues)",
			missing, len(defs.Queues), defs.MaxQueues)
	}
	return nil
}
