package engine

import (
	"time"

	"amqp-supervisor/internal/engine/share"
	"amqp-supervisor/internal/observe/health"
)

// rateShare is this replica's part of total_rate_limit.
type rateShare struct {
	bucket share.Bucket
	wanted chan struct{}
	// missing is since when there should have been a grant, and why there is none.
	missing health.Condition
	refused bool // missing is a failure, not just a wait
}

// allows is Bucket.Allows. With no grant, it asks for one.
func (s *rateShare) allows(now time.Time) (allowed bool, retryAt time.Time) {
	allowed, retryAt = s.bucket.Allows(now)
	if s.bucket.Rate(now) > 0 {
		return allowed, retryAt
	}
	select {
	case s.wanted <- struct{}{}:
	default:
	}
	if !s.missing.Active() {
		s.missing = health.Condition{Since: now, Reason: "it waits for the broker to confirm its share of total_rate_limit"}
	}
	return allowed, retryAt
}

// GrantShare sets this replica's share of total_rate_limit.
func (e *Engine) GrantShare(grant share.Grant) {
	e.update(func(now time.Time) {
		s := &e.pace.share
		s.bucket.Renew(grant, now)
		if s.bucket.Rate(now) > 0 {
			s.missing = health.Condition{}
			s.refused = false
		}
	})
}

// DenyShare says why there is no share. The queue is blocked until it is granted one.
func (e *Engine) DenyShare(cause string) {
	e.update(func(now time.Time) {
		s := &e.pace.share
		s.missing = s.missing.Continue(now, "it sends nothing without its share of total_rate_limit: "+cause)
		s.refused = true
	})
}

// ShareUsage says how much of its grants it has used.
func (e *Engine) ShareUsage() share.Usage {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pace.share.bucket.Usage(time.Now())
}

// ShareWanted signals that a request was due while no grant held.
func (e *Engine) ShareWanted() <-chan struct{} { return e.pace.share.wanted }

// describeShare is nil without total_rate_limit.
func describeShare(e *Engine) *float64 {
	if e.Queue().TotalRateLimit == 0 {
		return nil
	}
	return new(e.pace.share.bucket.Rate(time.Now()))
}

func describeMissingShare(e *Engine) health.Condition {
	s := &e.pace.share
	if e.Queue().TotalRateLimit > 0 && (s.refused || e.ledger.hasReady()) {
		return s.missing
	}
	return health.Condition{}
}
