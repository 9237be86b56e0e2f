package main

import (
	"iter"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/rabbit/topology"
)

// dueQueues yields those of the targets that take delayed messages, each with its plan.
func (h *checkedHost) dueQueues() iter.Seq2[*config.Queue, topology.Plan] {
	return func(yield func(*config.Queue, topology.Plan) bool) {
		for _, t := range h.targets {
			if due := t.DueQueue(); t.MaxDelay > 0 && !yield(due, topology.ForDelays(due)) {
				return
			}
		}
	}
}

// plansWithDelays has the queues' plans first. One wait queue of a target stands for all, since they take the same permissions.
func (h *checkedHost) plansWithDelays() []topology.Plan {
	plans := append([]topology.Plan{}, h.plans...)
	for _, plan := range h.dueQueues() {
		plan.Waits = plan.Waits[:1]
		plans = append(plans, plan)
	}
	return plans
}

func (h *checkedHost) delayRisks() (risks []health.Risk) {
	for due, plan := range h.dueQueues() {
		known := topology.Knowledge{Plan: &plan, Found: new(topology.Found), Definitions: h.defs}
		risks = append(risks, risk.FindForDelays(risk.Evidence{Knowledge: known, Config: due, VHost: h.vhost})...)
	}
	return risks
}

func printDelays(out terminal, t *config.PublishTarget) {
	if t.MaxDelay == 0 {
		return
	}
	due := t.DueQueue()
	out.line("  queue %s, for delays of up to %s", due.ID(), config.InLargestUnit(t.MaxDelay))
	out.line("  queues %s and %sDELAY, when first needed", due.DeadQueue(), due.Name+config.DelayInfix)
}
