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
const maxStrikes = 3

// History is what a message has been through, beyond the attempts that its headers count.
// The zero value is a message that has not failed.
type History struct {
	// failureMark is how many requests had started when it last drew a hold or no answer. It orders
	// probes, and tells whether two failures in a row were of the same message.
	failureMark uint64
	silentIn    uint64 // the number of the silence in which it last went unanswered
	suspicion
	singledOut bool  // the handler has worked for others while it failed this one
	holds      uint8 // hold answers, each after another message was accepted
	Isolation  Isolation
}

// suspicion is that the message keeps the handler from answering. Any answer to it ends that.
type suspicion struct {
	unanswered bool
	strikes    uint8 // unanswered tries that have cost nothing yet
	madeWay    bool  // it has been to the back of its queue, so that another message could be tried
}

// Tried reports whether the message has drawn a hold or gone unanswered.
func (h *History) Tried() bool { return h.failureMark != 0 }

// record notes what was done about a try.
func (h *History) record(f *Finding, action Action) {
	charged := action == Retry || action == DeadLetter
	switch {
	case action == AwaitEvidence:
	case action == Isolate && f.Status == http.StatusBadGateway && !f.NoOverlap:
		h.Isolation = Alone
	case action == Isolate:
		h.Isolation = max(h.Isolation, Unbatched)
	case f.unanswered():
		if charged {
			h.strikes = 0
		} else if !f.try.inOutage || f.crashed {
			h.strikes = uint8(min(f.Cost, maxStrikes))
		}
		h.madeWay = h.madeWay || action == Resend && f.NeedsWitness
		h.Isolation = max(h.Isolation, Unbatched)
		if h.strikes > 1 || charged && f.crashed || !charged && f.quickToIsolate {
			h.Isolation = Alone
		}
	case (charged || action == Defer) && (!f.held() || h.Isolation != Alone):
		*h = History{} // after its delay, a hold has to be shown to be its own again
	}
}
