package policy

import (
	"math"
	"time"

	"amqp-supervisor/internal/delivery"
)

// Bounds are what the config says of the window.
type Bounds struct {
	Ceiling int
	Auto    bool // start small, and keep the handler's latency near its unloaded one
	Timeout time.Duration
}

// Cause is why the window last changed.
type Cause string

// The causes.
const (
	Configured Cause = "config"
	Headroom   Cause = "headroom"
	Latency    Cause = "latency"
	Refusals   Cause = "refusals"
	Timeouts   Cause = "timeouts"
	Measuring  Cause = "measuring"
	NotLoad    Cause = "not_load"
)

// Causes has each cause in words.
var Causes = map[Cause]string{
	Configured: "set by the config",
	Headroom:   "raised, since the handler kept up",
	Latency:    "lowered, since requests waited at the handler",
	Refusals:   "lowered, since the handler refused requests",
	Timeouts:   "lowered, since requests timed out",
	Measuring:  "halved for a moment, to measure the handler under less load",
	NotLoad:    "restored, since fewer requests did not help",
}

const (
	firstAutoSize = 4
	// Below 1, requests go one at a time with gaps between them.
	leastSize  = 1.0 / 1024
	longestGap = time.Second
	// The window moves by a share of its size, which doubles while it keeps its direction and shrinks when it turns.
	leastStep      = 0.04
	largestGapStep = 0.1
	// After growth has drawn failures, the next try waits for this many accepted requests for each of them.
	acceptedPerFailure = 25
	mostOwed           = 250
	quickAnswer        = 5 * time.Millisecond
)

// Window is how many requests may run at once. It is measured in rounds: after one in which the
// handler kept up it grows, and after one that shows overload it shrinks. A dip tells overload
// from a handler that is slow or refuses at any load. docs/pacing.md has the reasons.
type Window struct {
	bounds    Bounds
	size      float64
	step      float64
	growing   bool
	cause     Cause
	changedAt time.Time

	round    round
	baseline baseline
	failures failures
	follower follower
	dip      dip

	accepted   int
	latestTook time.Duration // of the latest accepted request
	refused    int           // in a row
	abandoned  int           // timeouts since that one, on which the handler may still be working
	grownFrom  float64
	safe       float64 // it grows past this only after owed accepted requests, and after growAt
	owed       int
	growAt     time.Time
	gapEndsAt  time.Time
}

// Size is the number of requests that may run at once, or below 1 the share of the time that one does.
func (w *Window) Size() float64 {
	if w.size < 1 {
		return w.size
	}
	return float64(w.slots())
}

// LastChange says why and when the size last changed.
func (w *Window) LastChange() (Cause, time.Time) { return w.cause, w.changedAt }

func (w *Window) slots() int { return max(int(w.size), 1) }

// Configure sets the bounds. What was learned stays, unless it is about another handler.
func (w *Window) Configure(b Bounds, sameHandler bool, now time.Time) {
	was := w.bounds
	switch w.bounds = b; {
	case !sameHandler:
		*w = Window{bounds: b, round: round{number: w.round.number}, size: float64(b.Ceiling), step: leastStep}
		if b.Auto {
			w.size, w.step, w.growing = min(w.size, firstAutoSize), 1, true
		}
	case was == b:
		return
	case !b.Auto:
		w.size = float64(b.Ceiling)
	default:
		w.size, w.step, w.growing = min(w.size, float64(b.Ceiling)), 1, true
	}
	w.dip, w.owed = dip{lastGood: w.size}, 0
	w.cause, w.changedAt = Configured, now
	w.newRound(now)
}

// room reports whether another request fits. If time alone can change that, it says when.
func (w *Window) room(inFlight int, now time.Time) (fits bool, retryAt time.Time) {
	w.dipWithOthers(now)
	if w.dip.isOn() && w.round.sampled == 0 && inFlight >= w.slots() {
		if now.Before(w.dip.giveUpAt) {
			return false, w.dip.giveUpAt
		}
		w.endDip(w.dip.from, w.dip.cause, now) // long jobs fill it, and would keep the others waiting
	}
	if now.Before(w.gapEndsAt) {
		return false, w.gapEndsAt
	}
	return inFlight == 0 || inFlight+w.abandoned < w.slots(), time.Time{}
}

