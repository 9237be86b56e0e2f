package blame

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// After this many hold answers in a row, requests rest: the handler has no room now.
	refusalsToRest = 2
	firstRest      = 5 * time.Millisecond
	// A handler that answered this recently is not down at its first refusal.
	workedLately = 2 * time.Second
	// Other clients may fill a handler for this long, or its quota be spent.
	busyTime = 500 * time.Millisecond
	// Chance is assumed for this many requests after a refused message was accepted with no hold in between.
	chanceLasts = 1000
)

// refusals is a run of hold answers with no other answer between them. It is no outage while the
// handler is working on other requests.
type refusals struct {
	count     int
	since     time.Time
	latest    uint64 // the request that drew the last
	latestAt  time.Time
	rest      time.Duration
	restUntil time.Time
	tried     bool // the latest request began after a rest
}

func (r *refusals) add(t Try, now time.Time) {
	if t.Number == r.latest {
		return // another message of the same batch
	}
	if r.count == 0 {
		r.since = now
	}
	if r.count, r.latest, r.latestAt = r.count+1, t.Number, now; r.count >= refusalsToRest {
		r.rest = max(r.rest, firstRest, min(2*now.Sub(t.Began), firstProbeGap))
		r.restUntil = now.Add(r.rest)
	}
}

// restEnd is when the next request may try. With none in flight that is soon, since it either gets in or begins a hold.
func (r *refusals) restEnd(inFlight int) time.Time {
	if soon := r.latestAt.Add(firstProbeGap); inFlight == 0 && soon.Before(r.restUntil) {
		return soon
	}
	return r.restUntil
}

// start lets one request try after each rest. If the one before it is still running, the handler has room again.
func (r *refusals) start(latestInFlight bool, now time.Time) {
	switch {
	case r.count < refusalsToRest:
	case r.tried && latestInFlight:
		*r = refusals{}
	default:
		r.tried, r.restUntil, r.rest = true, now.Add(r.rest), min(2*r.rest, longestProbeGap)
	}
}

// holdsToOwn is how many hold answers, with others accepted in between, make the hold a message's own.
func (b *Breaker) holdsToOwn(r *delivery.Result) uint8 {
	if byChance := b.started < b.chanceUntil; byChance || r.OtherAddresses {
		return 6
	}
	return 2
}

// refusesAll reports whether the run of refusals is an outage.
func (b *Breaker) refusesAll(result *delivery.Result, now time.Time) bool {
	r := &b.refusals
	tooMany, lasted := r.count > int(b.holdsToOwn(result)), now.Sub(r.since)
	if b.inFlight > 0 {
		return tooMany && b.accepted > 0 && lasted > max(2*b.longest, busyTime)
	}
	return tooMany && (lasted > busyTime || !speaksOfLoad(result.Status)) || r.since.Sub(b.answeredAt) > workedLately
}
