// Package window decides how many requests a handler gets at once. It is an adaptive concurrency
// limit, driven by latency, refusals and timeouts. Nothing here has a lock, a clock or I/O.
//
// Requests are sampled in rounds (round.go). After a round in which latency stayed near its baseline
// the window grows, and after one with higher latency or too many failures it shrinks (resize.go).
// If shrinking does not help, a measurement halves it for a moment, to tell an overloaded handler from
// one that is slow or fails at any load (measurement.go). docs/internals/window.md has the reasons.
package window

import "time"

// Bounds are what the config says of the window.
type Bounds struct {
	Ceiling int
	Auto    bool // start small, and keep the handler's latency near its unloaded one
	Timeout time.Duration
}

const (
	initialAutoSize = 4
	// Below a size of 1, requests go one at a time with gaps between them.
	minSize = 1.0 / 1024
	maxGap  = time.Second
	// A later that comes sooner than this has skipped the work, and perhaps the handler's own queue.
	quickAnswer = 5 * time.Millisecond
)

// Window is how many requests may run at once. It is ready after its first Configure.
type Window struct {
	bounds    Bounds
	size      float64
	cause     Cause
	changedAt time.Time
	gapEndsAt time.Time

	round       round
	baseline    baseline
	failures    failures
	followUp    followUp
	trend       trend
	measurement measurement
	outage      outage
	longJobs    longJobs

	lastGoodSize float64    // the largest at which the handler has kept up since the last measurement
	fullLatency  logLatency // of the latest round that filled the window
	hasTimedOut  bool       // since the handler last kept up at the ceiling

	started     uint64 // requests so far, which numbers them
	accepted    int
	lastEndedAt time.Time
	lastLatency time.Duration // of the latest accepted request

	// Since the latest accepted request.
	refused   int
	abandoned int // timeouts, on which the handler may still be working
}

// Size is the number of requests that may run at once, or below 1 the share of the time that one does.
func (w *Window) Size() float64 {
	if w.size < 1 {
		return w.size
	}
	return float64(w.slots())
}

func (w *Window) slots() int { return max(int(w.size), 1) }

// Ceiling is the most that the config allows.
func (w *Window) Ceiling() int { return w.bounds.Ceiling }

// LastChange says why and when the size last changed.
func (w *Window) LastChange() (Cause, time.Time) { return w.cause, w.changedAt }

// AcceptedSince reports whether any request has been accepted since r began.
func (w *Window) AcceptedSince(r Request) bool { return w.accepted != r.acceptedBefore }

// Configure sets the bounds. What was learned stays, unless it is about another handler.
func (w *Window) Configure(b Bounds, sameHandler bool, now time.Time) {
	if sameHandler && b == w.bounds {
		return
	}
	if !sameHandler {
		// The numbering goes on, since requests to the old handler may still be in flight.
		*w = Window{size: initialAutoSize, started: w.started, round: round{number: w.round.number}}
	}
	w.bounds = b
	if b.Auto {
		w.size = min(w.size, float64(b.Ceiling))
		w.trend = trend{growing: true, step: maxStep}
	} else {
		w.size = float64(b.Ceiling)
		w.trend = trend{step: minStep}
	}
	w.cause = Configured
	w.changedAt = now
	w.lastGoodSize = w.size
	w.fullLatency = logLatency{}
	w.measurement = measurement{}
	w.newRound()
}

// Admit makes the changes that are due by now, and reports whether another request fits.
// If time alone can make it fit, retryAt says when.
func (w *Window) Admit(inFlight int, now time.Time) (fits bool, retryAt time.Time) {
	w.Tick(inFlight, now)
	w.measureIfScheduled(now)
	if m := &w.measurement; m.isActive() && w.round.sampled == 0 && inFlight >= w.slots() {
		if now.Before(m.deadline) {
			return false, m.deadline
		}
		w.cancelMeasurement(now) // long jobs fill the halved window, and would keep the others waiting
	}
	if now.Before(w.gapEndsAt) {
		return false, w.gapEndsAt
	}
	if inFlight == 0 || inFlight+w.abandoned < w.slots() {
		return true, time.Time{}
	}
	return w.growPastLongJobs(inFlight, now)
}

