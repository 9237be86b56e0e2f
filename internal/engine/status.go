package engine

import (
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/message"
)

// These are what a source can ask, to decide when to subscribe anew.

// Status is the engine at one moment.
type Status struct {
	InFlight int // requests
	Unacked  int // messages, of all subscriptions
	Delayed  int // messages that wait for a retry in place
	Rescues  int // in progress
	// Requests is how many at once the Demand is sized for.
	Requests int
	// Lookahead is the prefetch that it takes to reach past messages that keep failing, or 0.
	Lookahead int
	// FloodDepth is the part of the Demand that is room for setting messages aside.
	FloodDepth int
	Holding    bool
	// WantsLanes says that there are messages to set aside.
	WantsLanes bool
	// LongHoldSince is when a hold had lasted so long that other replicas should get the messages. It is zero until then.
	LongHoldSince time.Time
}

// Status waits for the lock.
func (e *Engine) Status() Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	return Status{
		InFlight:      e.breaker.InFlight(),
		Unacked:       e.ledger.total,
		Delayed:       e.ledger.count(delayed),
		Rescues:       e.rescues,
		Requests:      e.demand.requests,
		Lookahead:     e.demand.lookahead,
		WantsLanes:    e.wantsLanes(),
		FloodDepth:    e.floodDepth(),
		Holding:       e.breaker.State() == blame.Down,
		LongHoldSince: e.longHoldSince(time.Now()),
	}
}

// HasUnacked reports whether an unacked message matches. The message may be in a request, so matches
// must read only what no try changes.
func (e *Engine) HasUnacked(matches func(*message.Message) bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ledger.contains(func(m *entry) bool { return matches(&m.Message.Message) }, allStates...)
}

// Counts are those of the unacked messages, from one subscription's point of view. Those that go beside it are not among the others.
type Counts struct {
	Own    int
	Others int
	// OthersAtWork leaves out released subscriptions, which have only their last requests to finish.
	OthersAtWork int
}

// Counts waits for the lock.
func (s *Subscription) Counts() Counts {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	counts := Counts{Own: s.unacked}
	for _, other := range e.subscriptions {
		if other == s || other.isBeside {
			continue
		}
		counts.Others += other.unacked
		if !other.isReleased {
			counts.OthersAtWork += other.unacked
		}
	}
	return counts
}

// HasWaited reports whether one of its messages, not counting those in requests, has been here for that long.
func (s *Subscription) HasWaited(long time.Duration) bool {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	hasWaited := func(m *entry) bool { return m.sub == s && now.Sub(m.arrived) >= long }
	return e.ledger.contains(hasWaited, allStatesBut(gathering, sending, undecided)...)
}
