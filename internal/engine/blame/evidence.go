package blame

import (
	"net/http"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// The requests that one crash breaks all end within this time.
	inquiryTime = 250 * time.Millisecond
	// After a crash, its suspects go alone at once if that takes no longer than this in all.
	// Otherwise they get one more try together, since most crashes are no message's fault.
	quickIsolation = 10 * time.Second
)

// inquiry collects what happens after a request goes unanswered, until its messages are judged.
type inquiry struct {
	since       time.Time // zero unless one is open
	startedThen uint64
	unanswered  int  // messages
	suspects    int  // of those, the ones that may have taken others along
	witnessed   bool // another request has shown how the handler is
	outage      bool
	handlerDown bool
}

// Finding is a Case with what the breaker needs to take it up again.
type Finding struct {
	Case
	TriedBefore bool // the message had drawn a hold or gone unanswered

	try            Try
	took           time.Duration // zero after a timeout, which says nothing of the work
	crashed        bool
	isSuspect      bool
	wasSingledOut  bool
	quickToIsolate bool
}

// Try is the request that the finding is about.
func (f *Finding) Try() Try { return f.try }

// Observe takes in the result for one message, and returns the evidence so far.
func (b *Breaker) Observe(t Try, h *History, r *delivery.Result, s Situation, now time.Time) Finding {
	if r.OtherAddresses && b.elsewhere.hasFailed(r) {
		everywhere := *r
		r, everywhere.OtherAddresses = &everywhere, false
	}
	f := Finding{try: t, TriedBefore: h.Tried(), Case: Case{
		Reach: r.Reach, Outcome: r.Outcome, Status: r.Status, Situation: s,
		Evidence: Evidence{Cost: 1, NoOverlap: !b.overlapped(t), OtherAddresses: r.OtherAddresses},
	}}
	if r.IsUnsendable() {
		return f
	}
	if t.Number > b.inquiry.startedThen {
		b.inquiry.witnessed = true
	}
	switch {
	case f.unanswered() && s.ChannelLost:
		// The message is being delivered again, and would count as two.
	case f.unanswered():
		b.observeSilence(&f, h, r, now)
	case f.held():
		b.observeHold(&f, h, r, now)
	default:
		b.observeAnswer(t, h, r.Outcome, now)
	}
	return f
}

func (b *Breaker) observeAnswer(t Try, h *History, outcome delivery.Outcome, now time.Time) {
	h.suspicion, h.singledOut = suspicion{}, false
	b.silence.end()
	b.answeredAt, b.inquiry.witnessed, b.refusals, b.elsewhere = now, true, refusals{}, elsewhere{}
	if t.Began.After(b.answeredBegan) {
		b.answeredBegan = t.Began
	}
	if t.Probe {
		b.hold, b.downAt = hold{}, b.started
	}
	switch {
	case isAccepted(outcome):
		if h.holds > 0 && h.failureMark > b.downAt {
			b.chanceUntil = b.started + chanceLasts
		}
		b.accepted, b.retries, *h = max(b.accepted, t.Number), 0, History{}
	case outcome == delivery.Retry && t.Number > b.accepted && t.Number != b.lastRetry:
		b.retries, b.lastRetry = b.retries+1, t.Number
	}
}

func (b *Breaker) observeHold(f *Finding, h *History, r *delivery.Result, now time.Time) {
	before := h.failureMark
	f.WasDown = b.State() == Down
	if r.Reach == delivery.Answered {
		if h.holds == 0 || b.accepted > before {
			h.holds = min(h.holds, 100) + 1
			f.HeldAgain = h.holds >= b.holdsToOwn(r)
		}
		h.suspicion, h.failureMark = suspicion{}, b.started
	}
	if !f.HeldAgain {
		b.refusals.add(f.try, now)
	}
	if b.stopsTheQueue(f, r, now) {
		b.hold.extend(f.try, r, before, h.failureMark, now)
		b.inquiry.handlerDown = true
	}
}

func (b *Breaker) stopsTheQueue(f *Finding, r *delivery.Result, now time.Time) bool {
	switch {
	case f.WasDown:
		return true
	case r.OtherAddresses:
		return false
	case f.HeldAgain:
		return r.Status == http.StatusBadGateway // the message may have crashed the handler behind its proxy
	default:
		return r.Reach == delivery.NotSent || r.RetryAfter > 0 || b.refusesAll(r, now)
	}
}

