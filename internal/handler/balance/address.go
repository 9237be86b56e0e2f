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
	// An address that is left out gets a trial request now and then. These bound the backoff between trials.
	minBackoff = 250 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// address is one instance of a handler, and how it has fared since it last showed that it works.
type address struct {
	ip       netip.Addr
	inFlight atomic.Int32 // atomic, so that the only address can accept a request without a lock
	turn     uint64       // the set's turn when it was last picked
	trials   int          // requests in flight that began while it was left out
	breakEnd time.Time    // until when its Retry-After has asked to be left alone
	failures
}

// failures is a run of failures at one address. The zero value is none.
type failures struct {
	count       int
	latest      time.Time
	message     uint64 // the fingerprint of the message that failed last
	reason      string
	unreachable bool          // the latest request could not connect
	backoff     time.Duration // zero unless the address is left out
	nextTrial   time.Time
}

func (a *address) hasFailed() bool { return a.count > 0 }

func (a *address) isOnBreak(now time.Time) bool { return now.Before(a.breakEnd) }

func (a *address) isLeftOut() bool { return a.backoff > 0 }

func (a *address) isDue(now time.Time) bool { return !now.Before(a.nextTrial) }

// load counts recent failures as requests in flight. Otherwise an address that fails fast would look idle, and get the most requests.
func (a *address) load(now time.Time) int {
	load := int(a.inFlight.Load())
	if a.hasFailed() && !a.isLeftOut() && now.Sub(a.latest) < minBackoff {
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
		a.count++
		a.message = message
	}
	a.latest = now
	a.reason = r.Reason

	down := r.Reach == delivery.NotSent || r.HandlerDown
	// If every address answers with a retry status, the cause is the messages or a bad deploy, and leaving one out does not help.
	mayBeMessages := r.Reach == delivery.Answered && r.Outcome == delivery.Retry && !othersWork
	failsOften := a.count >= failuresToLeaveOut && !mayBeMessages
	switch {
	case asksForBreak(r):
		a.breakEnd = now.Add(r.CappedRetryAfter())
		a.backoff = minBackoff
		a.nextTrial = a.breakEnd
	case c.trial && a.isLeftOut(), !a.isLeftOut() && (down || failsOften):
		// The backoff grows only while another address works. After a full outage, all are then back soon.
		backoff := max(minBackoff, a.backoff)
		if othersWork {
			took := now.Sub(c.began) // a trial that hangs holds up a worker, so the next waits at least as long
			backoff = min(max(minBackoff, 2*a.backoff, took), maxBackoff)
		}
		a.backoff = backoff
		a.nextTrial = now.Add(backoff)
	}
}

func isFailure(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold || r.Outcome == delivery.Retry
}

// asksForBreak reports whether one instance wants to be left alone.
func asksForBreak(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold && r.RetryAfter > 0 && r.Status == http.StatusServiceUnavailable
}

// isServiceWideBreak reports whether r's Retry-After is for the whole service, as with a rate limit, rather than for one instance.
func isServiceWideBreak(r *delivery.Result) bool {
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
