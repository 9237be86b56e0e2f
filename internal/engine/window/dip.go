package window

import (
	"cmp"
	"math"
	"time"
)

const (
	// A window that has fallen to this share of its last good size, and still shows overload, dips.
	dipBelow   = 0.75
	deepestDip = 5 // halvings
	// Replicas dip together, at multiples of this on the wall clock: one alone would measure the others' load.
	sharedDipPeriod = 15 * time.Second
	// For slow jobs the period doubles until it is this many latencies.
	latenciesPerPeriod = 40
	// A chance of failure takes more requests to measure than a latency.
	failureDipSample  = 100
	failureDipTime    = 1500 * time.Millisecond
	failuresToExpect  = 6  // in it, if the share stays as it was
	longestFailureDip = 12 // windows
	// Above this share, failures are taken for chance only at the deepest dip.
	likelyChance = 0.35
)

// dip halves the window for a round, and again while that changes what is measured. What remains
// then is the handler's own latency, or its chance of failure.
type dip struct {
	// Of the one that is on.
	from         float64 // the size to go back to
	cause        Cause   // of that size
	depth        int
	forFailures  bool
	shared       bool
	failedBefore float64    // the share of requests, at the size before the first halving
	above        logLatency // at the size before the latest halving
	giveUpAt     time.Time

	latest    logLatency // of the last full round before it
	lastGood  float64    // the largest size at which the handler has kept up since the last one
	firstSize float64    // of a full round
	measured  bool       // the baseline is known to be of an unloaded handler
	sharedAt  time.Time  // of the next shared one, if one is planned
	capped    float64    // what the window may reach until then, if there is such a bound
	trusted   float64    // the baseline's mean as the last shared one found it, or any lower since
}

func (d *dip) isOn() bool { return d.depth > 0 }

// noteRound takes in a full round. If twice the requests of the first take no longer, none was waiting then.
func (d *dip) noteRound(size float64, latency logLatency, b *baseline) {
	d.latest, d.firstSize = latency, cmp.Or(d.firstSize, size)
	d.measured = d.measured || size > 1.8*d.firstSize && latency.mean-b.mean < math.Log(1.15)
}

func (d *dip) period() time.Duration {
	period := sharedDipPeriod
	for period/latenciesPerPeriod < d.latest.typical() && period < 1000*time.Hour {
		period *= 2
	}
	return period
}

func (d *dip) nextShared(now time.Time) time.Time { return now.Truncate(d.period()).Add(d.period()) }

func (d *dip) planShared(now time.Time) {
	if d.sharedAt.IsZero() {
		d.sharedAt = d.nextShared(now)
	}
}

// dipAfterCut dips if cuts have not ended the overload.
func (w *Window) dipAfterCut(forFailures bool, now time.Time) {
	d := &w.dip
	if !forFailures {
		d.planShared(now)
	}
	if w.size <= dipBelow*d.lastGood || !forFailures && (!d.measured || w.size <= 1) {
		w.beginDip(forFailures, false, now)
	}
}

// dipWithOthers begins the shared dip when it is due, unless the queue was idle at that time.
func (w *Window) dipWithOthers(now time.Time) {
	d := &w.dip
	if d.sharedAt.IsZero() || now.Before(d.sharedAt) {
		return
	}
	if now.Sub(d.sharedAt) > d.period()/8 || d.isOn() {
		d.sharedAt, d.shared = d.nextShared(now), d.isOn()
		return
	}
	d.sharedAt = time.Time{}
	w.beginDip(false, true, now)
}

// Tick ends a dip that has run out of messages to measure.
func (w *Window) Tick(inFlight int, now time.Time) {
	if d := &w.dip; d.isOn() && inFlight == 0 && now.Sub(w.endedAt) > 2*longestGap && now.After(d.giveUpAt) {
		w.endDip(d.from, d.cause, now)
	}
}

func (w *Window) beginDip(forFailures, shared bool, now time.Time) {
	d := &w.dip
	d.cause, d.forFailures, d.shared = w.cause, forFailures, shared
	w.halve(d.latest, now)
}

func (w *Window) halve(above logLatency, now time.Time) {
	d := &w.dip
	d.from, d.above, d.depth = w.size, above, d.depth+1
	d.giveUpAt = now.Add(time.Second + 3*max(d.latest.typical(), w.latestTook))
	if d.forFailures {
		w.resize(w.size/2, Measuring, now)
	} else {
		w.resize(max(w.size/2, min(w.size, 1)), Measuring, now)
	}
	w.failures.restart()
	w.newRound()
}

func (w *Window) afterDip(latency logLatency, now time.Time) {
	d := &w.dip
	var deeper, notLoad bool
	if d.forFailures {
		deeper, notLoad = w.judgeFailureDip()
	} else {
		deeper, notLoad = w.judgeLatencyDip(latency)
	}
	switch {
	case deeper && d.depth < deepestDip:
		w.halve(latency, now)
	case notLoad && d.lastGood > d.from:
		w.endDip(d.lastGood, NotLoad, now)
	default:
		w.endDip(d.from, d.cause, now)
	}
}

func (w *Window) judgeFailureDip() (deeper, notLoad bool) {
	f := &w.failures
	unexplained := f.all.share() > f.allowance()
	if f.cause == Refusals && w.follower.showsLoad() {
		w.dip.from = max(w.dip.from, min(w.dip.lastGood, 1)) // the gaps were only for measuring
		return false, false
	}
	// Where many failed, half as many requests may be too many still.
	if unexplained && w.dip.depth < deepestDip && (w.dip.depth == 1 && w.dip.failedBefore > likelyChance || f.all.share() > likelyChance) {
		return true, false
	}
	if !unexplained {
		f.learnChance(f.chance)
		return false, false
	}
	f.learnChance(min(w.dip.failedBefore, 2*f.fresh.share()))
	w.trend.growAfter = 0
	return false, true
}

// judgeLatencyDip takes the dip's latency into the baseline. notLoad says that, by the new baseline, the size before was fine.
func (w *Window) judgeLatencyDip(latency logLatency) (deeper, notLoad bool) {
	d, b := &w.dip, &w.baseline
	if latency.count == 0 {
		return false, false
	}
	fell, isNews := math.Exp(d.above.mean-latency.mean-b.noiseOf(latency)), !b.agreesWith(latency)
	d.trusted = min(d.trusted, b.mean)
	rose := d.trusted > 0 && latency.mean > d.trusted+b.margin(latency)
	if d.shared || isNews || d.trusted == 0 {
		b.remeasure(latency)
	} else {
		b.follow(latency) // or the load of other replicas would raise it little by little
	}
	matters := tolerance*math.Exp(latency.mean) > float64(w.harmless()) && w.size > 1
	// Latency that falls almost by half may have further to fall, whatever the baseline says.
	inDoubt := isNews || rose || !d.measured || d.shared && fell > 1.6
	deeper = matters && (fell > 1.2 && inDoubt || d.shared && rose && d.depth == 1)
	switch d.measured = !deeper; {
	case d.shared && !deeper:
		d.trusted, d.capped = b.mean, 0
	case rose && d.capped == 0:
		// What rose may be the load of other replicas. If each took that for the baseline and grew, there would be no end to it.
		d.capped = max(d.lastGood, d.from)
	}
	return deeper, d.latest.mean <= w.tolerated()
}

func (w *Window) endDip(size float64, cause Cause, now time.Time) {
	w.resize(size, cause, now)
	w.dip.depth, w.dip.lastGood, w.trend.step = 0, w.size, leastStep
	w.failures.restart()
	w.newRound()
}
