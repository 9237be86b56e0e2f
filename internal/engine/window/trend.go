package window

import (
	"math"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// The window moves by a share of its size, which doubles while it keeps its direction and shrinks when it turns.
	leastStep      = 0.04
	largestGapStep = 0.1
	// After growth has drawn failures, the next try waits for this many accepted requests for each of them.
	acceptedPerFailure = 25
	longestWait        = 10 * acceptedPerFailure
	// Growth aims to keep latency below this share of the timeout, even if every added request has to wait.
	safeShareOfTimeout = 0.85
)

// trend is where the window is going, and how fast.
type trend struct {
	growing   bool
	step      float64
	grownFrom float64

	// It grows past safe only once Window.accepted has reached growAfter, and not before growAt.
	safe      float64
	growAfter int
	growAt    time.Time
}

// hasJustGrown reports whether requests are using places that growth has added.
func (w *Window) hasJustGrown() bool {
	return w.trend.growing && w.trend.grownFrom > 0 && w.round.filled
}

func (w *Window) nextStep(grow bool) float64 {
	t := &w.trend
	if grow == t.growing {
		t.step = min(2*t.step, 1)
	} else {
		t.step = max(t.step/4, leastStep)
	}
	if t.growing = grow; w.size < 1 {
		t.step = min(t.step, largestGapStep)
	}
	return t.step
}

func (w *Window) afterRound(latency logLatency, now time.Time) {
	defer w.newRound()
	w.baseline.follow(latency)
	if latency.count == 0 || !w.round.filled {
		return // the window did not limit the requests, so they say nothing of it
	}
	w.dip.noteRound(w.size, latency, &w.baseline)
	if w.bounds.Auto && w.accepted >= w.trend.growAfter {
		w.dip.planShared(now) // a handler that becomes faster as its queue grows looks unloaded
	}
	excess := math.Exp(latency.mean - w.tolerated())
	if excess > math.Exp(w.baseline.noiseOf(latency)) {
		w.resize(max(w.oneLess(w.size/min(1+w.nextStep(false), excess)), min(w.size, 1)), Latency, now)
		w.dipAfterCut(false, now)
		return
	}
	w.dip.lastGood, w.doubt.hungBefore = max(w.dip.lastGood, w.size), false
	w.hasTimedOut = w.hasTimedOut && (w.slots() < w.bounds.Ceiling || w.failures.count > 0)
	// A round's own spread is no reason to grow: a queue that is building up widens it.
	if usualNoise := w.baseline.noiseOf(logLatency{count: latency.count}); excess < math.Exp(usualNoise) && !w.failures.areTimeoutsMounting() {
		w.grow(min(1/(excess*excess), safeShareOfTimeout*float64(w.bounds.Timeout)/float64(latency.typical())), now)
	}
}

// oneLess lowers size, if need be, to fewer whole requests than the window has.
func (w *Window) oneLess(size float64) float64 {
	if w.size <= 1 {
		return size
	}
	return max(min(size, float64(w.slots()-1)), 1)
}

func (w *Window) grow(mostTimes float64, now time.Time) {
	t, limit := &w.trend, float64(w.bounds.Ceiling)
	if w.dip.capped > 0 && w.baseline.mean > w.dip.trusted+w.baseline.margin(w.dip.latest)/2 {
		w.dip.planShared(now)
		limit = min(limit, w.dip.capped)
	}
	if w.accepted < t.growAfter || now.Before(t.growAt) {
		limit = min(limit, t.safe)
	}
	if w.size >= limit {
		t.step, t.growing = leastStep, false
		return
	}
	size := w.size * min(1+w.nextStep(true), mostTimes)
	if w.size >= 1 {
		size = max(size, w.size+1) // this also evens out the shares of replicas
	}
	t.grownFrom = w.size
	w.resize(min(max(size, w.size), limit), Headroom, now)
}

func (w *Window) cutForFailures(now time.Time) {
	if w.gap() >= longestGap {
		w.endDip(1, NotLoad, now) // other clients fill the handler, and each gap gives them the place
		return
	}
	f, afterGrowth := &w.failures, w.hasJustGrown()
	unloaded := float64(w.baseline.typical()) / float64(w.bounds.Timeout)
	w.resize(w.oneLess(min(w.size/(1+w.nextStep(false)), f.capacity(w.size, unloaded))), f.cause, now)
	if afterGrowth || w.size < 1 {
		w.postponeGrowth(now)
	}
	if f.cause == Timeouts && afterGrowth || f.cause == Refusals && w.follower.showsLoad() {
		w.dip.lastGood = w.size // it is load, so no dip is needed
	}
	w.dip.failedBefore = f.all.share()
	f.restart()
	w.newRound()
	w.dipAfterCut(true, now)
	if f.cause == Refusals && afterGrowth && !w.dip.isOn() && w.slots() > 2 {
		w.resize(float64(w.slots()-1), Refusals, now) // for a round, so that a client that has no place can get one
	}
}

// postponeGrowth keeps the failures that growth draws to a small share of the accepted requests.
func (w *Window) postponeGrowth(now time.Time) {
	t, f := &w.trend, &w.failures
	t.growAfter = min(max(t.growAfter, w.accepted)+acceptedPerFailure*f.count, w.accepted+longestWait)
	t.growAt = now.Add(min(acceptedPerFailure*f.longestBreak, 2*delivery.LongestBreak))
	// Timeouts come rounds late, and a quota allows bursts, so the size before may be too large as well.
	switch t.safe = max(w.size, t.grownFrom); {
	case f.cause == Timeouts:
		t.safe = min(t.safe, float64(f.mostServed))
	case w.size < 1:
		t.safe = w.size
	}
}
