package engine

import (
	"math"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
)

const (
	// After this long a hold is a long one, and other replicas should get the messages that are here.
	longHold = 30 * time.Second
	// Each change of prefetch takes a new consumer, so it follows the window in large steps, and down only after a while.
	prefetchStep = 4
	shrinkAfter  = time.Minute
)

// demand is what the prefetch is worked out from.
type demand struct {
	requests   int       // at once, that it is sized for
	neededAt   time.Time // when the window was last too large for the step below
	subscribed int       // the prefetch of the latest subscription
	stated     int       // the latest of SetPrefetch, which overrules it; else 0
	lookahead  int       // see resend.go; 0 outside a hold
}

// followWindow sizes the demand for a window.
func (d *demand) followWindow(window float64, ceiling int, now time.Time) {
	stepFor := func(window float64) int {
		step := config.UsualConcurrency
		for float64(step) < window {
			step *= prefetchStep
		}
		return min(step, ceiling)
	}
	d.requests = min(max(d.requests, stepFor(window)), ceiling)
	// The margin keeps a window at the edge of a step from moving it up and down.
	if enough := stepFor(1.5 * window); enough >= d.requests {
		d.neededAt = now
	} else if now.Sub(d.neededAt) >= shrinkAfter {
		d.requests = enough
	}
}

// Demand brings the prefetch that the handler can make use of up to date, and returns it. A source
// may have reasons of its own to take another, and then cuts that down with FitInMemory.
func (e *Engine) Demand() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	e.demand.followWindow(e.breaker.Window().Size(), e.Queue().Ceiling(), now)
	return e.usefulPrefetch(now)
}

func (e *Engine) usefulPrefetch(now time.Time) int {
	q := e.Queue()
	if e.longHoldSince(now).IsZero() {
		return min(e.prefetchForRequests()+e.floodDepth(), math.MaxUint16)
	}
	// A long hold needs only one message to probe with. But a bad one that cannot be moved away would fill that place for good.
	mayBeBad := e.breaker.Hold().Reached || e.breaker.State() != blame.Down
	if q.Ordered() || e.retriesInPlace() && mayBeBad {
		return max(q.Prefetch, e.demand.lookahead)
	}
	return min(max(e.demand.lookahead, 1), q.Prefetch)
}

func (e *Engine) prefetchForRequests() int {
	q := e.Queue()
	if q.PrefetchMayFollow() && !e.constraints.FixedPrefetch {
		return q.PrefetchFor(e.demand.requests)
	}
	return q.Prefetch
}

// LaneDemand is the prefetch for each lane. One lane alone has to keep the handler busy.
func (e *Engine) LaneDemand() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.longHoldSince(time.Now()).IsZero() {
		return 1
	}
	prefetch := min(e.prefetchForRequests(), 2*e.demand.requests*e.Queue().Batch.Size)
	if e.memory.maxPrefetch != 0 {
		return min(prefetch, max(e.memory.maxPrefetch/4, 1))
	}
	return prefetch
}

func (e *Engine) lookAhead(prefetch int) {
	e.demand.lookahead = min(prefetch, math.MaxUint16)
	e.SignalChange()
}

// longHoldSince is when the hold became a long one, or zero.
func (e *Engine) longHoldSince(now time.Time) time.Time {
	began := e.breaker.Hold().Since
	// Once the probes of many different keys have failed, it is the handler.
	if e.mayBeHoldOfKeys() && !e.breaker.Hold().AtLongestGap {
		return time.Time{}
	}
	// Other queues give their held messages to other replicas one by one, in makeWay.
	if run := e.breaker.Run(); began.IsZero() && e.retriesInPlace() && (run.IsHold || e.ledger.count(held) > 0) {
		began = run.Since
	}
	since := began.Add(e.longHold())
	if began.IsZero() || now.Before(since) {
		return time.Time{}
	}
	return since
}

func (e *Engine) longHold() time.Duration {
	if timeout := e.constraints.AckTimeout; timeout > 0 {
		return min(longHold, timeout/2)
	}
	return longHold
}

func (e *Engine) isPrefetchFull() bool { return e.ledger.total >= e.demand.subscribed }
