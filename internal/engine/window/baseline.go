package window

import (
	"math"
	"time"
)

const (
	// Requests may take this many times their unloaded latency. Half of such a window leaves the handler unloaded.
	tolerance = 1.4
	// Less than this is the noise of networks and schedulers.
	latencySlack = 2 * time.Millisecond
	// Two latencies within this factor, and their noise, count as the same.
	sameLatency = 1.15
	// The baseline weighs as much as this many requests at most, so that it can move.
	maxBaselineWeight = 200
)

// logLatency describes latencies by their logarithms, in which a mix of short and long jobs varies little.
type logLatency struct {
	count          int
	mean, variance float64
}

// newLogLatency uses Welford's algorithm.
func newLogLatency(latencies []time.Duration) (l logLatency) {
	for _, d := range latencies {
		x := math.Log(float64(max(d, 1)))
		delta := x - l.mean
		l.count++
		l.mean += delta / float64(l.count)
		l.variance += (delta*(x-l.mean) - l.variance) / float64(l.count)
	}
	return l
}

// typical is the geometric mean.
func (l logLatency) typical() time.Duration { return time.Duration(math.Exp(l.mean)) }

// baseline is the handler's latency when no request waits for another.
type baseline struct{ logLatency }

// addLoaded takes in a round at any load. Load only adds to latency, so such a round can lower
// the baseline but hardly raise it.
func (b *baseline) addLoaded(l logLatency) {
	switch {
	case b.count == 0:
		b.logLatency = l
	case l.count == 0 || l.mean > b.mean+0.75*b.noiseOf(l):
		// Load may be why it is slower.
	case b.agreesWith(l):
		b.blend(l, maxBaselineWeight)
	default:
		b.blend(l, l.count) // the handler has become faster, or the round was lucky
	}
}

// addUnloaded takes in a round that found the handler unloaded, which can move the baseline either way.
func (b *baseline) addUnloaded(l logLatency) {
	if b.agreesWith(l) {
		b.blend(l, 2*l.count)
	} else {
		b.logLatency = logLatency{count: l.count, mean: l.mean, variance: (b.variance + l.variance) / 2}
	}
}

// blend averages l into the baseline, which weighs as much as maxWeight requests at most.
func (b *baseline) blend(l logLatency, maxWeight int) {
	b.count = min(b.count, maxWeight) + l.count
	share := float64(l.count) / float64(b.count)
	b.mean += share * (l.mean - b.mean)
	b.variance += share * (l.variance - b.variance)
}

// noiseOf is 1.5 standard errors of a round's mean. A few requests can be alike by luck, so it
// assumes the baseline's variance at least.
func (b *baseline) noiseOf(l logLatency) float64 {
	return 1.5 * math.Sqrt(max(l.variance, b.variance)/float64(max(l.count-1, 1)))
}

func (b *baseline) agreesWith(l logLatency) bool {
	return b.count > 0 && math.Abs(l.mean-b.mean) < b.margin(l)
}

// margin is how far the mean of l may be from the baseline's and still agree with it.
func (b *baseline) margin(l logLatency) float64 {
	return math.Log(sameLatency) + math.Hypot(b.noiseOf(l), b.noiseOf(b.logLatency))
}

// logLatencyLimit is the logarithm of the latency above which the handler is overloaded.
func (w *Window) logLatencyLimit() float64 {
	unloaded := math.Exp(w.baseline.mean)
	tolerated := max(tolerance*unloaded, unloaded+float64(latencySlack))
	halfwayToTimeout := (unloaded + float64(w.bounds.Timeout)) / 2
	return math.Log(max(min(tolerated, halfwayToTimeout), float64(w.harmlessLatency())))
}

// harmlessLatency never shrinks the window. With fixed concurrency, it shrinks only when latency nears the timeout.
func (w *Window) harmlessLatency() time.Duration {
	switch {
	case w.bounds.Auto:
		return 0
	case w.hasTimedOut:
		return w.bounds.Timeout / 3
	default:
		return w.bounds.Timeout * 3 / 4
	}
}
