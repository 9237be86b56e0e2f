package window

import (
	"math"
	"time"
)

const (
	// This share of requests may fail without the window shrinking.
	failureSlack = 0.03
	// A gap gives the place to any other client, so gaps begin only above this share.
	slackBeforeGaps  = 0.3
	excessBeforeGaps = 8
	// A handler that fails more often than this is overloaded or down, whatever a dip shows.
	highestChance = 0.6
	chanceMemory  = 500
)

// failures tells when more requests are refused or time out than chance explains.
type failures struct {
	chance   float64 // the share that fails at any load
	recent   float64 // the share that has failed lately
	cause    Cause   // of the latest
	isSingle bool    // the window is one request

	// Since the window was last lowered.
	excess       float64       // a cumulative sum of failures beyond the allowance
	count        int           // that have added to it
	leastBusy    int           // the fewest requests that the handler had in its latest run of refusals
	mostServed   int           // the most that it accepted while one timed out
	longestBreak time.Duration // that a refusal has asked for since the last accepted request
	all, fresh   tally         // fresh leaves out requests that began right after a refusal
}

type tally struct{ results, failed int }

func (t *tally) add(failed bool) {
	if t.results++; failed {
		t.failed++
	}
}

func (t tally) share() float64 { return float64(t.failed) / float64(max(t.results, 1)) }

// allowance leaves room for the error in the measured chance.
func (f *failures) allowance() float64 {
	slack := failureSlack
	if f.isSingle {
		slack = slackBeforeGaps
	}
	return f.chance + slack + math.Sqrt(f.chance*(1-f.chance))/4
}

// exceed reports whether the excess is too large to be luck. With no chance failures, that takes three.
func (f *failures) exceed() bool {
	if f.isSingle && f.cause == Refusals {
		return f.excess > excessBeforeGaps
	}
	return f.excess > 2.5+20*f.chance*(1-f.chance)
}

func (f *failures) areTimeoutsMounting() bool {
	return f.cause == Timeouts && f.excess > 0.5+20*f.chance
}

func (f *failures) add(t Request, failed bool) {
	if f.all.add(failed); !t.afterRefusal {
		f.fresh.add(failed)
	}
	outcome := 0.0
	if failed {
		outcome = 1
		f.count++
	}
	f.recent += (outcome - f.recent) / chanceMemory
	f.chance = min(f.chance, f.recent)
	if f.excess += outcome - f.allowance(); f.excess <= 0 {
		f.excess, f.count, f.mostServed = 0, 0, 0
	}
}

// addChance is for a refusal that is known to have nothing to do with load.
func (f *failures) addChance(t Request) {
	if f.all.add(true); !t.afterRefusal {
		f.fresh.add(true)
	}
	f.recent += (1 - f.recent) / chanceMemory
	f.chance += (1 - f.chance) / chanceMemory
}

func (f *failures) addRefusal(t Request, busy int, beginsRun bool, asksFor time.Duration) {
	if beginsRun || f.count == 0 || f.cause != Refusals || busy < f.leastBusy {
		f.leastBusy = busy
	}
	f.cause, f.longestBreak = Refusals, max(f.longestBreak, asksFor)
	f.add(t, true)
}

func (f *failures) addTimeout(t Request, served int) {
	f.cause, f.mostServed = Timeouts, max(f.mostServed, served)
	f.add(t, true)
}

// capacity is how many requests the failures show the handler to manage, at most size. Unloaded,
// a request takes the given share of the timeout.
func (f *failures) capacity(size, unloaded float64) float64 {
	switch {
	case f.cause == Timeouts && f.mostServed > 0:
		return min(float64(f.mostServed)*max(unloaded, 1.0/3), size) // so many end in that share of it
	case f.cause == Timeouts:
		return size / 4
	case f.leastBusy > 0:
		return min(float64(f.leastBusy), size)
	default:
		return size
	}
}

// learnChance is for the end of a dip. Requests that follow a refusal are left out: a quota refuses
// those more than others, and chance does not. An estimate that is too low costs another dip, so it leans to the prior.
func (f *failures) learnChance(prior float64) {
	f.chance = min(max(f.fresh.share(), (prior+f.fresh.share())/2), highestChance)
	f.recent = f.chance
}

func (f *failures) restart() { *f = failures{chance: f.chance, recent: f.recent, cause: f.cause} }
