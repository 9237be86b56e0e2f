package engine

import (
	"cmp"
	"fmt"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// delayAfterFailure has a message wait out a delay, or as long as its failure asks if that is longer.
func (d *Engine) delayAfterFailure(e *entry, result *delivery.Result, delay time.Duration, outcome delivery.Outcome, now time.Time) {
	if asked := result.Break(); asked > delay {
		delay, e.NotBefore = d.queue().Retry.Covering(asked), now.Add(asked).UnixMilli()
	}
	d.activity.failing.Until = now.Add(max(delay, result.Break()))
	d.delay(e, &failure{result: *result}, delay, outcome, now)
}

// postpone has a message wait for as long as its handler asks, or else for its next delay.
func (d *Engine) postpone(e *entry, result *delivery.Result, now time.Time) {
	e.Deferrals++
	e.LaterSince = cmp.Or(e.LaterSince, now.UnixMilli())
	e.NotBefore = now.Add(cmp.Or(result.RetryAfter, d.queue().Retry.Delay(e.Deferrals))).UnixMilli()
	e.markUnrecorded() // until a copy is confirmed
	d.delay(e, &failure{result: *result}, d.queue().Retry.Covering(d.timeLeft(e, now)), delivery.Later, now)
}

func (d *Engine) giveUpAt(e *entry) time.Time {
	return time.UnixMilli(e.LaterSince).Add(d.queue().Retry.GiveUpAfter)
}

// timeLeft is how long a message has yet to wait. A postponed one is posted once more before it is given up.
func (d *Engine) timeLeft(e *entry, now time.Time) time.Duration {
	left := time.UnixMilli(e.NotBefore).Sub(now)
	if e.LaterSince == 0 {
		return min(left, delivery.LongestBreak) // a failure has asked for it
	}
	return min(left, d.giveUpAt(e).Sub(now))
}

// afterDelay makes a message ready, unless its handler has asked for more time than that delay.
func (d *Engine) afterDelay(e *entry, now time.Time) {
	if e.NotBefore == 0 {
		d.makeReady(e, now)
		return
	}
	notDue := &failure{result: delivery.Result{Outcome: delivery.Later, Reason: "the handler has asked for it later"}}
	if e.LaterSince == 0 {
		notDue.result = delivery.Result{Outcome: delivery.Retry, Reason: "the handler has failed with Retry-After"}
	}
	switch left := d.timeLeft(e, now); {
	case left <= 0:
		e.NotBefore = 0
		d.makeReady(e, now)
	case left <= earlyMargin:
		notDue.due = now.Add(left)
		d.delayInPlace(e, notDue, now)
	default:
		d.delay(e, notDue, d.queue().Retry.Covering(left), "", now)
	}
}

func (d *Engine) giveUp(e *entry, result delivery.Result, now time.Time) {
	result.Reason += fmt.Sprintf(", and has asked for more time than give_up_after (%s)", d.queue().Retry.GiveUpAfter)
	d.deadLetter(e, &result, lastFailure(&result, now))
}
