package health

import "fmt"

// Risk is a setting on the broker that can lose or delay messages.
type Risk struct {
	Queue          string `json:"queue"` // the consumed queue, or one of its wait or dead queues
	Policy         string `json:"policy,omitempty"`
	OperatorPolicy bool   `json:"operator_policy,omitempty"`
	Loses          bool   `json:"loses_messages"`
	Effect         string `json:"effect"`
	Remedy         string `json:"remedy,omitempty"`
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
