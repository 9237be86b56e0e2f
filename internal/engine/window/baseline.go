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
	// The baseline stands for at most this many requests, so that it can move.
	baselineMemory = 200
)

// baseline is the handler's latency when no request waits for another.
type baseline struct{ logLatency }

// follow takes in a round at any load. Load only adds to latency, so a round can lower the baseline but hardly raise it.
func (b *baseline) follow(l logLatency) {
	switch {
	case b.count == 0:
		b.logLatency = l
	case l.count == 0 || l.mean > b.mean+0.75*b.noiseOf(l):
	case b.agreesWith(l):
		b.blend(l, baselineMemory)
	default:
		b.blend(l, l.count) // the handler has become faster, or the round was lucky
	}
}

// remeasure takes in a round that found the handler unloaded.
func (b *baseline) remeasure(l logLatency) {
	if b.agreesWith(l) {
		b.blend(l, 2*l.count)
	} else {
		b.count, b.mean, b.variance = l.count, l.mean, (b.variance+l.variance)/2
	}
}

// blend lets the baseline stand for at most weight requests.
func (b *baseline) blend(l logLatency, weight int) {
	b.count = min(b.count, weight) + l.count
	share := float64(l.count) / float64(b.count)
	b.mean += share * (l.mean - b.mean)
	b.variance += share * (l.variance - b.variance)
}

// noiseOf is how far chance moves a round's mean. A few requests can be alike by luck, so it assumes the usual spread at least.
func (b *baseline) noiseOf(l logLatency) float64 {
	return 1.5 * math.Sqrt(max(l.variance, b.variance)/float64(max(l.count-1, 1)))
}

func (b *baseline) agreesWith(l logLatency) bool {
	return b.count > 0 && math.Abs(l.mean-b.mean) < b.margin(l)
}

func (b *baseline) margin(l logLatency) float64 {
	return math.Log(1.15) + math.Hypot(b.noiseOf(l), b.noiseOf(b.logLatency))
}

// tolerated is the logarithm of the latency above which the handler is overloaded.
func (w *Window) tolerated() float64 {
	unloaded := math.Exp(w.baseline.mean)
	limit := min(max(tolerance*unloaded, unloaded+float64(latencySlack)), (unloaded+float64(w.bounds.Timeout))/2)
	return math.Log(max(limit, float64(w.harmless())))
}

// harmless is a latency that never lowers the window. Whoever sets a number cares only that requests end in time.
func (w *Window) harmless() time.Duration {
	switch {
	case w.bounds.Auto:
		return 0
	case w.hasTimedOut:
		return w.bounds.Timeout / 3
	default:
		return w.bounds.Timeout * 3 / 4
	}
}
