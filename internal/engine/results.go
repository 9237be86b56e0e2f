package engine

import (
	"cmp"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// finish has the policy judge the result for each message of a request, and acts on that.
func (d *Engine) finish(r *request, result *delivery.Result, now time.Time) {
	before := d.breaker.State()
	d.breaker.End(r.try, result, now)
	d.activity.lastActive = now
	d.logErrorOutput(r.entries[0], result, now)
	for i, e := range r.entries {
		own := result
		if result.Each != nil {
			own = &result.Each[i]
		}
		e.request, e.Redelivered = nil, e.Redelivered || own.Reach != delivery.NotSent
		e.lastTry = lastTry{e.Attempts + 1, now.Sub(r.try.Began)}
		d.activity.note(now, own)
		finding := d.breaker.Observe(r.try, &e.history, own, blame.Situation{
			AttemptsLeft: d.queue().Retry.MaxAttempts - e.Attempts, Batched: result.Each == nil && len(r.entries) > 1,
			ChannelLost: e.sub.isLostFor(own), Stopping: d.pace.stopping, PrefetchFull: !e.retriesInPlace() && d.prefetchIsFull(),
			GivenUp: own.Outcome == delivery.Later && e.LaterSince != 0 && !now.Before(d.giveUpAt(e)),
		}, now)
		d.act(e, own, &finding, now)
		e.sub.releaseIfRetired(now)
	}
	if d.ledger.count(undecided) == 0 {
		d.breaker.CloseInquiry()
	}
	after := d.breaker.State()
	if before == blame.Down && after != blame.Down {
		d.afterHold()
	}
	outgrown := d.breaker.Window().Size() > float64(d.prefetch.feeds)
	if after != before || outgrown || d.breaker.InFlight() == 0 && (d.pace.paused || now.Before(d.pace.quietUntil)) {
		d.signalChange()
	}
}

// act carries out what the policy decides.
func (d *Engine) act(e *entry, result *delivery.Result, finding *blame.Finding, now time.Time) {
	action := d.breaker.Judge(finding, &e.history)
	if result.Outcome == delivery.Hold && !isChargedHold(result, action) || action == blame.Resend {
		d.count(delivery.Hold)
	}
	// An ack may have to wait for its reply, and an undecided message comes here again.
	if action != blame.Ack && action != blame.AwaitEvidence {
		d.logTry(e, result, action, now)
	}
	switch action {
	case blame.Ack:
		d.ack(e, result, now)
	case blame.ReturnToBroker:
		if finding.ChannelLost {
			d.ledger.dropBeforeTheirTurn(e.sub) // or the next message of its key would start
			defer e.sub.release(now)
		} else if e.nearsLimit {
			d.rescue(e, nil)
			return
		}
		d.returnToBroker(e, now)
	case blame.Resend:
		// In a hold, it is the probes that heed Retry-After.
		if result.Reach == delivery.Unanswered && result.RetryAfter > 0 && d.breaker.State() != blame.Down {
			d.delayAfterFailure(e, result, 0, "", now)
			return
		}
		d.resend(e, finding, now)
	case blame.Isolate:
		d.makeReady(e, now)
	case blame.AwaitEvidence:
		e.failure = &failure{result: *result, finding: *finding}
		if d.ledger.move(e, undecided); e.sub.isReleased {
			d.judgeWithoutEvidence(e, now)
		}
	case blame.Defer:
		e.Deferrals++
		d.delay(e, &failure{result: *result}, d.queue().Retry.Delay(e.Deferrals), "", now)
	case blame.Postpone:
		d.postpone(e, result, now)
	case blame.GiveUp:
		d.giveUp(e, *result, now)
	case blame.Retry:
		d.charge(e, result, finding, now)
		d.delayAfterFailure(e, result, d.queue().Retry.Delay(e.Attempts), delivery.Retry, now)
	case blame.DeadLetter:
		d.charge(e, result, finding, now)
		e.history = blame.History{}
		d.deadLetter(e, result, lastFailure(result, now))
	}
}

// isChargedHold reports whether a hold answer, such as a 404, has turned out to be the message's own
// fault. It is then a failed attempt like any other, and no hold.
func isChargedHold(result *delivery.Result, action blame.Action) bool {
	return result.Outcome == delivery.Hold && action.Outcome() != delivery.Hold
}

func (d *Engine) charge(e *entry, result *delivery.Result, finding *blame.Finding, now time.Time) {
	d.activity.rejected(now, result, e.Attempts == 0)
	e.Attempts += max(min(finding.Cost, finding.AttemptsLeft), 1)
	e.markUnrecorded() // until a copy is confirmed
}

// judgeUndecided takes up the unanswered messages once the evidence is in.
func (d *Engine) judgeUndecided(now time.Time) {
	first, latest := d.ledger.first(undecided), d.ledger.last(sending)
	hasWitness := d.ledger.count(ready) > 0 || latest != nil && latest.request.try.Number > first.failure.finding.Try().Number ||
		d.breaker.State() == blame.Down && d.ledger.count(readyAlone) > 0
	at, known := d.breaker.EvidenceAt(hasWitness)
	if !known {
		return
	}
	if at.After(now) {
		d.wakeAt(at, now)
		return
	}
	for e := first; e != nil; e = d.ledger.first(undecided) {
		f := e.failure
		d.breaker.Conclude(&f.finding, &e.history)
		f.finding.ChannelLost, f.finding.Stopping = e.sub.isLostFor(&f.result), d.pace.stopping
		d.act(e, &f.result, &f.finding, now)
	}
	d.breaker.CloseInquiry()
}

// judgeWithoutEvidence is for an unanswered message that must go back to the broker now.
func (d *Engine) judgeWithoutEvidence(e *entry, now time.Time) {
	e.failure.finding.Stopping = true // the rule for a shutdown fits: it costs no attempt
	d.act(e, &e.failure.result, &e.failure.finding, now)
	if d.ledger.count(undecided) == 0 {
		d.breaker.CloseInquiry()
	}
}

// afterHold puts the ready messages back in the order of their arrival. Those that drew the
// hold go first: whether they draw it again tells whose fault it was.
func (d *Engine) afterHold() {
	d.prefetch.widened = 0
	untried := func(e *entry) int {
		if e.history.Tried() {
			return 0
		}
		return 1
	}
	for _, e := range slices.SortedStableFunc(d.ledger.in(ready), func(a, b *entry) int {
		return cmp.Or(untried(a)-untried(b), a.arrived.Compare(b.arrived), cmp.Compare(a.tag, b.tag))
	}) {
		d.ledger.move(e, ready)
	}
}
