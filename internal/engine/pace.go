package engine

import (
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits"
)

// pace is what holds requests back, besides the breaker.
type pace struct {
	paused   bool
	stopping bool
	quiet    quietSearch
	limiter  *rate.Limiter // nil without a rate limit
	share    rateShare     // counts only with total_rate_limit

	shortage   limits.Shortage // that keeps the next request from starting
	shortSince time.Time

	onTimer func() // clears timerAt under the engine's lock, and starts what may start
	timer   *time.Timer
	timerAt time.Time // zero while the timer is not set
}

func (p *pace) setRate(limit float64) {
	if limit == 0 {
		p.limiter = nil
	} else if p.limiter == nil || p.limiter.Limit() != rate.Limit(limit) {
		// A burst of 10 ms makes up for timers that fire late.
		p.limiter = rate.NewLimiter(rate.Limit(limit), int(min(max(limit/100, 1), 1e6)))
	}
}

// takeTokens uses up one request of rate_limit and of total_rate_limit, or of neither. If one has none, it sets the timer for when it will.
func (p *pace) takeTokens(q *config.Queue, now time.Time) bool {
	if q.TotalRateLimit == 0 {
		return p.takeRateLimitToken(now)
	}
	allowed, retryAt := p.share.allows(now)
	p.wakeAt(retryAt, now)
	if !allowed || !p.takeRateLimitToken(now) {
		return false
	}
	p.share.bucket.Take(now)
	return true
}

func (p *pace) takeRateLimitToken(now time.Time) bool {
	if p.limiter == nil || p.limiter.AllowN(now, 1) {
		return true
	}
	seconds := min((1-p.limiter.TokensAt(now))/float64(p.limiter.Limit()), time.Hour.Seconds())
	p.wakeAt(now.Add(time.Duration(seconds*float64(time.Second))+1), now)
	return false
}

func (p *pace) noteShortage(shortage limits.Shortage, now time.Time) {
	if shortage != p.shortage {
		p.shortage = shortage
		p.shortSince = now
	}
}

// wakeAt has the engine woken by that time. A zero time asks for nothing.
func (p *pace) wakeAt(at, now time.Time) {
	wakesSooner := !p.timerAt.IsZero() && !p.timerAt.After(at)
	if at.IsZero() || wakesSooner {
		return
	}
	p.timerAt = at
	if p.timer == nil {
		p.timer = time.AfterFunc(at.Sub(now), p.onTimer)
	} else {
		p.timer.Reset(at.Sub(now))
	}
}

// Some subscriptions can be replaced only with no request in flight. To find such a moment, no request
// starts for firstQuietTime. If those in flight outlast that, the queue goes on for quietGaps times
// as long, and then tries again with twice the time.
const (
	firstQuietTime = time.Second
	quietGaps      = 30
)

type quietSearch struct {
	until   time.Time // no request starts before this
	nextTry time.Time
	misses  int
}

// SeekQuiet reports whether no request is in flight, and then keeps it so for a moment. Otherwise
// it holds new requests back now and then, and Changed signals if that works.
func (e *Engine) SeekQuiet() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	quiet := &e.pace.quiet
	if e.breaker.InFlight() == 0 {
		quiet.until = now.Add(firstQuietTime)
		return true
	}
	if !now.Before(quiet.nextTry) && !e.pace.paused {
		length := firstQuietTime << min(quiet.misses, 12)
		quiet.until = now.Add(length)
		quiet.nextTry = now.Add(quietGaps * length)
		quiet.misses++
	}
	return false
}
