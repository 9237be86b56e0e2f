package engine

import (
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
)

// judgeAndAct has package blame decide what follows from a message's try, and carries that out.
func (e *Engine) judgeAndAct(m *entry, result *delivery.Result, finding *blame.Finding, now time.Time) {
	action := e.breaker.Judge(finding, &m.history, &m.Trouble)
	e.report(m, result, action, now)
	retry := &e.Queue().Retry
	switch action {
	case blame.Ack:
		e.ack(m, result, now)
	case blame.Retry:
		e.chargeAttempt(m, result, finding, now)
		e.delayAfterFailure(m, result, retry.Delay(m.Attempts), delivery.Retry, now)
	case blame.DeadLetter:
		e.chargeAttempt(m, result, finding, now)
		m.history = blame.History{}
		e.deadLetter(m, result, lastFailure(result, now))

	// The others cost no attempt.
	case blame.Postpone:
		e.postpone(m, result, now)
	case blame.GiveUp:
		e.giveUp(m, *result, now)
	case blame.Defer:
		m.Deferrals++
		e.delay(m, &failure{result: *result}, retry.Delay(m.Deferrals), notCounted, now)
	case blame.Resend:
		e.resend(m, result, finding, now)
	case blame.Isolate:
		e.makeReady(m, now) // its history now keeps it out of batches, or has it go alone
	case blame.AwaitEvidence:
		m.failure = &failure{result: *result, finding: *finding}
		e.ledger.move(m, undecided)
		if m.sub.isReleased {
			e.judgeWithoutEvidence(m, now)
		}
	case blame.ReturnToBroker:
		switch {
		case finding.ChannelLost:
			e.leaveUnacked(m)
			m.sub.release(now) // or the next message of its key would start
		case m.needsRescue:
			e.rescue(m, nil)
		default:
			e.leaveUnacked(m)
		}
	}
}

// report logs a try, and counts one that is free. The other outcomes are counted once the source has settled them.
func (e *Engine) report(m *entry, result *delivery.Result, action blame.Action, now time.Time) {
	if action == blame.Resend || result.Outcome == delivery.Hold && !isChargedHold(result, action) {
		e.count(m, delivery.Hold)
	}
	// An ack may have to wait for its reply, and an undecided message comes here again.
	if action != blame.Ack && action != blame.AwaitEvidence {
		e.log.try(m, result, action, now)
	}
}

// isChargedHold reports whether a hold answer, such as a 404, has turned out to be the message's own
// fault. It is then a failed attempt like any other, and no hold.
func isChargedHold(result *delivery.Result, action blame.Action) bool {
	return result.Outcome == delivery.Hold && action.Outcome() != delivery.Hold
}

// notCounted is the outcome of a move that the metrics do not show.
const notCounted delivery.Outcome = ""

func (e *Engine) count(m *entry, outcome delivery.Outcome) {
	if outcome == notCounted {
		return
	}
	e.parts.Meter.Outcome(outcome)
	if m.Replay != 0 && e.parts.ReplayOutcome != nil {
		e.parts.ReplayOutcome(m.Replay, outcome)
	}
}

func (e *Engine) chargeAttempt(m *entry, result *delivery.Result, finding *blame.Finding, now time.Time) {
	e.activity.attemptFailed(now, result, m.Attempts == 0)
	m.Attempts += max(min(finding.Cost, finding.AttemptsLeft), 1)
	m.markUnrecorded() // until a copy is confirmed
}

func (e *Engine) ack(m *entry, result *delivery.Result, now time.Time) {
	if result.Reply == nil {
		m.sub.source.Ack(m.tag)
		e.log.try(m, result, blame.Ack, now)
		e.finish(m, delivery.Ack, now)
		return
	}
	m.chargeMemory(len(result.Reply.Body))
	accepted := *result
	e.settleAtSource(m, Reply{accepted.Reply}, func(_ Receipt, err error, now time.Time) {
		if err != nil {
			e.log.try(m, &accepted, blame.ReturnToBroker, now)
			e.leaveUnacked(m)
			return
		}
		e.log.try(m, &accepted, blame.Ack, now)
		e.finish(m, delivery.Ack, now)
	})
}

func lastFailure(result *delivery.Result, now time.Time) message.Failure {
	last := message.Failure{Status: result.Status, Error: result.Reason, At: now}
	if result.Excerpt != "" {
		last.Error += ": " + result.Excerpt
	}
	return last
}

// deadLetter logs result, and stores last with the letter.
func (e *Engine) deadLetter(m *entry, result *delivery.Result, last message.Failure) {
	failed := *result
	e.settleAtSource(m, DeadLetter{last}, func(receipt Receipt, err error, now time.Time) {
		if err != nil {
			e.leaveUnacked(m)
			return
		}
		e.finishCopied(m, receipt, &failed, now)
	})
}

// settleAtSource calls Settle on a goroutine of its own, and then done under the lock. The message stays
// unacked meanwhile, so the prefetch bounds how many of these goroutines there are.
func (e *Engine) settleAtSource(m *entry, disposition Disposition, done func(Receipt, error, time.Time)) {
	// A copy can be delivered before its confirm arrives, so its history must be in the cache first.
	record := e.redeliveries.keepHistory(m)
	e.ledger.move(m, settling)
	unacked := Unacked{Message: &m.Message.Message, Tag: m.tag, Settings: e.Queue(), Released: m.sub.released}
	if m.parked {
		unacked.Parked = m.body
	}
	go func() {
		var receipt Receipt
		unload, err := loadHeaders(unacked.Message, m.parkedHeaders)
		if err == nil {
			receipt, err = m.sub.source.Settle(e.aborted, unacked, disposition)
			unload()
		}
		e.update(func(now time.Time) {
			if err != nil {
				e.redeliveries.withdraw(m, record)
			}
			done(receipt, err, now)
		})
	}()
}

// finishCopied is finish for a message that may have become a dead letter.
func (e *Engine) finishCopied(m *entry, receipt Receipt, cause *delivery.Result, now time.Time) {
	if !receipt.DeadLettered {
		e.finish(m, notCounted, now)
		return
	}
	e.log.deadLetter(m, cause, now)
	e.finish(m, delivery.Dead, now)
}

// finish is for a message that the source has settled.
func (e *Engine) finish(m *entry, outcome delivery.Outcome, now time.Time) {
	if outcome != notCounted {
		e.activity.lastSettled = now // a mere copy is no progress
		e.backlog.noteFinished(m)
	}
	if m.Returns > 0 {
		e.SignalChange() // it may have been what kept the source from unsubscribing
	}
	e.count(m, outcome)
	e.forget(m)
}

// leaveUnacked gives a message up, and tells the broker nothing. The broker has it again when its subscription ends.
func (e *Engine) leaveUnacked(m *entry) {
	if m.state == delayed && m.failure.timer != nil {
		m.failure.timer.Stop()
	}
	e.redeliveries.keepAll(m)
	e.forget(m)
}

// forget ends the engine's part in a message, settled or not, and its turn.
func (e *Engine) forget(m *entry) {
	e.ledger.move(m, absent)
	m.sub.order.Done(m)
	m.sub.noteIfDrained()
}
