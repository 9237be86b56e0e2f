package fair

import (
	"time"

	"amqp-supervisor/internal/engine/blame"
)

const (
	// After this many refusals in a row, with no request left in flight, a key is held.
	refusalsToHold = 3
	// A slowed key may have one more request in flight for each five that are accepted.
	growthPerAccepted = 0.2
	// It is no longer slowed once it has left this many places unused.
	unusedToRecover = 4
	// A hold that is shorter is more likely a quota than an outage.
	lastingHold = 2 * time.Second
	// After this many other failures in a row, a key gets only this part of the window.
	failuresToSlow = 3
	slowedShare    = 4
)

// Verdict is what a result says of a key.
type Verdict uint8

const (
	// Neutral says nothing: the handler was not reached, or has turned one message down for good.
	Neutral Verdict = iota
	// Accepted is an ack or a later.
	Accepted
	// Failed is an answer such as 500 or 404, or a broken connection.
	Failed
	// TimedOut has kept a place in the window from other keys for long.
	TimedOut
	// Refused is an answer such as 429 or 503.
	Refused
)

// Result is how a message's request ended.
type Result struct {
	Verdict    Verdict
	Reason     string
	Took       time.Duration // the message's share of the request
	RetryAfter time.Duration
	Window     int // the queue's
}

// pace is how one key's failures limit it. The zero value does not.
type pace struct {
	failures  int  // in a row
	refusals  int  // in a row
	isDown    bool // those are enough for a hold, and it has had more than one message meanwhile
	reason    string
	limit     float64 // on requests in flight; 0 for none
	heldSince time.Time
	nextProbe time.Time
	gap       time.Duration
}

func (p *pace) isFailing() bool { return p.failures > 0 || p.limit > 0 }
func (p *pace) isHeld() bool    { return !p.heldSince.IsZero() }

func (p *pace) isHeldForLong(now time.Time) bool {
	return p.isHeld() && latest(p.nextProbe, now).Sub(p.heldSince) >= lastingHold
}

func (p *pace) admits(inFlight int) bool { return p.limit == 0 || inFlight < int(p.limit) }

// end takes the result of a request, which inFlight no longer includes.
func (p *pace) end(r Result, inFlight int, now time.Time) {
	switch r.Verdict {
	case Neutral:
		return
	case Accepted:
		p.accept(inFlight, now)
		return
	case Failed:
		p.refusals = 0
		p.isDown = false
		p.endHold()
		if p.failures+1 >= failuresToSlow {
			p.limit = float64(max(inFlight, r.Window/slowedShare, 1))
		}
	case TimedOut:
		p.limit = float64(max(inFlight, 1))
	case Refused:
		p.limit = float64(max(inFlight, 1))
		p.refusals++
		if r.RetryAfter > 0 || p.refusals >= refusalsToHold && inFlight == 0 {
			p.extendHold(r.RetryAfter, now)
		}
	}
	p.failures++
	p.reason = r.Reason
}

func (p *pace) accept(inFlight int, now time.Time) {
	p.failures = 0
	p.refusals = 0
	p.isDown = false
	if p.limit > 0 {
		p.limit += growthPerAccepted
	}
	// A request from before the hold says nothing against a Retry-After.
	if p.nextProbe.After(now) {
		return
	}
	// An outage says nothing of how many requests the handler can take.
	if p.isHeldForLong(now) || p.limit > float64(inFlight+unusedToRecover) {
		p.limit = 0
	}
	p.endHold()
}

func (p *pace) extendHold(retryAfter time.Duration, now time.Time) {
	if !p.isHeld() {
		p.heldSince = now
	}
	p.gap = blame.NextProbeGap(p.gap)
	if retryAfter > 0 {
		p.nextProbe = latest(p.nextProbe, now.Add(retryAfter))
	} else {
		p.nextProbe = latest(p.nextProbe, now.Add(p.gap))
	}
}

func (p *pace) endHold() {
	p.heldSince = time.Time{}
	p.gap = 0
}

// IsFailing reports whether the ticket's key has been failing, so that another failure says nothing of the handler.
func (ticket *Ticket[M]) IsFailing() bool { return ticket.key.pace.isFailing() }

// IsDown reports whether the ticket's key is refused as a whole, and not just in one message.
func (ticket *Ticket[M]) IsDown() bool { return ticket.key.pace.isDown }

// IsHeld reports whether the ticket's key has been held for longer than a quota would explain.
func (ticket *Ticket[M]) IsHeld(now time.Time) bool { return ticket.key.pace.isHeldForLong(now) }

// ForgetFailures is for a new handler.
func (t *Turns[M]) ForgetFailures(now time.Time) {
	t.held = 0
	for _, k := range t.keys {
		k.leaveHeap()
		k.pace = pace{}
		t.schedule(k, now)
	}
}
