// Package window decides how many requests a handler gets at once. It is an adaptive concurrency
// limit, driven by latency, refusals and timeouts. Nothing here has a lock, a clock or I/O.
package window

import "time"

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
	LongJobs   Cause = "long_jobs"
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
	LongJobs:   "raised, since long jobs filled it",
}

const (
	firstAutoSize = 4
	// Below 1, requests go one at a time with gaps between them.
	leastSize  = 1.0 / 1024
	longestGap = time.Second
	// A later that comes sooner than this has been spared the work, and perhaps the wait for it.
	quickAnswer = 5 * time.Millisecond
)

// Window is how many requests may run at once. It is measured in rounds: after one in which the
// handler kept up it grows, and after one that shows overload it shrinks. A dip tells overload
// from a handler that is slow or refuses at any load. docs/internals/window.md has the reasons.
type Window struct {
	bounds    Bounds
	size      float64
	cause     Cause
	changedAt time.Time
	gapEndsAt time.Time

	trend    trend
	round    round
	baseline baseline
	failures failures
	follower follower
	dip      dip
	doubt    doubt

	hasTimedOut bool      // since it was last at its ceiling and the handler kept up
	endedAt     time.Time // of the latest request
	started     uint64
	accepted    int
	latestTook  time.Duration // of the latest accepted request
	refused     int           // since that one
	abandoned   int           // timeouts since that one, on which the handler may still be working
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
		*w = Window{bounds: b, started: w.started, round: round{number: w.round.number}, size: firstAutoSize}
	case was == b:
		return
	}
	if b.Auto {
		w.size, w.trend = min(w.size, float64(b.Ceiling)), trend{growing: true, step: 1}
	} else {
		w.size, w.trend = float64(b.Ceiling), trend{step: leastStep}
	}
	w.dip = dip{lastGood: w.size}
	w.cause, w.changedAt = Configured, now
	w.newRound()
}

// Ceiling is the most that the config allows.
func (w *Window) Ceiling() int { return w.bounds.Ceiling }

// AcceptedSince reports whether any request has been accepted since r began.
func (w *Window) AcceptedSince(r Request) bool { return w.accepted != r.acceptedBefore }

// Admit reports whether another request fits. If time alone can change that, it says when.
func (w *Window) Admit(inFlight int, now time.Time) (fits bool, retryAt time.Time) {
	w.Tick(inFlight, now)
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
	if inFlight == 0 || inFlight+w.abandoned < w.slots() {
		return true, time.Time{}
	}
	return w.passLongJobs(inFlight, now)
}

// Start notes a request, which inFlight includes.
func (w *Window) Start(traits Traits, inFlight int, now time.Time) Request {
	w.started++
	t := Request{number: w.started, began: now, size: w.size, acceptedBefore: w.accepted, afterRefusal: traits.AfterRefusal}
	w.doubt.movedAt = now
	w.follower.start(&t)
	if !traits.Unusual {
		w.round.start(&t, inFlight >= w.slots(), now)
	}
	return t
}

// End takes in a result. Failures lower the window only once a request is accepted: until then, they may be an outage.
func (w *Window) End(t Request, r Result, inFlight int, now time.Time) {
	s := r.Signal
	worked := s == Accepted || s == Postponed
	took := now.Sub(t.began)
	w.endedAt = now
	spared := s == Postponed && took < max(w.baseline.typical()/2, quickAnswer)
	w.round.end(t, worked && !spared || s == TimedOut, took)
	w.follower.end(t, s, now)
	switch {
	case worked:
		w.failures.add(t, false)
		w.afterAccepted(took, now)
		w.undoOutage(t, now)
	case s == Refused:
		w.noteRefusal(now)
		w.afterRefusal(t, r.RetryAfter, inFlight, took)
	case s == TimedOut && t.size <= w.size*(1+4*leastStep):
		// It comes rounds later, and is news unless it began in a much larger window.
		w.abandoned, w.hasTimedOut = w.abandoned+1, true
		w.failures.addTimeout(t, w.accepted-t.acceptedBefore)
	}
}

func (w *Window) afterRefusal(t Request, asksFor time.Duration, inFlight int, took time.Duration) {
	w.refused++
	if quick := w.accepted == 0 || refusalTimes*took < w.latestTook; quick && w.refused == 1 {
		w.follower.afterFirstRefusal(took)
	}
	switch {
	case t.round != w.round.number:
	case w.Size() == 1 && w.refused > 1:
		// The tries between two accepted requests count as one, since fewer could not have been sent.
	case w.follower.showsChance() && w.refused < longRun && asksFor == 0:
		w.failures.addChance(t)
	default:
		w.failures.addRefusal(t, inFlight, w.refused == 1, asksFor)
	}
}

func (w *Window) afterAccepted(took time.Duration, now time.Time) {
	w.accepted, w.latestTook, w.refused, w.abandoned = w.accepted+1, took, 0, 0
	if w.size < 1 {
		w.gapEndsAt = now.Add(min(w.gap(), longestGap))
	}
	w.doubt.movedAt, w.doubt.stalls = now, 0
	w.excuseHang()
	// A break is too costly to wait for more of them, if it follows growth.
	if !w.dip.isOn() && (w.failures.exceed() || w.failures.longestBreak > 0 && w.hasJustGrown()) {
		w.cutForFailures(now)
		return
	}
	w.failures.longestBreak = 0
	switch latency, complete := w.round.latency(now); {
	case !complete && w.round.isOvertaken(w.accepted):
		w.newRound()
	case !complete:
	case w.dip.isOn():
		w.afterDip(latency, now)
	default:
		w.afterRound(latency, now)
	}
}

func (w *Window) gap() time.Duration { return time.Duration(float64(w.latestTook) * (1/w.size - 1)) }

func (w *Window) resize(size float64, cause Cause, now time.Time) {
	was := w.Size()
	if w.size = min(max(size, leastSize), float64(w.bounds.Ceiling)); w.Size() != was {
		w.cause, w.changedAt = cause, now
	}
}
