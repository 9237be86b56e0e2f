package window

import (
	"math"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// The window moves by a share of its size, which doubles while it keeps its direction and falls when it turns.
	minStep         = 0.04
	maxStep         = 1
	maxStepBelowOne = 0.1
	// After growth has drawn failures, the next try waits for this many accepted requests for each of them.
	acceptedPerFailure = 25
	maxGrowthBackoff   = 10 * acceptedPerFailure
	// Growth aims to keep latency below this share of the timeout, even if every added request has to wait.
	safeShareOfTimeout = 0.85
)

// trend is where the window is going, and how fast.
type trend struct {
	growing   bool
	step      float64
	grownFrom float64

	// The window grows past safeSize only once Window.accepted has reached growAfter, and not before growAt.
	safeSize  float64
	growAfter int
	growAt    time.Time
}

func (w *Window) resize(size float64, cause Cause, now time.Time) {
	before := w.Size()
	w.size = min(max(size, minSize), float64(w.bounds.Ceiling))
	if w.Size() != before {
		w.cause = cause
		w.changedAt = now
	}
}

// restartAt takes size for a good one and starts afresh from there. That ends any measurement.
func (w *Window) restartAt(size float64, cause Cause, now time.Time) {
	w.resize(size, cause, now)
	w.lastGoodSize = w.size
	w.measurement.halvings = 0
	w.trend.step = minStep
	w.failures.reset()
	w.newRound()
}

// hasJustGrown reports whether requests are using slots that growth has added.
func (w *Window) hasJustGrown() bool {
	return w.trend.growing && w.trend.grownFrom > 0 && w.round.filled
}

// takeStep records a move in one direction, and returns the factor by which to make it.
func (w *Window) takeStep(grow bool) float64 {
	t := &w.trend
	if grow == t.growing {
		t.step = min(2*t.step, maxStep)
	} else {
		t.step = max(t.step/4, minStep)
	}
	t.growing = grow
	if w.size < 1 {
		t.step = min(t.step, maxStepBelowOne)
	}
	return 1 + t.step
}

// adjustToLatency grows or shrinks the window after an ordinary round.
func (w *Window) adjustToLatency(latency logLatency, now time.Time) {
	w.baseline.addLoaded(latency)
	if latency.count == 0 || !w.round.filled {
		return // the window did not limit the requests, so they say nothing of it
	}
	w.fullLatency = latency
	w.confirmBaselineByGrowth(latency)
	if w.bounds.Auto && w.accepted >= w.trend.growAfter {
		// A handler that becomes faster as its queue grows looks unloaded, so measure even if all seems well.
		w.scheduleMeasurement(now)
	}
	overLimit := math.Exp(latency.mean - w.logLatencyLimit()) // a ratio: 1 is at the limit
	if overLimit > math.Exp(w.baseline.noiseOf(latency)) {
		w.shrinkForLatency(overLimit, now)
		return
	}

	w.lastGoodSize = max(w.lastGoodSize, w.size)
	w.outage.hangForgiven = false
	if w.slots() >= w.bounds.Ceiling && w.failures.count == 0 {
		w.hasTimedOut = false
	}
	// The round's own variance is left out here: a queue that builds up at the handler raises it.
	usualNoise := w.baseline.noiseOf(logLatency{count: latency.count})
	if overLimit < math.Exp(usualNoise) && !w.failures.areTimeoutsMounting() {
		untilTimeout := safeShareOfTimeout * float64(w.bounds.Timeout) / float64(latency.typical())
		w.grow(min(1/(overLimit*overLimit), untilTimeout), now)
	}
}

func (w *Window) grow(maxFactor float64, now time.Time) {
	t := &w.trend
	limit := float64(w.bounds.Ceiling)
	if w.isBaselineSuspect() {
		w.scheduleMeasurement(now)
		limit = min(limit, w.measurement.sizeCap)
	}
	if w.accepted < t.growAfter || now.Before(t.growAt) {
		limit = min(limit, t.safeSize)
	}
	if w.size >= limit {
		t.step = minStep
		t.growing = false
		return
	}
	size := w.size * min(w.takeStep(true), maxFactor)
	if w.size >= 1 {
		size = max(size, w.size+1) // additive increase also evens out the shares of replicas
	}
	t.grownFrom = w.size
	w.resize(min(max(size, w.size), limit), Headroom, now)
}

// shrinkForLatency never goes below 1: a single request waits for no other of ours.
func (w *Window) shrinkForLatency(overLimit float64, now time.Time) {
	size := w.atLeastOneFewer(w.size / min(w.takeStep(false), overLimit))
	w.resize(max(size, min(w.size, 1)), Latency, now)
	w.scheduleMeasurement(now)
	if w.isCutDeeply() || !w.measurement.baselineConfirmed || w.size <= 1 {
		w.beginMeasurement(ofLatency, false, now)
	}
}

func (w *Window) shrinkForFailures(now time.Time) {
	if w.gap() >= maxGap {
		w.restartAt(1, NotLoad, now) // other clients fill the handler, and take the free worker in each gap
		return
	}
	f := &w.failures
	afterGrowth := w.hasJustGrown()
	capacity := f.capacity(w.size, float64(w.baseline.typical())/float64(w.bounds.Timeout))
	w.resize(w.atLeastOneFewer(min(w.size/w.takeStep(false), capacity)), f.cause, now)
	if afterGrowth || w.size < 1 {
		w.backOffGrowth(now)
	}
	if f.cause == Timeouts && afterGrowth || f.cause == Refusals && w.followUp.suggestsOverload() {
		w.lastGoodSize = w.size // it is plainly overload, so no measurement is needed
	}
	w.measurement.failureRateBefore = f.all.rate()
	f.reset()
	w.newRound()
	switch {
	case w.isCutDeeply():
		w.beginMeasurement(ofFailures, false, now)
	case f.cause == Refusals && afterGrowth && w.slots() > 2:
		w.resize(float64(w.slots()-1), Refusals, now) // leave a worker free for a round, for a replica that has none
	}
}

// atLeastOneFewer lowers size, if need be, to fewer whole requests than the window has.
func (w *Window) atLeastOneFewer(size float64) float64 {
	if w.size <= 1 {
		return size
	}
	return max(min(size, float64(w.slots()-1)), 1)
}

// backOffGrowth keeps the failures that growth draws to a small share of the accepted requests.
func (w *Window) backOffGrowth(now time.Time) {
	t := &w.trend
	f := &w.failures
	t.growAfter = min(max(t.growAfter, w.accepted)+acceptedPerFailure*f.count, w.accepted+maxGrowthBackoff)
	t.growAt = now.Add(min(acceptedPerFailure*f.retryAfter, 2*delivery.MaxRetryAfter))
	t.safeSize = max(w.size, t.grownFrom)
	// Timeouts come rounds late, and a quota allows bursts, so the size before may be too large as well.
	switch {
	case f.cause == Timeouts:
		t.safeSize = min(t.safeSize, float64(f.maxServed))
	case w.size < 1:
		t.safeSize = w.size
	}
}
