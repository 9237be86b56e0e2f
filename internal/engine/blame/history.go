package blame

import "net/http"

// Isolation is how far a message is kept from others.
type Isolation uint8

// The degrees of isolation.
const (
	Together  Isolation = iota
	Unbatched           // in a request of its own
	Alone               // with no other request in flight
)

// Unanswered tries are charged once their message turns out to be the cause. An outage may
// have added some that were not its fault, so only this many are.
const maxUncharged = 3

// History is what a message has been through, beyond the attempts that its headers count.
// The zero value is a message that has not failed.
type History struct {
	Isolation Isolation

	// failureMark is how many requests had started when it last drew a hold or no answer. It orders
	// probes, and tells whether two failures in a row were of the same message.
	failureMark uint64
	runID       uint64 // of the unansweredRun in which it last went unanswered
	outlier     bool   // the handler has worked for other messages while it left this one unanswered
	holds       uint8  // refusals, each after another message was accepted
	noAnswer
}

// noAnswer is what is kept of a message's unanswered tries. Any answer to the message clears it.
type noAnswer struct {
	unanswered bool
	uncharged  uint8 // tries that have cost no attempt yet
}

// Tried reports whether the message has drawn a hold or gone unanswered.
func (h *History) Tried() bool { return h.failureMark != 0 }

// record notes what was done about a try.
func (h *History) record(f *Finding, action Action) {
	switch {
	case action == AwaitEvidence:
	case action == Isolate && f.Status == http.StatusBadGateway && !f.NoOverlap:
		h.Isolation = Alone
	case action == Isolate:
		h.Isolation = max(h.Isolation, Unbatched)
	case f.unanswered():
		h.recordUnanswered(f, action)
	case f.drewHold() && h.Isolation == Alone:
		// It may crash the handler behind a proxy, so it goes on alone.
	case action.costsAttempts() || action == Defer:
		*h = History{} // after its delay, a hold has to be shown to be its own again
	}
}

func (h *History) recordUnanswered(f *Finding, action Action) {
	charged := action.costsAttempts()
	switch {
	case charged:
		h.uncharged = 0
	case f.try.inOutage && !f.crashed:
		// A try that began during an outage is never charged, unless the handler came back and crashed on it.
	default:
		h.uncharged = uint8(min(f.Cost, maxUncharged))
	}
	h.Isolation = max(h.Isolation, Unbatched)
	mayHarmOthers := f.isSuspect || f.broke
	if h.uncharged > 1 && mayHarmOthers || charged && f.crashed || !charged && f.quickToIsolate {
		h.Isolation = Alone
	}
}
