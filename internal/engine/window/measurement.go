package window

import (
	"cmp"
	"math"
	"time"
)

const (
	// A window that has shrunk to this share of its last good size, and still shows overload, is measured.
	deepCut     = 0.75
	maxHalvings = 5
	// Replicas measure together, at multiples of this on the wall clock: one alone would measure the others' load.
	basePeriod = 15 * time.Second
	// For slow jobs the period doubles until it is this many latencies.
	latenciesPerPeriod = 40

	// A failure rate takes more requests to measure than a latency.
	ampleFailureSample = 100
	minFailureTime     = 1500 * time.Millisecond
	failuresToExpect   = 6  // in the sample, if the rate stays as it was
	maxFailureWindows  = 12 // bounds the sample, in sizes of the window
	// A higher failure rate is taken for the background rate only after the last halving.
	plausibleBackgroundRate = 0.35
)

// subject is what a measurement is to find out.
type subject uint8

const (
	ofLatency subject = iota
	ofFailures
)

// measurement halves the window for a round, and again while that changes the result. What remains
// then is the handler's baseline latency, or its background rate of failures. BBR's ProbeRTT and
// Envoy's minRTT calculation do the same for latency.
type measurement struct {
	// Of the one that is active.
	halvings          int
	subject           subject
	scheduled         bool       // other replicas are measuring too
	sizeBefore        float64    // before the latest halving
	latencyBefore     logLatency // likewise
	causeBefore       Cause      // before the first halving
	failureRateBefore float64    // likewise
	deadline          time.Time  // for its round to begin

	nextAt            time.Time // of the next scheduled one, or zero
	firstFullSize     float64   // of the first round that filled the window
	baselineConfirmed bool      // it is known to be that of an unloaded handler
	trustedMean       float64   // the baseline's, as the last scheduled measurement found it, or any lower since
	sizeCap           float64   // bounds growth while the baseline is above trustedMean; 0 for none
}

func (m *measurement) isActive() bool { return m.halvings > 0 }

func (w *Window) isCutDeeply() bool { return w.size <= deepCut*w.lastGoodSize }

// isBaselineSuspect reports whether the baseline has risen in a way that the load of other replicas could explain.
func (w *Window) isBaselineSuspect() bool {
	m := &w.measurement
	return m.sizeCap > 0 && w.baseline.mean > m.trustedMean+w.baseline.margin(w.fullLatency)/2
}

// confirmBaselineByGrowth saves a measurement: if about twice the requests of the first full round
// take no longer, none was waiting then.
func (w *Window) confirmBaselineByGrowth(latency logLatency) {
	m := &w.measurement
	m.firstFullSize = cmp.Or(m.firstFullSize, w.size)
	if w.size > 1.8*m.firstFullSize && latency.mean-w.baseline.mean < math.Log(sameLatency) {
		m.baselineConfirmed = true
	}
}

func (w *Window) period() time.Duration {
	period := basePeriod
	for period/latenciesPerPeriod < w.fullLatency.typical() && period < 1000*time.Hour {
		period *= 2
	}
	return period
}

func (w *Window) nextPeriod(now time.Time) time.Time { return now.Truncate(w.period()).Add(w.period()) }

func (w *Window) scheduleMeasurement(now time.Time) {
	if w.measurement.nextAt.IsZero() {
		w.measurement.nextAt = w.nextPeriod(now)
	}
}

func (w *Window) measureIfScheduled(now time.Time) {
	m := &w.measurement
	switch {
	case m.nextAt.IsZero() || now.Before(m.nextAt):
	case m.isActive():
		m.scheduled = true // it coincides with those of the other replicas
		m.nextAt = w.nextPeriod(now)
	case now.Sub(m.nextAt) > w.period()/8:
		m.nextAt = w.nextPeriod(now) // the queue was idle while the others measured
	default:
		m.nextAt = time.Time{}
		w.beginMeasurement(ofLatency, true, now)
	}
}

// Tick ends a measurement that has run out of messages.
func (w *Window) Tick(inFlight int, now time.Time) {
	m := &w.measurement
	if m.isActive() && inFlight == 0 && now.Sub(w.lastEndedAt) > 2*maxGap && now.After(m.deadline) {
		w.cancelMeasurement(now)
	}
}

