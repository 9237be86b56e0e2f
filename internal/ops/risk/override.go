package risk

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"amqp-supervisor/internal/observe/health"
)

// The broker compiles a pattern to 64 KiB at most, at about two bytes for a character.
const longestPattern = 16 << 10

// PolicyRemedy ends all the risks that come from the policies of one name.
type PolicyRemedy struct {
	Policy         string `json:"policy"`
	OperatorPolicy bool   `json:"operator_policy,omitempty"`
	Remedy         string `json:"remedy"`
}

func commandFor(o health.Override) string {
	return fmt.Sprintf("%s %s %s %s", o.Command, Quote(o.Name), Quote(o.Pattern), Quote(o.Definition))
}

// RemediesByPolicy joins the remedies of many queues into a few commands for each policy.
func RemediesByPolicy(risks []health.Risk) []PolicyRemedy {
	var policies []PolicyRemedy
	overrides := map[PolicyRemedy][]health.Override{}
	for _, r := range risks {
		if r.Policy == "" {
			continue
		}
		policy := PolicyRemedy{Policy: r.Policy, OperatorPolicy: r.OperatorPolicy}
		if overrides[policy] == nil {
			policies = append(policies, policy)
		}
		overrides[policy] = append(overrides[policy], r.Override)
	}
	for i, policy := range policies {
		var commands []string
		for _, o := range merge(overrides[policy]) {
			commands = append(commands, commandFor(o))
		}
		policies[i].Remedy = strings.Join(commands, " &&\n")
	}
	return policies
}

// merge makes one override of those that differ only in their queues.
func merge(overrides []health.Override) (merged []health.Override) {
	seen := map[health.Override]bool{}
	for _, o := range overrides {
		if seen[o] {
			continue
		}
		seen[o] = true
		i := slices.IndexFunc(merged, func(m health.Override) bool {
			return m.Command == o.Command && m.Definition == o.Definition && len(m.Pattern)+len(o.Pattern) < longestPattern
		})
		if i < 0 {
			merged = append(merged, o)
			continue
		}
		merged[i].Pattern += "|" + o.Pattern
		merged[i].Name = ""
	}
	for i, o := range merged {
		// It is named for its queues, so that a later remedy for others does not replace it.
		if o.Name == "" {
			hash := sha256.Sum256([]byte(o.Pattern))
			merged[i].Name = fmt.Sprintf("supervisor-%x", hash[:4])
		}
	}
	return merged
}
