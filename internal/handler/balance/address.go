package balance

import (
	"hash/maphash"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	failuresToLeaveOut = 3
	// The gaps between the trials of an address that is left out.
	firstGap   = 250 * time.Millisecond
	longestGap = 10 * time.Second
)

// address is one instance of a handler, and how it has fared since it last showed that it works.
type address struct {
	ip       netip.Addr
	inFlight atomic.Int32 // atomic, so that the only address can accept a request without a lock
	turn     uint64       // the number of its latest request
	trials   int          // requests in flight that began while it was left out
	breakEnd time.Time    // by its Retry-After
	failures
}

// failures is a run of failures at one address. The zero value is none.
type failures struct {
	count       int
	latest      time.Time
	message     uint64 // the fingerprint of the latest
	reason      string
	unreachable bool          // the latest made no connection
	gap         time.Duration // zero unless they have it left out
	nextTrial   time.Time
}

func (a *address) hasFailed() bool { return a.count > 0 }

func (a *address) isOnBreak(now time.Time) bool { return now.Before(a.breakEnd) }

func (a *address) isLeftOut() bool { return a.gap > 0 }

func (a *address) isDue(now time.Time) bool { return !now.Before(a.nextTrial) }

// load counts a failure as in flight for a moment more, or failing fast would attract requests.
func (a *address) load(now time.Time) int {
	load := int(a.inFlight.Load())
	if a.hasFailed() && !a.isLeftOut() && now.Sub(a.latest) < firstGap {
		load += a.count
	}
	return load
}

// succeed brings the address back, unless it has asked for a break.
func (a *address) succeed(now time.Time) {
	if !a.isOnBreak(now) {
		a.failures = failures{}
	}
}

// fail records a failure of c's request. othersWork says that another address has not failed.
func (a *address) fail(c choice, m *delivery.Message, r *delivery.Result, othersWork bool, now time.Time) {
	// One message that fails again says nothing new about the address.
	if message := fingerprint(m); message != a.message || !hasFailedBefore(m) {
		a.count, a.message = a.count+1, message
	}
	a.latest, a.reason = now, r.Reason

	down := r.Reach == delivery.NotSent || r.HandlerDown
	// Retry answers from every address are about the messages, or a bad deploy.
	mayBeMessages := r.Reach == delivery.Answered && r.Outcome == delivery.Retry && !othersWork
	switch {
	case asksForBreak(r):
		a.breakEnd = now.Add(r.Break())
		a.gap, a.nextTrial = firstGap, a.breakEnd
	case c.trial && a.isLeftOut(), !a.isLeftOut() && (down || a.count >= failuresToLeaveOut && !mayBeMessages):
		gap := max(firstGap, a.gap) // it does not grow while all fail, so all are back soon after the first
		if othersWork {
			took := now.Sub(c.began) // the trial of an address that hangs is dear
			gap = min(max(firstGap, 2*a.gap, took), longestGap)
		}
		a.gap, a.nextTrial = gap, now.Add(gap)
	}
}

func isFailure(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold || r.Outcome == delivery.Retry
}

// asksForBreak reports whether one instance wants to be left alone.
func asksForBreak(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold && r.RetryAfter > 0 && r.Status == http.StatusServiceUnavailable
}

// speaksForAll reports whether the break that r asks for is the whole service's, as by a rate limit.
func speaksForAll(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold && r.RetryAfter > 0 && !asksForBreak(r)
}

var seed = maphash.MakeSeed()

// fingerprint recognises a message after its way through a wait queue.
func fingerprint(m *delivery.Message) uint64 {
	return maphash.String(seed, m.MessageID) + 31*maphash.Bytes(seed, m.Body)
}

func hasFailedBefore(m *delivery.Message) bool {
	return m.FailedAt.IsValid() || m.Attempts > 0 || m.Deferrals > 0
}
