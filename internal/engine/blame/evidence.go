package blame

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// Finding is a Case, with what the breaker needs to take it up again once more is known.
type Finding struct {
	Case
	TriedBefore bool // the message had drawn a hold or gone unanswered

	try Try

	// Of an unanswered try.
	took           time.Duration // zero after a timeout, which says nothing of the work
	crashed        bool          // the handler was down right afterwards
	isSuspect      bool          // it may have taken other requests along
	wasOutlier     bool          // before this try
	quickToIsolate bool          // all suspects can go alone within quickIsolation
}

// Try is the request that the finding is about.
func (f *Finding) Try() Try { return f.try }

// Observe takes in the result for one message, and returns the evidence so far.
func (b *Breaker) Observe(t Try, h *History, r *delivery.Result, s Situation, now time.Time) Finding {
	if r.OtherAddresses && b.failovers.areExhausted(r) {
		ofAllAddresses := *r
		ofAllAddresses.OtherAddresses = false
		r = &ofAllAddresses
	}
	f := Finding{try: t, TriedBefore: h.Tried(), Case: Case{
		Reach: r.Reach, Outcome: r.Outcome, Status: r.Status, Situation: s,
		Evidence: Evidence{Cost: 1, NoOverlap: !b.overlapped(t), OtherAddresses: r.OtherAddresses},
	}}
	if r.IsUnsendable() {
		return f
	}
	if t.Number > b.incident.startedBefore {
		b.incident.compared = true
	}
	switch {
	case f.unanswered() && s.ChannelLost:
		// The message is being delivered again, and would count as two.
	case f.unanswered():
		b.observeUnanswered(&f, h, r, now)
	case f.held():
		b.observeHold(&f, h, r, now)
	default:
		b.observeAnswer(t, h, r.Outcome, now)
	}
	return f
}

// observeAnswer takes in any answer but a hold. It shows that the handler is up.
func (b *Breaker) observeAnswer(t Try, h *History, outcome delivery.Outcome, now time.Time) {
	h.noAnswer = noAnswer{}
	h.outlier = false
	b.unanswered.end()
	b.refusals = refusals{}
	b.failovers = failovers{}
	b.incident.compared = true
	b.answeredAt = now
	if t.Began.After(b.answeredBegan) {
		b.answeredBegan = t.Began
	}
	if t.Probe {
		b.hold = hold{}
		b.holdEndedAt = b.started
	}
	switch {
	case isAccepted(outcome):
		refusedAtRandom := h.holds > 0 && h.failureMark > b.holdEndedAt
		if refusedAtRandom {
			b.flakyUntil = b.started + flakyRequests
		}
		b.accepted = max(b.accepted, t.Number)
		b.retries = 0
		*h = History{}
	case outcome == delivery.Retry && t.Number > b.accepted && t.Number != b.lastRetry:
		b.retries++
		b.lastRetry = t.Number
	}
}

// Judge decides on a finding, and notes the action in the message's history.
func (b *Breaker) Judge(f *Finding, h *History) Action {
	action := Decide(f.Case)
	h.record(f, action)
	if action == DeadLetter && !h.outlier && h.runID == b.unanswered.id() {
		b.unanswered.deadLettered(f.crashed)
	}
	return action
}
