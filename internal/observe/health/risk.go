package health

import "fmt"

// Risk is a setting on the broker that can lose or delay messages.
type Risk struct {
	Queue          string   `json:"queue"` // the consumed queue, or one of its wait or dead queues
	Policy         string   `json:"policy,omitempty"`
	OperatorPolicy bool     `json:"operator_policy,omitempty"`
	Loses          bool     `json:"loses_messages"`
	Setting        string   `json:"setting,omitempty"` // the key of the policy, or the argument without its x-
	Effect         string   `json:"effect"`
	Remedy         string   `json:"remedy,omitempty"`
	Override       Override `json:"-"` // the remedy in its parts, where a policy is the cause
}

// Override is a policy that takes the place of a harmful one on some queues.
type Override struct {
	Command                   string // that sets it, with its options
	Name, Pattern, Definition string
}

// String leaves the remedy out.
func (r Risk) String() string {
	switch {
	case r.Policy == "":
		return fmt.Sprintf("queue %q: %s", r.Queue, r.Effect)
	case r.OperatorPolicy:
		return fmt.Sprintf("queue %q, operator policy %q: %s", r.Queue, r.Policy, r.Effect)
	default:
		return fmt.Sprintf("queue %q, policy %q: %s", r.Queue, r.Policy, r.Effect)
	}
}