func (b *Breaker) observeSilence(f *Finding, h *History, r *delivery.Result, now time.Time) {
	t := f.try
	f.Cost += int(h.strikes)
	if r.SentTwice {
		f.Cost++
	}
	if !r.TimedOut {
		f.took = now.Sub(t.Began)
	}
	f.FirstTime, f.crashed, f.Pending = !h.unanswered, r.HandlerDown, true
	f.Crowded = b.isCrowded(t, r, now.Sub(t.Began))
	f.NeedsWitness = f.PrefetchFull && !h.madeWay && !f.crashed && !f.Batched

	// Was the handler working just before this try? A crash shows that it was up. Otherwise its latest result must have been an answer.
	answeredSince, wasWorking := h.silentIn != b.silence.number(), f.crashed || !t.Probe && !t.inSilence
	f.FailsAgain = !f.FirstTime && answeredSince && f.NoOverlap && wasWorking
	// A message is singled out once the handler has evidently worked for others while it failed this one.
	overtaken := b.overtook(t) && !f.crashed && !f.Batched
	f.wasSingledOut, h.singledOut = h.singledOut, h.singledOut || overtaken || f.FailsAgain

	// Such a message is no sign of an outage, unless it hangs alone: it may have left the handler stuck.
	// Nor are more messages than one, while another address has yet to be tried.
	signOfOutage := (!h.singledOut || f.FailsAgain && r.TimedOut) && (!r.OtherAddresses || b.silence.messages == 0)
	b.silence.add(answeredSince && signOfOutage, f.crashed, h.failureMark, b.started)
	h.unanswered, h.silentIn, h.failureMark = true, b.silence.number(), b.started

	if b.inquiry.since.IsZero() {
		b.inquiry = inquiry{since: now, startedThen: b.started}
	}
	b.inquiry.unanswered++
	// One that merely hangs while others are answered cannot be why they fail.
	if f.isSuspect = !r.TimedOut || !h.singledOut; f.isSuspect {
		b.inquiry.suspects++
	}
	b.inquiry.outage = b.inquiry.outage || b.silence.isOutage()
	allDown := f.crashed && !r.OtherAddresses
	b.inquiry.handlerDown = b.inquiry.handlerDown || allDown
	if b.inquiry.outage || allDown || b.State() == Down {
		b.hold.extend(t, r, 0, 0, now)
	}
	b.weigh(f, h)
}

func (b *Breaker) weigh(f *Finding, h *History) {
	f.Outage, f.HandlerDown = b.inquiry.outage, b.inquiry.handlerDown
	if f.Outage {
		h.singledOut = f.wasSingledOut // as an outage begins, any request may be overtaken
	}
	f.quickToIsolate = (f.Outage || f.HandlerDown) && !f.Crowded && max(b.longest, f.took)*time.Duration(b.inquiry.suspects) <= quickIsolation
}

// EvidenceAt is when messages that await evidence can be judged. ok is false while that
// depends on a witness, another request that is in flight or can start.
func (b *Breaker) EvidenceAt(hasWitness bool) (at time.Time, ok bool) {
	in := &b.inquiry
	return in.since.Add(inquiryTime), in.witnessed || in.outage || in.handlerDown || !hasWitness
}

// Conclude completes a finding with what has happened since.
func (b *Breaker) Conclude(f *Finding, h *History) {
	others := b.inquiry.suspects
	if f.isSuspect {
		others--
	}
	b.weigh(f, h)
	h.singledOut = h.singledOut || b.overtook(f.try) && !f.HandlerDown && !f.Outage
	// A witness that got no answer either excuses a first try.
	f.Pending, f.Company = false, others > 0 && !f.NoOverlap || f.FirstTime && b.inquiry.unanswered > 1 && !h.singledOut
	f.NeedsWitness = f.NeedsWitness && !b.inquiry.witnessed && !f.Company && !f.Outage && !f.HandlerDown
}

// CloseInquiry is for when no message awaits evidence.
func (b *Breaker) CloseInquiry() { b.inquiry = inquiry{} }

// Judge decides on a finding, and notes the action in the message's history.
func (b *Breaker) Judge(f *Finding, h *History) Action {
	action := Decide(f.Case)
	h.record(f, action)
	if action == DeadLetter && !h.singledOut && h.silentIn == b.silence.number() {
		b.silence.deadLettered(f.crashed)
	}
	return action
}