func (w *Window) beginMeasurement(s subject, scheduled bool, now time.Time) {
	m := &w.measurement
	m.subject = s
	m.scheduled = scheduled
	m.causeBefore = w.cause
	w.halve(w.fullLatency, now)
}

// cancelMeasurement undoes the latest halving.
func (w *Window) cancelMeasurement(now time.Time) {
	w.restartAt(w.measurement.sizeBefore, w.measurement.causeBefore, now)
}

func (w *Window) halve(latency logLatency, now time.Time) {
	m := &w.measurement
	m.halvings++
	m.sizeBefore = w.size
	m.latencyBefore = latency
	m.deadline = now.Add(time.Second + longJobLatencies*w.usualLatency())
	size := w.size / 2
	if m.subject == ofLatency {
		size = max(size, min(w.size, 1)) // gaps between requests lower no latency
	}
	w.resize(size, Measuring, now)
	w.failures.reset()
	w.newRound()
}

// continueMeasurement takes the round after a halving. If load was not the cause, the window gets its last good size back.
func (w *Window) continueMeasurement(latency logLatency, now time.Time) {
	m := &w.measurement
	var halveAgain, notLoad bool
	if m.subject == ofFailures {
		halveAgain, notLoad = w.learnFromFailures()
	} else {
		halveAgain, notLoad = w.learnFromLatency(latency)
	}
	switch {
	case halveAgain && m.halvings < maxHalvings:
		w.halve(latency, now)
	case notLoad && w.lastGoodSize > m.sizeBefore:
		w.restartAt(w.lastGoodSize, NotLoad, now)
	default:
		w.restartAt(m.sizeBefore, m.causeBefore, now)
	}
}

// learnFromFailures updates the background rate. notLoad says that fewer requests failed as often.
func (w *Window) learnFromFailures() (halveAgain, notLoad bool) {
	m := &w.measurement
	f := &w.failures
	// Where many failed, half as many requests may be too many still.
	manyFailed := f.all.rate() > plausibleBackgroundRate || m.halvings == 1 && m.failureRateBefore > plausibleBackgroundRate
	switch {
	case f.cause == Refusals && w.followUp.suggestsOverload():
		m.sizeBefore = max(m.sizeBefore, min(w.lastGoodSize, 1)) // it went below 1 only to measure
		return false, false
	case f.all.rate() <= f.allowedRate():
		f.learnBackgroundRate(f.backgroundRate)
		return false, false
	case manyFailed && m.halvings < maxHalvings:
		return true, false
	default:
		f.learnBackgroundRate(min(m.failureRateBefore, 2*f.independent.rate()))
		w.trend.growAfter = 0
		return false, true
	}
}

// learnFromLatency updates the baseline. notLoad says that, by the new baseline, the size before was fine.
func (w *Window) learnFromLatency(latency logLatency) (halveAgain, notLoad bool) {
	m := &w.measurement
	b := &w.baseline
	if latency.count == 0 {
		return false, false
	}
	speedup := math.Exp(m.latencyBefore.mean - latency.mean - b.noiseOf(latency))
	differs := !b.agreesWith(latency)
	m.trustedMean = min(m.trustedMean, b.mean)
	rose := m.trustedMean > 0 && latency.mean > m.trustedMean+b.margin(latency)
	if m.scheduled || differs || m.trustedMean == 0 {
		b.addUnloaded(latency)
	} else {
		b.addLoaded(latency) // or the load of other replicas would raise the baseline little by little
	}

	canShrink := tolerance*math.Exp(latency.mean) > float64(w.harmlessLatency()) && w.size > 1
	// Latency that falls almost by half may have further to fall, whatever the baseline says.
	uncertain := differs || rose || !m.baselineConfirmed || m.scheduled && speedup > 1.6
	halveAgain = canShrink && (speedup > 1.2 && uncertain || m.scheduled && rose && m.halvings == 1)
	m.baselineConfirmed = !halveAgain
	switch {
	case m.scheduled && !halveAgain:
		m.trustedMean = b.mean
		m.sizeCap = 0
	case rose && m.sizeCap == 0:
		// The rise may be the load of other replicas. If each took that for the baseline and grew, there would be no end to it.
		m.sizeCap = max(w.lastGoodSize, m.sizeBefore)
	}
	return halveAgain, w.fullLatency.mean <= w.logLatencyLimit()
}