func (w *Window) start(t *Try, inFlight int, now time.Time) {
	t.size, t.acceptedBefore = w.size, w.accepted
	w.follower.start(t)
	if !t.Probe && !t.goesAlone {
		w.round.start(t, inFlight >= w.slots(), now)
	}
}

// end takes in a result. The window moves only when a request is accepted: until then, failures may be an outage.
func (w *Window) end(t Try, r *delivery.Result, s sign, inFlight int, now time.Time) {
	took := now.Sub(t.Began)
	// A quick later has been spared the work, and perhaps the wait for it.
	spared := r.Outcome == delivery.Later && took < max(w.baseline.typical()/2, quickAnswer)
	w.round.end(t, s == worked && !spared || s == timedOutInACrowd, took)
	w.follower.end(t, s, now)
	switch s {
	case refusedForLoad:
		if w.refused++; w.refused == 1 && (w.accepted == 0 || refusalTimes*took < w.latestTook) {
			w.follower.afterFirstRefusal(took)
		}
		if t.round != w.round.number || w.Size() == 1 && w.refused > 1 {
			break // with no fewer to be had, the tries between two accepted requests count as one
		}
		if w.follower.showsChance() && w.refused < longRun && r.RetryAfter == 0 {
			w.failures.addChance(t)
		} else {
			w.failures.addRefusal(t, inFlight, w.refused == 1, min(r.RetryAfter, delivery.LongestBreak))
		}
	case timedOutInACrowd:
		// It comes rounds later, and is news unless it began in a much larger window.
		if t.size <= w.size*(1+4*leastStep) {
			w.abandoned++
			w.failures.addTimeout(t, w.accepted-t.acceptedBefore)
		}
	case worked:
		w.refused, w.abandoned = 0, 0
		w.failures.add(t, false)
		w.afterAccepted(took, now)
	case noSign:
	}
}

func (w *Window) afterAccepted(took time.Duration, now time.Time) {
	w.accepted, w.latestTook, w.owed = w.accepted+1, took, max(w.owed-1, 0)
	if w.size < 1 {
		w.gapEndsAt = now.Add(min(w.gap(), longestGap))
	}
	// A break is too costly to wait for more of them, if it follows growth.
	if !w.dip.isOn() && (w.failures.exceed() || w.failures.longestBreak > 0 && w.growing) {
		w.cutForFailures(now)
		return
	}
	switch latency, complete := w.round.latency(now); {
	case !complete:
	case w.dip.isOn():
		w.afterDip(latency, now)
	default:
		w.afterRound(latency, now)
	}
}

func (w *Window) gap() time.Duration { return time.Duration(float64(w.latestTook) * (1/w.size - 1)) }

func (w *Window) afterRound(latency logLatency, now time.Time) {
	defer w.newRound(now)
	w.baseline.follow(latency)
	if latency.count == 0 || !w.round.filled {
		return // the window did not limit the requests, so they say nothing of it
	}
	// If twice the requests take no longer, the baseline was taken with no request waiting.
	if w.cause == Headroom && w.size > 1.8*w.grownFrom && w.dip.latest.count > 0 && latency.mean-w.dip.latest.mean < math.Log(1.1) {
		w.dip.measured = true
	}
	w.dip.latest = latency
	excess := math.Exp(latency.mean - w.baseline.tolerated(w.bounds))
	if excess > math.Exp(w.baseline.noiseOf(latency)) {
		w.resize(max(w.oneLess(w.size/min(1+w.nextStep(false), excess)), min(w.size, 1)), Latency, now)
		w.dipAfterCut(false, now)
		return
	}
	if w.dip.lastGood = max(w.dip.lastGood, w.size); excess < math.Exp(w.baseline.noiseOf(logLatency{count: latency.count})) && !w.failures.areTimeoutsMounting() {
		w.grow(min(1/(excess*excess), 0.85*float64(w.bounds.Timeout)/float64(latency.typical())), now)
	}
}

