package blame

import (
	"cmp"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
)

// Finding is a Case, with what the breaker needs to take it up again once more is known.
type Finding struct {
	Case
	TriedBefore bool // the message had drawn a hold or gone unanswered

	try   Try
	ended time.Time

	// Of an unanswered try.
	took           time.Duration // zero after a timeout, which says nothing of the work
	broke          bool          // its connection did, which is no timeout
	crashed        bool          // the handler was down right afterwards
	isSuspect      bool          // it may have taken other requests along
	wasOutlier     bool          // before this try
	quickToIsolate bool          // all suspects can go alone within quickIsolation
}

// Try is the request that the finding is about.
func (f *Finding) Try() Try { return f.try }

// Observe takes in the result for one message, and returns the evidence so far.
func (b *Breaker) Observe(t Try, h *History, trouble *message.Trouble, r *delivery.Result, s Situation, now time.Time) Finding {
	if r.OtherAddresses && b.failovers.areExhausted(r) {
		ofAllAddresses := *r
		ofAllAddresses.OtherAddresses = false
		r = &ofAllAddresses
	}
	f := Finding{try: t, ended: now, TriedBefore: h.Tried() || trouble.Strikes > 0, Case: Case{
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
		b.observeUnanswered(&f, h, trouble, r, now)
	case r.IsRefusal():
		b.observeRefusal(&f, h, r, now)
	case f.drewHold():
		b.observeTurnedAway(&f, h, trouble, r, now)
	case f.Outcome == delivery.Retry:
		b.observeAnswer(t, h, now)
		b.observeRetry(&f, trouble, r, now)
	case isAccepted(f.Outcome):
		b.observeAccepted(t, h, trouble)
		b.observeAnswer(t, h, now)
	default:
		b.observeAnswer(t, h, now)
	}
	return f
}

// observeAnswer takes in any answer but a hold. It shows that the handler is up.
func (b *Breaker) observeAnswer(t Try, h *History, now time.Time) {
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
	if t.Probe && !b.run.isTooLong() {
		b.endHold()
	}
}

func (b *Breaker) observeAccepted(t Try, h *History, trouble *message.Trouble) {
	refusedAtRandom := h.holds > 0 && h.failureMark > b.holdEndedAt && !t.Probe
	if refusedAtRandom || trouble.Strikes > 0 {
		b.flakyUntil = b.started + flakyRequests
	}
	if t.Number > b.accepted {
		b.accepted = t.Number
		b.acceptedBegan = t.Began
	}
	b.run = run{}
	*h = History{}
	*trouble = message.Trouble{}
}

// Judge decides on a finding, and notes the action in the message's history.
func (b *Breaker) Judge(f *Finding, h *History, trouble *message.Trouble) Action {
	action := Decide(f.Case)
	h.record(f, action)
	if action == DeadLetter && !h.outlier && h.runID == b.unanswered.id() {
		b.unanswered.deadLettered(f.crashed)
	}
	failsAmongAccepted := f.Own && !f.Outage || f.unanswered() && (h.outlier || f.Own) && action.costsAttempts() || f.Overloaded && !f.FirstTime
	if failsAmongAccepted && !f.Batched {
		trouble.FailingSince = cmp.Or(trouble.FailingSince, f.ended.UnixMilli())
	}
	// Outside an outage, a message that got no answer is judged by how its next try fares, which must not wait.
	mustGoOn := f.unanswered() && !f.Outage && action != AwaitEvidence || action == Isolate
	if action.costsAttempts() || mustGoOn {
		trouble.Strikes = 0
	}
	if action == Resend && trouble.Strikes > 0 && !b.run.Since.IsZero() {
		b.run.IsHold = true
	}
	return action
}