// Start records a request, which inFlight includes.
func (w *Window) Start(traits Traits, inFlight int, now time.Time) Request {
	w.started++
	r := Request{number: w.started, began: now, size: w.size, acceptedBefore: w.accepted, afterRefusal: traits.AfterRefusal}
	w.longJobs.progressAt = now
	w.followUp.start(r)
	if !traits.Unusual {
		w.round.start(&r, inFlight >= w.slots(), now)
	}
	return r
}

// End records the result of a request, which inFlight no longer includes. Failures shrink the
// window only when the next request is accepted: until then, they may be an outage.
func (w *Window) End(r Request, result Result, inFlight int, now time.Time) {
	took := now.Sub(r.began)
	w.lastEndedAt = now
	w.round.end(r, took, w.showsLatency(result.Signal, took))
	w.followUp.end(r, result.Signal, now)
	switch result.Signal {
	case Accepted, Postponed:
		w.onAccepted(r, took, now)
		w.restoreAfterOutage(r, now)
	case Refused:
		w.notePossibleOutage(now)
		w.onRefused(r, took, result.RetryAfter, inFlight)
	case TimedOut:
		w.onTimedOut(r)
	case Ignored:
	}
}

// showsLatency reports whether the time that a request took says how busy the handler is.
func (w *Window) showsLatency(signal Signal, took time.Duration) bool {
	if signal == Postponed {
		return took >= max(w.baseline.typical()/2, quickAnswer)
	}
	return signal == Accepted || signal == TimedOut
}

func (w *Window) onAccepted(r Request, took time.Duration, now time.Time) {
	w.accepted++
	w.lastLatency = took
	w.refused = 0
	w.abandoned = 0
	w.longJobs = longJobs{progressAt: now}
	w.failures.addSuccess(r)
	if w.size < 1 {
		w.gapEndsAt = now.Add(min(w.gap(), maxGap))
	}
	w.forgiveFirstHang()

	// Each Retry-After stops the whole queue, so after growth one is enough.
	growthDrewRetryAfter := w.failures.retryAfter > 0 && w.hasJustGrown()
	if !w.measurement.isActive() && (w.failures.areExcessive() || growthDrewRetryAfter) {
		w.shrinkForFailures(now)
		return
	}
	w.failures.retryAfter = 0
	w.endRoundIfComplete(now)
}

func (w *Window) endRoundIfComplete(now time.Time) {
	latency, complete := w.round.tryComplete(now)
	switch {
	case complete && w.measurement.isActive():
		w.continueMeasurement(latency, now)
	case complete:
		w.adjustToLatency(latency, now)
		w.newRound()
	case w.round.isStale(w.accepted):
		w.newRound()
	}
}

func (w *Window) onRefused(r Request, took, retryAfter time.Duration, inFlight int) {
	w.refused++
	firstOfRun := w.refused == 1
	// A refusal that takes as long as the work does cannot be told early from a request that was let in.
	quick := w.accepted == 0 || admittedAfter*took < w.lastLatency
	if firstOfRun && quick {
		w.followUp.await(took)
	}
	switch {
	case r.round != w.round.number:
		// It began at another size of the window.
	case w.Size() == 1 && !firstOfRun:
		// The tries between two accepted requests count as one, since fewer could not have been sent.
	case w.followUp.suggestsRandom() && w.refused < maxRandomRun && retryAfter == 0:
		w.failures.addRandomRefusal(r)
	default:
		w.failures.addRefusal(r, inFlight, firstOfRun, retryAfter)
	}
}

func (w *Window) onTimedOut(r Request) {
	// A timeout shows only rounds after its request began. If the window has shrunk much since, it is old news.
	if r.size > w.size*(1+4*minStep) {
		return
	}
	w.abandoned++
	w.hasTimedOut = true
	w.failures.addTimeout(r, w.accepted-r.acceptedBefore)
}

// gap is the pause after each request at a size below 1.
func (w *Window) gap() time.Duration { return time.Duration(float64(w.lastLatency) * (1/w.size - 1)) }
