package queue

import "amqp-supervisor/internal/engine"

// basic.qos does not change the prefetch of a consumer that exists, so another prefetch takes another consumer.

// renewal is what a subscription needs, to get the prefetch and order that it should have.
type renewal uint8

const (
	keep renewal = iota
	// handOver starts a new subscription. The old one is cancelled, and works off its messages.
	handOver
	// returnFirst returns its messages to the broker, and then starts a new subscription.
	returnFirst
	// postponed is keep, although it does not keep the order that the config asks for.
	postponed
)

// prepareRenewal says whether and how to replace the subscription. mayEnd is false where the caller
// cannot end it now. Before a returnFirst for a new prefetch, it has the engine hold new requests back.
func (s *subscription) prepareRenewal(mayEnd bool) renewal {
	e := s.subscriber.engine
	q := e.Queue()
	want := s.wantedPrefetch()
	status := e.Status()
	mayReturn := func() bool { return mayEnd && s.mayReturn(status) }
	if s.OrderBy() != q.OrderBy {
		if mayReturn() {
			return returnFirst
		}
		return postponed
	}

	idle := status.InFlight == 0
	longHold := !status.LongHoldSince.IsZero()
	forOtherReplicas := s.predatesLongHold(status) && mayReturn()
	againstAutoDelete := s.risksAutoDelete()
	// A smaller window alone is no reason to return messages.
	holdsTooMany := want < s.prefetch && (longHold || s.prefetch > q.PrefetchFor(q.Ceiling())+status.FloodDepth)
	switch {
	case s.isArriving() && want <= s.prefetch, forOtherReplicas && !idle:
		return keep // for a moment
	case want == s.prefetch && !forOtherReplicas && !againstAutoDelete:
		return keep
	case forOtherReplicas, againstAutoDelete, s.Ordered(), idle && holdsTooMany:
		if mayReturn() && e.SeekQuiet() {
			return returnFirst
		}
		return keep
	case longHold && want < s.prefetch:
		return keep // a hand-over would only add to what is held
	case s.Counts().OthersAtWork > want:
		return keep // earlier subscriptions have yet to work off theirs
	default:
		return handOver
	}
}

// wantedPrefetch is that of a new subscription, unless narrowing this one for memory would cost too much.
func (s *subscription) wantedPrefetch() int {
	prefetch := s.subscriber.updatePrefetch()
	if s.Ordered() || s.subscriber.traits.Load().SingleActive {
		// A new subscription would cost its messages a return, or this process its turn. Parking them costs neither.
		return max(prefetch.wanted, min(prefetch.useful, s.prefetch))
	}
	return prefetch.wanted
}

// predatesLongHold reports whether its messages have yet to be offered to other replicas, whose handlers may be working.
func (s *subscription) predatesLongHold(status engine.Status) bool {
	// If a quorum queue has more to redeliver, what is returned now would end up behind that.
	keepsOrder := s.restorer == nil || !s.restorer.mayHaveMore()
	return s.began.Before(status.LongHoldSince) && keepsOrder
}
