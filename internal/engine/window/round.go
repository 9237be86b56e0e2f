package window

import (
	"math"
	"slices"
	"time"
)

const (
	minSample         = 5
	samplePerVariance = 40 // jobs that differ widely take a larger sample
	ampleSample       = 512
	minRoundTime      = 100 * time.Millisecond
	// Latency is taken from this share of a sample, the fastest, so that a few long jobs hold no round up.
	fastShare = 0.75
	// A round is given up once this many times its sample have been accepted without completing it.
	staleAfter = 20
)

// round samples the first requests that begin at one size of the window. Sampling the first to
// end would favour fast ones.
type round struct {
	number         uint64
	acceptedBefore int
	// The sample takes minSample requests, and more until minTime has passed or it has ampleSample.
	minSample, ampleSample int
	minTime                time.Duration

	began      time.Time
	closedAt   time.Time // when the sample took its last request
	sampled    int
	pending    int  // sampled requests that are still in flight
	filled     bool // the window was full at some point
	latencies  []time.Duration
	completeAt time.Time // tryComplete need not sort again before this
}

func (w *Window) newRound() {
	m := &w.measurement
	floor := minSample
	if m.isActive() && m.scheduled {
		floor = 2 // so that it ends when those of replicas with larger windows do
	}
	forVariance := min(int(samplePerVariance*w.baseline.variance), 2*w.slots()+minSample)
	w.round = round{
		number:         w.round.number + 1,
		acceptedBefore: w.accepted,
		minSample:      max(floor, w.slots(), forVariance),
		ampleSample:    ampleSample,
		minTime:        minRoundTime,
		latencies:      w.round.latencies[:0],
	}
	if m.isActive() && m.subject == ofFailures {
		forRate := min(int(failuresToExpect/m.failureRateBefore), maxFailureWindows*max(w.slots(), 2))
		w.round.minSample = max(w.round.minSample, forRate)
		w.round.ampleSample = ampleFailureSample
		w.round.minTime = minFailureTime
	}
	w.failures.atSizeOne = w.Size() == 1 && !m.isActive()
}

func (r *round) start(request *Request, fillsWindow bool, now time.Time) {
	request.round = r.number
	r.filled = r.filled || fillsWindow
	if !r.closedAt.IsZero() {
		return
	}
	if r.sampled == 0 {
		r.began = now
	}
	request.sampled = true
	r.sampled++
	r.pending++
	if r.sampled >= r.minSample && (now.Sub(r.began) >= r.minTime || r.sampled >= r.ampleSample) {
		r.closedAt = now
	}
}

func (r *round) end(request Request, took time.Duration, showsLatency bool) {
	if request.round != r.number || !request.sampled {
		return
	}
	r.pending--
	if showsLatency {
		r.latencies = append(r.latencies, took)
	}
}

// isStale reports whether long jobs hold the round up while many short ones pass.
func (r *round) isStale(accepted int) bool {
	return !r.closedAt.IsZero() && accepted-r.acceptedBefore > staleAfter*r.sampled
}

// tryComplete gives the round's latency once the requests that are still running cannot be among the fastest.
func (r *round) tryComplete(now time.Time) (_ logLatency, complete bool) {
	fast := int(math.Ceil(fastShare * float64(len(r.latencies)+r.pending)))
	if r.closedAt.IsZero() || len(r.latencies) < fast || r.pending > 0 && now.Before(r.completeAt) {
		return logLatency{}, false
	}
	slices.Sort(r.latencies)
	if r.pending > 0 {
		r.completeAt = r.closedAt.Add(r.latencies[fast-1])
		if now.Before(r.completeAt) {
			return logLatency{}, false
		}
	}
	return newLogLatency(r.latencies[:fast]), true
}
