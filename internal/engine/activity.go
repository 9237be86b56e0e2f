package engine

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
)

// After this many different messages fail in a row, the queue is failing until one is accepted.
const failuresInARun = 3

// activity is the recent past, as far as health needs it. health.Flow explains the times.
type activity struct {
	lastDelivery  time.Time
	lastSuccess   time.Time
	lastSettled   time.Time
	lastActive    time.Time
	busySince     time.Time
	returnedEarly time.Time
	failing       health.Failures
	failedInARow  int // different messages
}

func (a *activity) delivered(now time.Time, wasEmpty bool) {
	if wasEmpty && now.Sub(a.lastActive) >= health.RunGap {
		a.busySince = now
	}
	a.lastDelivery = now
	a.lastActive = now
}

func (a *activity) noteResult(now time.Time, result *delivery.Result) {
	switch result.Outcome {
	case delivery.Ack:
		a.lastSuccess = now
		a.endFailures()
	case delivery.Later:
		a.endFailures()
	case delivery.Retry:
		a.failed(now, result.Reason, true)
	case delivery.Hold, delivery.Dead, delivery.Filtered:
	}
}

func (a *activity) endFailures() {
	a.failing = health.Failures{}
	a.failedInARow = 0
}

func (a *activity) failed(now time.Time, reason string, notable bool) {
	a.failing.Condition = a.failing.Continue(now, reason)
	a.failing.Until = now
	a.failing.Notable = a.failing.Notable || notable
}

// attemptFailed notes a failure that cost an attempt. One dead letter alone is the message's fault, and no reason to call the queue failing.
func (a *activity) attemptFailed(now time.Time, result *delivery.Result, firstAttempt bool) {
	if firstAttempt {
		a.failedInARow++
	}
	a.failing.Lasting = a.failedInARow >= failuresInARun
	a.failed(now, result.Reason, result.Outcome != delivery.Dead || a.failing.Lasting)
}
