package window

import (
	"math"
	"slices"
	"time"
)

const (
	leastSample       = 5
	samplePerVariance = 40 // jobs that differ widely take a larger sample
	ampleSample       = 512
	shortestRound     = 100 * time.Millisecond
	// Latency is taken from this share of a sample, the fastest, so that a few long jobs hold no round up.
	fastShare = 0.75
)

// round samples the first requests that begin at one size of the window. Sampling the first to
// end would favour fast ones.
type round struct {
	number         uint64
	acceptedBefore int
	// The sample takes at least least requests, and more until lasts has passed or it has enough.
	least, enough int
	lasts         time.Duration

	began, closed time.Time
	sampled       int
	pending       int
	filled        bool // the window was full at some point
	took          []time.Duration
	completeAt    time.Time
}

func (w *Window) newRound() {
	least := leastSample
	if w.dip.isOn() && w.dip.shared {
		least = 2 // so that it ends when those of larger windows do
	}
	least = max(least, w.slots(), min(int(samplePerVariance*w.baseline.variance), 2*w.slots()+leastSample))
	w.round = round{number: w.round.number + 1, acceptedBefore: w.accepted, least: least, enough: ampleSample, lasts: shortestRound, took: w.round.took[:0]}
	w.failures.isSingle = w.Size() == 1 && !w.dip.isOn()
	if w.dip.isOn() && w.dip.forFailures {
		w.round.lasts, w.round.enough = failureDipTime, failureDipSample
		w.round.least = max(w.round.least, min(int(failuresToExpect/w.dip.failedBefore), longestFailureDip*max(w.slots(), 2)))
	}
}

func (r *round) start(t *Request, fills bool, now time.Time) {
	t.round, r.filled = r.number, r.filled || fills
	if !r.closed.IsZero() {
		return
	}
	if r.sampled == 0 {
		r.began = now
	}
	t.sampled, r.sampled, r.pending = true, r.sampled+1, r.pending+1
	if r.sampled >= r.least && (now.Sub(r.began) >= r.lasts || r.sampled >= r.enough) {
		r.closed = now
	}
}

func (r *round) end(t Request, counts bool, took time.Duration) {
	if t.round != r.number || !t.sampled {
		return
	}
	if r.pending--; counts {
		r.took = append(r.took, took)
	}
}

// isOvertaken reports whether long jobs hold the round up while many short ones pass.
func (r *round) isOvertaken(accepted int) bool {
	return !r.closed.IsZero() && accepted-r.acceptedBefore > 20*r.sampled
}

// latency is complete once the requests that are still running cannot be among the fastest.
func (r *round) latency(now time.Time) (_ logLatency, complete bool) {
	fast := int(math.Ceil(fastShare * float64(len(r.took)+r.pending)))
	if r.closed.IsZero() || len(r.took) < fast || r.pending > 0 && now.Before(r.completeAt) {
		return logLatency{}, false
	}
	if slices.Sort(r.took); r.pending > 0 {
		if r.completeAt = r.closed.Add(r.took[fast-1]); now.Before(r.completeAt) {
			return logLatency{}, false
		}
	}
	return newLogLatency(r.took[:fast]), true
}

// logLatency describes latencies by their logarithms, in which a mix of short and long jobs varies little.
type logLatency struct {
	count          int
	mean, variance float64
}

func newLogLatency(took []time.Duration) (l logLatency) {
	for _, d := range took {
		x := math.Log(float64(max(d, 1)))
		off := x - l.mean
		l.count++
		l.mean += off / float64(l.count)
		l.variance += (off*(x-l.mean) - l.variance) / float64(l.count)
	}
	return l
}

func (l logLatency) typical() time.Duration { return time.Duration(math.Exp(l.mean)) }
