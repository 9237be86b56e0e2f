package main

import "amqp-supervisor/internal/observe/health"

// printRisks prints each risk once, although queues that share a dead queue all report its risks.
// A remedy for several risks is printed once too, after the last of them.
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
		out.line("%s: %s", label, r)
		if r.Remedy != "" && last[r.Remedy] == i {
			out.line("  remedy: %s", r.Remedy)
		}
	}
}
