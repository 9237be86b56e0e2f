package blame

import (
	"net/http"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
)

const (
	// Up to this many messages in a row may each crash the handler and be dead-lettered. The next
	// makes it an outage. Without this, a second bad message would hold an ordered queue for good.
	maxCrashersInARow = 3
	// Once a message has crashed the handler this often with no other tried in between, the others
	// that went unanswered are out of reach, as at another replica, and no longer count.
	crashesToStandAlone = 3
	// Many bad messages that hang together look like an outage each time. But no outage comes back
	// this often just for the same message, or less often for one that is known to be bad.
	strikesToOwnOutage         = 10
	strikesToOwnOutageKnownBad = 3
)

// unansweredRun is the requests that have got no answer since the handler's last answer other than
// a hold. It is an outage once it has different messages.
type unansweredRun struct {
	ended      uint64 // how many runs came before it
	messages   int    // different ones that count towards an outage
	dead       int    // of those, the dead-lettered
	crashers   int    // dead-lettered messages that crashed the handler, and no longer count
	latestMark uint64 // History.failureMark of the latest message
	crashes    int    // by that message, in a row
}

func (u *unansweredRun) id() uint64     { return u.ended + 1 }
func (u *unansweredRun) isOutage() bool { return u.messages > 1 }
func (u *unansweredRun) end()           { *u = unansweredRun{ended: u.id()} }

// add notes an unanswered try. The marks are the message's failureMark before and after it.
func (u *unansweredRun) add(counts, crashed bool, markBefore, markAfter uint64) {
	if counts {
		u.messages++
	}
	switch {
	case !crashed:
		u.crashes = 0
	case markBefore == u.latestMark:
		u.crashes++
	default:
		u.crashes = 1
	}
	u.latestMark = markAfter
	if u.crashes >= crashesToStandAlone {
		u.messages = min(u.messages, u.dead+1)
	}
}

// deadLettered notes the end of a message that counts.
func (u *unansweredRun) deadLettered(crashed bool) {
	if crashed && u.crashers+1 < maxCrashersInARow {
		u.messages--
		u.crashers++
	} else {
		u.dead++
	}
}

// observeUnanswered takes in a timeout or a broken connection. Either the handler is down, or the message breaks it.
func (b *Breaker) observeUnanswered(f *Finding, h *History, trouble *message.Trouble, r *delivery.Result, now time.Time) {
	t := f.try
	took := now.Sub(t.Began)
	f.Cost += int(h.uncharged)
	if r.SentTwice {
		f.Cost++
	}
	ranOutOfTime := b.ranOutOfTime(r, took)
	// A gateway that says 504 at once has not waited for the handler, so no other request can be the cause.
	isQuick504 := r.Status == http.StatusGatewayTimeout && !ranOutOfTime
	f.broke = !ranOutOfTime && !isQuick504
	if f.broke {
		f.took = took
	}
	f.Pending = true
	f.FirstTime = !h.unanswered
	f.crashed = r.HandlerDown
	f.Overloaded = b.isOverloadTimeout(t, r, took)
	f.NeedsComparison = f.PrefetchFull && f.FirstTime && !f.crashed && !f.Batched

	// Was the handler working just before this try? Not if another message had gone unanswered: it may
	// have been frozen. Nor during a hold, unless a crash shows that it had come back.
	wasWorking := !t.afterNoAnswer && (!t.Probe || f.crashed)
	newToRun := h.runID != b.unanswered.id()
	f.FailsAgain = !f.FirstTime && newToRun && f.NoOverlap && wasWorking
	struckOut := b.strike(f, trouble, r)
	if struckOut && isQuick504 || f.KnownBad && !h.Tried() {
		h.outlier = true
	}
	if struckOut && isQuick504 {
		f.Pending = false // how other requests fare could add nothing
	}
	f.Own = !f.Batched && (trouble.Strikes >= strikesToOwnOutage || f.KnownBad && trouble.Strikes >= strikesToOwnOutageKnownBad)
	f.wasOutlier = h.outlier
	if f.FailsAgain || b.isOvertaken(t) && !f.crashed && !f.Batched {
		h.outlier = true
	}

	b.unanswered.add(newToRun && b.isSignOfOutage(f, h, r), f.crashed, h.failureMark, b.started)
	h.unanswered = true
	h.runID = b.unanswered.id()
	h.failureMark = b.started

	// An outlier that merely hangs cannot be why other requests fail.
	f.isSuspect = f.broke || !h.outlier
	allDown := f.crashed && !r.OtherAddresses
	b.addToIncident(f, allDown, now)
	b.addToRun(f, trouble, r, h.outlier, now)
	if allDown {
		b.hold.extend(t, r, 0, 0, now)
	}
	b.applyIncident(f, h)
}

func (b *Breaker) isSignOfOutage(f *Finding, h *History, r *delivery.Result) bool {
	switch {
	case r.OtherAddresses && b.unanswered.messages > 0:
		return false // another address has yet to be tried
	case h.outlier:
		// It was expected to fail. But if it hangs and nothing passes it, it may have frozen the handler, and
		// the next message must not pay for that. Only the first counts, or outliers alone would make an outage.
		return r.TimedOut && !b.isOvertaken(f.try) && b.unanswered.messages == 0
	default:
		return true
	}
}
