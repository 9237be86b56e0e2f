package window

import (
	"math"
	"time"
)

const (
	// Beyond the background rate, this share of requests may fail without the window shrinking.
	failureSlack = 0.03
	// In a gap between requests another client can take the handler's free worker, so it takes
	// far more failures to shrink the window below 1.
	slackAtSizeOne  = 0.3
	excessAtSizeOne = 8
	// A handler that fails more often than this is overloaded or down, whatever a measurement shows.
	maxBackgroundRate = 0.6
	// The rates are moving averages over about this many requests.
	rateSpan = 500
)

// failures tells when more requests are refused or time out than the handler's background rate
// explains. It is a CUSUM test: each result adds its distance from the allowed rate to a sum.
type failures struct {
	backgroundRate float64 // the share that fails at any load
	recentRate     float64
	cause          Cause // of the latest failure
	atSizeOne      bool

	// The rest is since the last reset.
	excess      float64 // the sum, which is never below 0
	count       int     // failures since it was last 0
	all         tally
	independent tally // leaves out requests that began right after a refusal

	minInFlight int           // the fewest requests that the handler had in its latest run of refusals
	maxServed   int           // the most that it accepted while one timed out
	retryAfter  time.Duration // the longest that a refusal has asked for since the last accepted request
}

type tally struct{ results, failed int }

func (t *tally) add(failed bool) {
	t.results++
	if failed {
		t.failed++
	}
}

func (t tally) rate() float64 { return float64(t.failed) / float64(max(t.results, 1)) }

// allowedRate leaves room for the error in the measured background rate.
func (f *failures) allowedRate() float64 {
	slack := failureSlack
	if f.atSizeOne {
		slack = slackAtSizeOne
	}
	return f.backgroundRate + slack + math.Sqrt(f.backgroundRate*(1-f.backgroundRate))/4
}

// areExcessive reports whether the excess is too large to be luck. With no background rate, that takes three failures.
func (f *failures) areExcessive() bool {
	if f.atSizeOne && f.cause == Refusals {
		return f.excess > excessAtSizeOne
	}
	return f.excess > 2.5+20*f.backgroundRate*(1-f.backgroundRate)
}

// areTimeoutsMounting is an earlier warning, which is enough to stop growth.
func (f *failures) areTimeoutsMounting() bool {
	return f.cause == Timeouts && f.excess > 0.5+20*f.backgroundRate
}

func (f *failures) addSuccess(r Request) { f.add(r, false) }

func (f *failures) addRefusal(r Request, inFlight int, firstOfRun bool, retryAfter time.Duration) {
	if firstOfRun || f.count == 0 || f.cause != Refusals || inFlight < f.minInFlight {
		f.minInFlight = inFlight
	}
	f.cause = Refusals
	f.retryAfter = max(f.retryAfter, retryAfter)
	f.add(r, true)
}

func (f *failures) addTimeout(r Request, servedMeanwhile int) {
	f.cause = Timeouts
	f.maxServed = max(f.maxServed, servedMeanwhile)
	f.add(r, true)
}

// addRandomRefusal is for one that is known to have nothing to do with load. It raises the background rate, not the excess.
func (f *failures) addRandomRefusal(r Request) {
	f.tally(r, true)
	f.recentRate += (1 - f.recentRate) / rateSpan
	f.backgroundRate += (1 - f.backgroundRate) / rateSpan
}

func (f *failures) add(r Request, failed bool) {
	f.tally(r, failed)
	outcome := 0.0
	if failed {
		outcome = 1
		f.count++
	}
	f.recentRate += (outcome - f.recentRate) / rateSpan
	f.backgroundRate = min(f.backgroundRate, f.recentRate)
	f.excess += outcome - f.allowedRate()
	if f.excess <= 0 {
		f.excess = 0
		f.count = 0
		f.maxServed = 0
	}
}

func (f *failures) tally(r Request, failed bool) {
	f.all.add(failed)
	if !r.afterRefusal {
		f.independent.add(failed)
	}
}

// capacity is how many requests at once the failures show the handler to manage, at most size.
// Unloaded, a request takes shareOfTimeout.
func (f *failures) capacity(size, shareOfTimeout float64) float64 {
	switch {
	case f.cause == Timeouts && f.maxServed > 0:
		// It serves maxServed in a whole timeout, so this many end in a third of it, or in their unloaded time.
		return min(float64(f.maxServed)*max(shareOfTimeout, 1.0/3), size)
	case f.cause == Timeouts:
		return size / 4
	case f.minInFlight > 0:
		return min(float64(f.minInFlight), size)
	default:
		return size
	}
}

// learnBackgroundRate is for the end of a measurement. Requests that follow a refusal are left out,
// since a quota refuses those more than others and a random fault does not. An estimate that is too
// low costs another measurement, so a higher prior pulls it halfway up.
func (f *failures) learnBackgroundRate(prior float64) {
	measured := f.independent.rate()
	f.backgroundRate = min(max(measured, (prior+measured)/2), maxBackgroundRate)
	f.recentRate = f.backgroundRate
}

func (f *failures) reset() {
	*f = failures{backgroundRate: f.backgroundRate, recentRate: f.recentRate, cause: f.cause}
}
