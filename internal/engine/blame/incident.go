package blame

import "time"

const (
	// The requests that one crash breaks all end within this time.
	incidentTime = 250 * time.Millisecond
	// After a crash, its suspects go alone at once if that takes no longer than this in all.
	// Otherwise they get one more try together, since most crashes are no message's fault.
	quickIsolation = 10 * time.Second
)

// incident collects what happens from when a request goes unanswered until its messages are judged.
// Whether a message is to blame depends on how the others fare.
type incident struct {
	since         time.Time // zero unless one is open
	startedBefore uint64    // requests
	unanswered    int       // messages
	suspects      int       // of those, the ones that may have taken others along
	compared      bool      // another request has shown how the handler is
	outage        bool
	handlerDown   bool
}

func (b *Breaker) addToIncident(f *Finding, handlerDown bool, now time.Time) {
	in := &b.incident
	if in.since.IsZero() {
		*in = incident{since: now, startedBefore: b.started}
	}
	in.unanswered++
	if f.isSuspect {
		in.suspects++
	}
	in.outage = in.outage || b.unanswered.isOutage()
	in.handlerDown = in.handlerDown || handlerDown
}

// applyIncident copies what the incident has shown so far into a finding.
func (b *Breaker) applyIncident(f *Finding, h *History) {
	// A request that began during an outage may have hung in it, even if that is over by now.
	f.Outage = b.incident.outage || f.try.inOutage && !f.crashed
	f.HandlerDown = b.incident.handlerDown
	if f.Outage {
		h.outlier = f.wasOutlier // as an outage begins, any request may be overtaken
	}
	oneByOne := max(b.longest, f.took) * time.Duration(b.incident.suspects)
	f.quickToIsolate = f.broke && (f.crashed || !f.try.inOutage) && (f.Outage || f.HandlerDown) && oneByOne <= quickIsolation
}

// EvidenceAt is when the messages that await evidence can be judged. ok is false while that waits
// for another request to compare with. canCompare says that one is in flight or can start.
func (b *Breaker) EvidenceAt(canCompare bool) (at time.Time, ok bool) {
	in := &b.incident
	return in.since.Add(incidentTime), in.compared || in.outage || in.handlerDown || !canCompare
}

// Conclude completes a finding that awaits evidence with what has happened since.
func (b *Breaker) Conclude(f *Finding, h *History) {
	b.applyIncident(f, h)
	handlerFailed := f.Outage || f.HandlerDown
	if b.isOvertaken(f.try) && !handlerFailed {
		h.outlier = true
	}
	otherSuspects := b.incident.suspects
	if f.isSuspect {
		otherSuspects--
	}
	besideSuspects := otherSuspects > 0 && !f.NoOverlap
	// For a first try it is enough that any other message got no answer either, even afterwards.
	firstOfSeveral := f.FirstTime && b.incident.unanswered > 1 && !h.outlier
	f.OthersUnanswered = besideSuspects || firstOfSeveral
	if b.incident.compared || f.OthersUnanswered || handlerFailed {
		f.NeedsComparison = false
	}
	f.Pending = false
}

// CloseIncident ends the incident. Call it when no message awaits evidence.
func (b *Breaker) CloseIncident() { b.incident = incident{} }
