package health

import "time"

// Publishing is the state of a publish target that can publish. Any other is in a state that a queue can be in too.
const Publishing State = "ready"

// TargetStates lists every state of a publish target.
var TargetStates = []State{Publishing, Connecting, Refused, Blocked, Moving, Stalled}

// TargetReport is all that is shown of a publish target.
type TargetReport struct {
	Name     string       `json:"name"`
	State    State        `json:"state"`
	Reason   string       `json:"reason"`
	Status   Status       `json:"status"`
	Since    time.Time    `json:"since"`
	Exchange string       `json:"exchange,omitempty"`
	Queue    string       `json:"queue,omitempty"`
	VHost    string       `json:"vhost"`
	InFlight int          `json:"in_flight"`
	Counts   TargetCounts `json:"counts"`
	Delayed  DelayReport  `json:"delayed"`

	// Tried says that the broker has been asked about it once.
	Tried bool `json:"-"`
}

// TargetCounts count a target's answers since the process began.
type TargetCounts struct {
	Published    uint64 `json:"published"`    // 201
	Invalid      uint64 `json:"invalid"`      // 400 and 413
	Unauthorized uint64 `json:"unauthorized"` // 401
	Unroutable   uint64 `json:"unroutable"`   // 422
	Unavailable  uint64 `json:"unavailable"`  // 503
	Unknown      uint64 `json:"unknown"`      // 504
}

// AddTargets completes a report of the queues. As with a queue, one target that is refused must not block a rollout.
func (r *Report) AddTargets(targets []TargetReport) {
	r.Publish = targets
	isOfUse := len(r.Queues) > 0
	for i := range targets {
		t := &targets[i]
		r.Status = r.Status.Worse(t.Status)
		r.Ready = r.Ready && t.Tried
		isOfUse = isOfUse || t.State != Connecting && t.State != Refused
	}
	r.Ready = r.Ready && isOfUse
}
