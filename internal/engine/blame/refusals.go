package blame

import (
	"net/http"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// After this many refusals in a row, requests back off: the handler has no room now.
	refusalsToBackOff = 2
	minBackoff        = 5 * time.Millisecond
	// A handler that answered this recently is not down at its first refusal.
	recentAnswer = 2 * time.Second
	// Other clients may fill a handler for this long, or its quota be spent.
	busyTime = 500 * time.Millisecond
	// A handler that accepts a message which it has just refused counts as flaky for this many requests.
	flakyRequests = 1000
	// After this many hold answers, with other messages accepted in between, the hold is a message's own.
	holdsToOwn      = 2
	holdsToOwnFlaky = 6
)

// refusals is a run of answers such as 503, with no other answer between them. It is no outage while the
// handler is working on other requests.
type refusals struct {
	count        int
	since        time.Time
	latest       uint64 // the number of the request that drew the last
	latestAt     time.Time
	backoff      time.Duration
	backoffUntil time.Time
	retried      bool // the latest request began after a backoff
}

func (r *refusals) add(t Try, now time.Time) {
	if t.Number == r.latest {
		return // another message of the same batch
	}
	if r.count == 0 {
		r.since = now
	}
	r.count++
	r.latest = t.Number
	r.latestAt = now
	if r.count >= refusalsToBackOff {
		took := now.Sub(t.Began)
		r.backoff = max(r.backoff, minBackoff, min(2*took, firstProbeGap))
		r.backoffUntil = now.Add(r.backoff)
	}
}

// backoffEnd is when the next request may start. With none in flight that is soon, since it
// either gets in or begins a hold.
func (r *refusals) backoffEnd(inFlight int) time.Time {
	soon := r.latestAt.Add(firstProbeGap)
	if inFlight == 0 && soon.Before(r.backoffUntil) {
		return soon
	}
	return r.backoffUntil
}

// start lets one request go after each backoff. If the one before it is still running, the handler has room again.
func (r *refusals) start(latestInFlight bool, now time.Time) {
	switch {
	case r.count < refusalsToBackOff:
	case r.retried && latestInFlight:
		*r = refusals{}
	default:
		r.retried = true
		r.backoffUntil = now.Add(r.backoff)
		r.backoff = min(2*r.backoff, longestProbeGap)
	}
}

// holdsToOwn asks for more where a message may draw holds by bad luck: from a flaky handler, or from one bad instance.
func (b *Breaker) holdsToOwn(r *delivery.Result) uint8 {
	if b.started < b.flakyUntil || r.OtherAddresses {
		return holdsToOwnFlaky
	}
	return holdsToOwn
}

// refusesAll reports whether the run of refusals is an outage.
func (b *Breaker) refusesAll(t Try, result *delivery.Result, now time.Time) bool {
	r := &b.refusals
	tooMany := r.count > int(b.holdsToOwn(result))
	lasted := now.Sub(r.since)
	if b.inFlight > 0 {
		// The requests in flight may yet be accepted, so they get twice their usual time.
		return tooMany && b.accepted > 0 && lasted > max(2*b.longest, busyTime)
	}
	if r.since.Sub(b.answeredAt) > recentAnswer {
		return tooMany || !t.ByKey
	}
	return tooMany && (lasted > busyTime || result.Status == http.StatusUnauthorized)
}

// observeRefusal takes in an answer such as 503, or a request that could not be sent.
func (b *Breaker) observeRefusal(f *Finding, h *History, r *delivery.Result, now time.Time) {
	markBefore := h.failureMark
	f.Outage = b.State() == Down
	if r.Reach == delivery.Answered {
		othersAccepted := b.accepted > markBefore
		if h.holds == 0 || othersAccepted {
			h.holds = min(h.holds, 100) + 1
			f.Own = h.holds >= b.holdsToOwn(r)
		}
		h.noAnswer = noAnswer{}
		h.failureMark = b.started
	}
	if f.try.ByKey && r.Reach == delivery.Answered {
		if f.try.KeyIsFailing {
			b.hold.NextKeyProbe = now.Add(keyProbeGap)
			return
		}
		ofTheKey := *r
		ofTheKey.RetryAfter = 0
		r = &ofTheKey
	}
	if !f.Own {
		b.refusals.add(f.try, now)
	}
	if b.holdsTheQueue(f, r, now) {
		b.hold.extend(f.try, r, markBefore, h.failureMark, now)
		b.incident.handlerDown = true
	}
}

func (b *Breaker) holdsTheQueue(f *Finding, r *delivery.Result, now time.Time) bool {
	switch {
	case f.Outage:
		return true
	case r.OtherAddresses:
		return false
	case f.Own:
		return r.Status == http.StatusBadGateway // the message may have crashed the handler behind its proxy
	default:
		return r.Reach == delivery.NotSent || r.RetryAfter > 0 || b.refusesAll(f.try, r, now)
	}
}