// oneLess is size, if that has fewer whole requests than the window.
func (w *Window) oneLess(size float64) float64 {
	if w.slots() == 1 {
		return size
	}
	return max(min(size, float64(w.slots()-1)), 1)
}

func (w *Window) grow(mostTimes float64, now time.Time) {
	limit := float64(w.bounds.Ceiling)
	if now.Before(w.dip.cappedEnd) {
		limit = min(limit, w.dip.capped)
	}
	if w.owed > 0 || now.Before(w.growAt) {
		limit = min(limit, w.safe)
	}
	if w.size >= limit {
		w.step, w.growing = leastStep, false
		return
	}
	size := w.size * min(1+w.nextStep(true), mostTimes)
	if w.size >= 1 {
		size = max(size, w.size+1) // this also evens out the shares of replicas
	}
	w.grownFrom = w.size
	w.resize(min(max(size, w.size), limit), Headroom, now)
}

func (w *Window) cutForFailures(now time.Time) {
	f, afterGrowth := &w.failures, w.growing
	if w.gap() >= longestGap {
		w.endDip(1, NotLoad, now) // other clients fill the handler, and each gap gives them the place
		return
	}
	unloaded := float64(w.baseline.typical()) / float64(w.bounds.Timeout)
	w.resize(w.oneLess(min(w.size/(1+w.nextStep(false)), f.capacity(w.size, unloaded))), f.cause, now)
	if afterGrowth || w.size < 1 {
		w.owed, w.growAt = min(w.owed+acceptedPerFailure*f.count, mostOwed), now.Add(acceptedPerFailure*f.longestBreak)
		// Timeouts come rounds late, and a quota allows bursts, so the size before may be too large as well.
		switch w.safe = max(w.size, w.grownFrom); {
		case f.cause == Timeouts:
			w.safe = min(w.safe, float64(f.mostServed))
		case w.size < 1:
			w.safe = w.size
		}
	}
	if f.cause == Timeouts && afterGrowth || f.cause == Refusals && w.follower.showsLoad() {
		w.dip.lastGood = w.size // it is load, so no dip is needed
	}
	w.dip.failedBefore = f.all.share()
	f.restart()
	w.newRound(now)
	w.dipAfterCut(true, now)
	if f.cause == Refusals && afterGrowth && !w.dip.isOn() && w.slots() > 2 {
		w.resize(float64(w.slots()-1), Refusals, now) // for a round, so that a client that has no place can get one
	}
}

// afterOutage undoes what the refusals at its start did.
func (w *Window) afterOutage(now time.Time) {
	if w.failures.cause != Refusals {
		return
	}
	if w.failures.restart(); w.size < w.dip.lastGood {
		w.endDip(w.dip.lastGood, NotLoad, now)
	}
}

func (w *Window) nextStep(grow bool) float64 {
	if grow == w.growing {
		w.step = min(2*w.step, 1)
	} else {
		w.step = max(w.step/4, leastStep)
	}
	if w.growing = grow; w.size < 1 {
		w.step = min(w.step, largestGapStep)
	}
	return w.step
}

func (w *Window) resize(size float64, cause Cause, now time.Time) {
	was := w.Size()
	if w.size = min(max(size, leastSize), float64(w.bounds.Ceiling)); w.Size() != was {
		w.cause, w.changedAt = cause, now
	}
}

func (w *Window) newRound(now time.Time) {
	w.round = round{number: w.round.number + 1, least: max(w.slots(), leastSample), enough: ampleSample, lasts: shortestRound, took: w.round.took[:0]}
	w.failures.isSingle = w.Size() == 1 && !w.dip.isOn()
	if w.dip.isOn() && w.dip.forFailures {
		w.round.lasts, w.round.enough, w.round.least = failureDipTime, failureDipSample, max(w.round.least, min(int(failuresToExpect/w.dip.failedBefore), 12*max(w.slots(), 2)))
	}
}
