package blame

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
)

// Messages that fail one after another, with none accepted in between, are an outage or a run of bad
// messages. Only other messages can tell. So untried ones go on, and each that has failed is held
// until another is accepted. Meanwhile the held ones take turns as single probes.

const (
	// Fewer messages than this may go on by their retry delays: they cannot hammer the handler.
	longRun = 10
	// After this many, untried messages wait for the probes too.
	longestRun = 10_000
	// After a whole window has timed out, requests go one at a time, since the handler may be working off too many.
	// Once this many of those have timed out as well, the load is not the cause.
	loneTimeoutsToRuleOutLoad = 6
)

// Run describes the failures since the last accepted message, apart from refusals.
type Run struct {
	Since     time.Time // zero if there are none
	Reason    string    // of the latest
	IsHold    bool      // a message is held after a failure that cost it nothing
	NextProbe time.Time
}

type run struct {
	Run
	messages       int           // different ones, apart from those that are known to be bad
	againstHandler int           // of those, the ones whose key of fair_by was not failing already
	probedNewest   bool          // the latest probe was of the newest held message
	timeouts       int           // that may come from too many requests
	loneTimeouts   int           // since then, with requests going one at a time
	gap            time.Duration // between probes
}

// Run returns the present run.
func (b *Breaker) Run() Run { return b.run.Run }

func (r *run) isOutage() bool  { return r.messages > 1 }
func (r *run) isTooLong() bool { return r.againstHandler >= longestRun }

// mayBeOverload reports whether the handler may be working off requests that have timed out.
func (r *run) mayBeOverload() bool { return r.timeouts > 1 && !r.rulesOutLoad() }

func (r *run) rulesOutLoad() bool { return r.loneTimeouts >= loneTimeoutsToRuleOutLoad }

func (r *run) scheduleProbe(now time.Time) {
	r.gap = NextProbeGap(r.gap)
	r.NextProbe = now.Add(r.gap)
}

// acceptedSince reports whether a request that began after the message's last failure has been accepted.
func (b *Breaker) acceptedSince(trouble *message.Trouble) bool {
	return b.acceptedBegan.UnixMilli() >= trouble.LastFailure
}

// Holds reports whether a message has to wait for another to be accepted, and may only be a probe.
func (b *Breaker) Holds(trouble *message.Trouble) bool {
	hasFailed := trouble.Strikes > 0 || trouble.LastFailure != 0 && b.holdsRetries()
	return hasFailed && !b.acceptedSince(trouble)
}

// holdsRetries leaves out retries in place. No untried message could pass those, so nothing would ever end the run.
func (b *Breaker) holdsRetries() bool { return b.run.messages >= longRun && !b.RetriesInPlace }

// ProbesNewestHeld says whether the next probe should be the message that has joined the held ones last. Every
// other one is, so that a good message with bad luck does not wait for the turns of many bad ones.
func (b *Breaker) ProbesNewestHeld() bool { return !b.run.probedNewest }

// HeldProbeAt is when a held message may next be tried. ok is false while one is.
func (b *Breaker) HeldProbeAt() (at time.Time, ok bool) { return b.run.NextProbe, !b.heldInFlight }

// strike counts a failure that may be the handler's, and reports whether there have been enough to show the message bad.
func (b *Breaker) strike(f *Finding, trouble *message.Trouble, r *delivery.Result) (isOwn bool) {
	if trouble.Strikes == 0 || b.acceptedSince(trouble) {
		trouble.Strikes++
	}
	return f.KnownBad || trouble.Strikes >= int(b.holdsToOwn(r))
}

// addToRun notes any failure but a refusal. One that was to be expected is no sign of an outage.
func (b *Breaker) addToRun(f *Finding, trouble *message.Trouble, r *delivery.Result, expected bool, now time.Time) {
	run := &b.run
	isNewToRun := run.Since.IsZero() || trouble.LastFailure < run.Since.UnixMilli()
	if run.Since.IsZero() {
		run.Since = now
		run.scheduleProbe(now)
	}
	if isNewToRun && !expected {
		run.messages++
		if !f.try.KeyIsFailing {
			run.againstHandler++
		}
	}
	run.probedNewest = f.try.isHeld && !run.probedNewest
	run.Reason = r.Reason
	run.IsHold = run.IsHold && (f.drewHold() || f.unanswered())
	// A probe keeps its time, which then tells the latest message to have joined the held ones.
	if isNewToRun || !f.try.isHeld {
		trouble.LastFailure = now.UnixMilli()
	}

	b.refusals = refusals{}
	if run.isTooLong() {
		b.hold.extend(f.try, r, 0, 0, now)
	} else if f.try.Probe && !f.crashed {
		b.endHold()
	}
}

// observeRetry takes in an answer such as a 500.
func (b *Breaker) observeRetry(f *Finding, trouble *message.Trouble, r *delivery.Result, now time.Time) {
	f.Own = f.KnownBad || trouble.LastFailure != 0 && b.acceptedSince(trouble)
	f.Outage = b.Holds(trouble) && b.holdsRetries() || b.run.isTooLong()
	b.addToRun(f, trouble, r, f.Own, now)
}

// observeTurnedAway takes in a hold answer that need not be about load, such as a 404.
func (b *Breaker) observeTurnedAway(f *Finding, h *History, trouble *message.Trouble, r *delivery.Result, now time.Time) {
	f.Own = b.strike(f, trouble, r)
	f.Outage = b.run.isOutage()
	h.noAnswer = noAnswer{}
	b.addToRun(f, trouble, r, f.Own, now)
}
